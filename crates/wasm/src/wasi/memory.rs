//! The guest's linear memory. Every pointer that a guest passes is checked here, and only here.

use super::abi::Errno;

/// The most buffers in one vectored call, as on Linux.
const MAX_VECTORS: u32 = 1024;

pub(super) struct Memory<'a>(&'a mut [u8]);

impl<'a> Memory<'a> {
    pub(super) fn new(bytes: &'a mut [u8]) -> Self {
        Self(bytes)
    }

    pub(super) fn bytes(&self, at: u32, len: u32) -> Result<&[u8], Errno> {
        self.0.get(at as usize..).and_then(|rest| rest.get(..len as usize)).ok_or(Errno::Fault)
    }

    pub(super) fn bytes_mut(&mut self, at: u32, len: u32) -> Result<&mut [u8], Errno> {
        self.0
            .get_mut(at as usize..)
            .and_then(|rest| rest.get_mut(..len as usize))
            .ok_or(Errno::Fault)
    }

    pub(super) fn string(&self, at: u32, len: u32) -> Result<&str, Errno> {
        str::from_utf8(self.bytes(at, len)?).map_err(|_| Errno::Ilseq)
    }

    /// Element `index` of an array whose elements are `N` words each.
    pub(super) fn words<const N: usize>(&self, array: u32, index: u32) -> Result<[u64; N], Errno> {
        let (words, _) =
            self.bytes(element(array, index, 8 * N as u32)?, 8 * N as u32)?.as_chunks();
        Ok(std::array::from_fn(|word| u64::from_le_bytes(words[word])))
    }

    pub(super) fn write(&mut self, at: u32, data: &[u8]) -> Result<(), Errno> {
        let len = data.len().try_into().map_err(|_| Errno::Fault)?;
        self.bytes_mut(at, len).map(|target| target.copy_from_slice(data))
    }

    pub(super) fn write_u32(&mut self, at: u32, value: u32) -> Result<(), Errno> {
        self.write(at, &value.to_le_bytes())
    }

    pub(super) fn write_words<const N: usize>(
        &mut self,
        at: u32,
        words: [u64; N],
    ) -> Result<(), Errno> {
        self.write(at, words.map(u64::to_le_bytes).as_flattened())
    }

    /// Hands `transfer` each buffer of an `iovec` array and the bytes moved so far, until one is
    /// not used up. Returns the total.
    pub(super) fn for_each_buffer(
        &mut self,
        vectors: u32,
        count: u32,
        mut transfer: impl FnMut(&mut [u8], u64) -> super::Result<usize>,
    ) -> super::Result<u32> {
        if count > MAX_VECTORS {
            return Err(Errno::Inval.into());
        }
        let mut total = 0u32;
        for index in 0..count {
            let [vector] = self.words(vectors, index)?;
            let (at, len) = (vector as u32, (vector >> 32) as u32);
            if len == 0 {
                continue;
            }
            let allowed = len.min(u32::MAX - total);
            let moved = match transfer(self.bytes_mut(at, allowed)?, total.into()) {
                // What has been moved must be reported. The error will come again on the next call.
                Err(super::Failure::Errno(_)) if total > 0 => break,
                moved => moved? as u32,
            };
            total += moved;
            if moved < len {
                break;
            }
        }
        Ok(total)
    }
}

/// The address of element `index` of an array.
pub(super) fn element(array: u32, index: u32, size: u32) -> Result<u32, Errno> {
    index.checked_mul(size).and_then(|offset| array.checked_add(offset)).ok_or(Errno::Fault)
}

//! The bytes of a file. Small files take what they need, large ones grow without being moved, and
//! holes take nothing.

use memmap2::MmapMut;

use crate::{Error, Result, copy_padded, pieces};

/// The size of a huge page.
const BLOCK: usize = 2 << 20;

/// All that is stored at or beyond `len` is zero.
#[derive(Default)]
pub(super) struct Content {
    len: u64,
    /// The first block, as far as it has been written.
    head: Vec<u8>,
    /// The other blocks, where they have been written.
    tail: Vec<Option<MmapMut>>,
}

impl Content {
    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn read(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let len = self.len.saturating_sub(offset).min(buffer.len() as u64) as usize;
        for (index, start, part) in pieces::<BLOCK>(offset, len) {
            copy_padded(self.block(index), start, &mut buffer[part]);
        }
        len
    }

    /// Writes within the length that has been set.
    pub(super) fn write(&mut self, offset: u64, data: &[u8]) -> Result<()> {
        for (index, start, part) in pieces::<BLOCK>(offset, data.len()) {
            match index {
                0 => self.write_head(start, &data[part])?,
                _ => self.tail_block(index)?[start..][..part.len()].copy_from_slice(&data[part]),
            }
        }
        Ok(())
    }

    pub(super) fn set_len(&mut self, len: u64) {
        if len < self.len {
            let (last, kept) = ((len / BLOCK as u64) as usize, (len % BLOCK as u64) as usize);
            let used = (self.len - (len - kept as u64)).min(BLOCK as u64) as usize;
            self.tail.truncate((len.div_ceil(BLOCK as u64) as usize).saturating_sub(1));
            self.tail.shrink_to(2 * self.tail.len());
            if last == 0 {
                self.head.truncate(kept);
                self.head.shrink_to(2 * kept);
            } else if let Some(Some(block)) = self.tail.get_mut(last - 1) {
                block[kept..used].fill(0);
            }
        }
        self.len = len;
    }

    fn block(&self, index: usize) -> &[u8] {
        match index.checked_sub(1) {
            None => &self.head,
            Some(index) => self.tail.get(index).and_then(Option::as_deref).unwrap_or_default(),
        }
    }

    fn write_head(&mut self, start: usize, data: &[u8]) -> Result<()> {
        if start + data.len() > self.head.capacity() {
            let wanted = self.len.max(2 * self.head.capacity() as u64).min(BLOCK as u64) as usize;
            self.head.try_reserve_exact(wanted - self.head.len()).map_err(|_| Error::NoSpace)?;
        }
        if start > self.head.len() {
            self.head.resize(start, 0);
        }
        let (over, beyond) = data.split_at(data.len().min(self.head.len() - start));
        self.head[start..][..over.len()].copy_from_slice(over);
        self.head.extend_from_slice(beyond);
        Ok(())
    }

    fn tail_block(&mut self, index: usize) -> Result<&mut [u8]> {
        if self.tail.len() < index {
            self.tail.try_reserve(index - self.tail.len()).map_err(|_| Error::NoSpace)?;
            self.tail.resize_with(index, || None);
        }
        let slot = &mut self.tail[index - 1];
        let block = match slot.take() {
            Some(block) => block,
            // A huge page is filled much faster, and is used where little of it can go to waste.
            None => allocate(index >= 4 || self.len >= (index as u64 + 1) * BLOCK as u64)?,
        };
        Ok(slot.insert(block))
    }
}

#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn allocate(huge: bool) -> Result<MmapMut> {
    let block = MmapMut::map_anon(BLOCK).map_err(|_| Error::NoSpace)?;
    #[cfg(target_os = "linux")]
    if huge {
        // Only advice: a kernel without huge pages gives small ones.
        let _ = block.advise(memmap2::Advice::HugePage);
    }
    Ok(block)
}

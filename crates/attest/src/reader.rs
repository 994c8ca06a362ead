//! Reads binary structures without ever reading past their end.

use crate::Malformed;

/// The bytes that are still to be read.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a>(pub &'a [u8]);

#[allow(missing_docs, reason = "each reads what its name says")]
impl<'a> Reader<'a> {
    pub fn bytes(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..len).ok_or(Malformed("it is cut short"))
    }

    pub fn array<const N: usize>(&mut self) -> Result<&'a [u8; N], Malformed> {
        let (array, rest) = self.0.split_first_chunk().ok_or(Malformed("it is cut short"))?;
        self.0 = rest;
        Ok(array)
    }

    pub fn u8(&mut self) -> Result<u8, Malformed> {
        Ok(self.array::<1>()?[0])
    }

    pub fn u16_le(&mut self) -> Result<u16, Malformed> {
        self.array().copied().map(u16::from_le_bytes)
    }

    pub fn u32_le(&mut self) -> Result<u32, Malformed> {
        self.array().copied().map(u32::from_le_bytes)
    }

    pub fn u64_le(&mut self) -> Result<u64, Malformed> {
        self.array().copied().map(u64::from_le_bytes)
    }

    pub fn u16_be(&mut self) -> Result<u16, Malformed> {
        self.array().copied().map(u16::from_be_bytes)
    }

    pub fn u32_be(&mut self) -> Result<u32, Malformed> {
        self.array().copied().map(u32::from_be_bytes)
    }

    /// Bytes behind their length, as 2 big-endian bytes: a TPM2B.
    pub fn sized_be(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.u16_be()?;
        self.bytes(len.into())
    }

    /// Bytes behind their length, as 4 little-endian bytes.
    pub fn sized_le(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.u32_le()?;
        self.bytes(len as usize)
    }

    /// Checks that nothing is left.
    pub fn end(self) -> Result<(), Malformed> {
        self.0.is_empty().then_some(()).ok_or(Malformed("it goes on after its end"))
    }
}

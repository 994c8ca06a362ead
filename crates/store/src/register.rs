//! A small value that is replaced in place, with one flush, and that no crash can tear.

use cloister_attest::Reader;
use cloister_policy::Digest;

use crate::{BLOCK, Disk, Error, Result};

/// Two blocks that take turns. Each holds a checksum, a count and the value behind its length.
#[derive(Debug)]
pub struct Register<D> {
    disk: D,
    offset: u64,
    count: u64,
}

impl<D: Disk> Register<D> {
    /// The bytes of a new register that holds `value`, of up to 4,000 bytes.
    pub fn image(value: &[u8]) -> Vec<u8> {
        [block(0, value), vec![0; BLOCK]].concat()
    }

    /// The register at `offset`, and its value.
    pub fn open(disk: D, offset: u64) -> Result<(Self, Vec<u8>)> {
        let mut blocks = [0; 2 * BLOCK];
        disk.read_at(offset, &mut blocks)?;
        let sound = blocks.chunks(BLOCK).filter_map(|stored| {
            let mut reader = Reader(&stored[size_of::<Digest>()..]);
            let (count, value) = (reader.u64_le().ok()?, reader.sized_le().ok()?);
            (block(count, value) == stored).then_some((count, value))
        });
        let (count, value) = sound.max().ok_or(Error::Damaged)?;
        Ok((Self { disk, offset, count }, value.into()))
    }

    /// Makes what was read survive a crash, in case its writer never got to.
    pub fn flush(&self) -> Result<()> {
        Ok(self.disk.flush()?)
    }

    /// Returns once `value` will survive a crash. After a failure it holds either value.
    pub fn set(&mut self, value: &[u8]) -> Result<()> {
        let count = self.count.wrapping_add(1);
        self.disk.write_at(self.offset + count % 2 * BLOCK as u64, &block(count, value))?;
        self.disk.flush()?;
        self.count = count;
        Ok(())
    }
}

fn block(count: u64, value: &[u8]) -> Vec<u8> {
    let body = [&count.to_le_bytes()[..], &(value.len() as u32).to_le_bytes(), value].concat();
    let mut block = [Digest::of(&body).as_ref(), &body].concat();
    block.resize(BLOCK, 0);
    block
}

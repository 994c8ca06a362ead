//! Sealed blocks, each of which is reached through a pointer that authenticates it.

use std::sync::Arc;

use cloister_attest::Reader;

use super::space::Space;
use crate::{
    BLOCK, Disk, Error, Result, log,
    seal::{Cipher, Seal},
};

const CONTEXT: &[u8] = b"block";
/// How much goes to the disk in one write. It stays in the processor's cache until then.
const MAX_RUN_LEN: usize = 256 << 10;
/// Addresses have 32 bits, and the last stands for no block.
const MAX_CAPACITY: u64 = (1 << 32) - Space::STEP;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pointer {
    pub(super) address: u32,
    seal: Seal,
}

pub(super) struct Blocks {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) cipher: Cipher,
    pub(super) space: Space,
    /// Whether the disk may be written. It may not while the log is replayed, or for a reader.
    pub(super) writable: bool,
    /// Neighbouring blocks that have not gone to the disk yet, and the address of the first.
    run: (Vec<u8>, u32),
}

impl Pointer {
    pub(super) const LEN: usize = 4 + Seal::LEN;
    pub(super) const NONE: [u8; Self::LEN] = [0xff; Self::LEN];

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self> {
        Ok(Self { address: reader.u32_le()?, seal: Seal::read(reader)? })
    }

    pub(super) fn to_bytes(self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..4].copy_from_slice(&self.address.to_le_bytes());
        bytes[4..].copy_from_slice(&self.seal.to_bytes());
        bytes
    }

    pub(super) fn is_some(&self) -> bool {
        self.address != u32::MAX
    }
}

impl Blocks {
    pub(super) fn new(disk: Arc<dyn Disk>, cipher: Cipher) -> Self {
        Self { disk, cipher, space: Space::default(), writable: false, run: (Vec::new(), 0) }
    }

    pub(super) fn read(&mut self, pointer: Pointer) -> Result<[u8; BLOCK]> {
        let mut block = [0; BLOCK];
        self.read_run(&[pointer], &mut block).map(|()| block)
    }

    /// Reads blocks whose addresses follow each other, into a buffer of just their size.
    pub(super) fn read_run(&mut self, pointers: &[Pointer], buffer: &mut [u8]) -> Result<()> {
        self.drain()?;
        self.disk.read_at(offset_of(pointers[0].address.into()), buffer)?;
        let mut blocks = pointers.iter().zip(buffer.chunks_mut(BLOCK));
        blocks.try_for_each(|(pointer, block)| self.cipher.open(&pointer.seal, CONTEXT, block))
    }

    /// Writes `parts`, and zeros up to the end of the block.
    pub(super) fn write(&mut self, parts: &[&[u8]]) -> Result<Pointer> {
        let address = self.allocate(Space::allocate)?;
        self.write_to(address, parts)
    }

    /// The same for a block that the map of space does not list.
    pub(super) fn write_unlisted(&mut self, parts: &[&[u8]]) -> Result<Pointer> {
        let address = self.allocate(Space::allocate_unlisted)?;
        self.write_to(address, parts)
    }

    /// Hands the disk all that was written.
    pub(super) fn drain(&mut self) -> Result<()> {
        let (run, first) = &mut self.run;
        if !run.is_empty() {
            self.disk.write_at(offset_of((*first).into()), run)?;
            run.clear();
        }
        Ok(())
    }

    /// The blocks that the disk has room for as it is.
    pub(super) fn capacity_of_disk(&self) -> Result<u64> {
        let blocks = self.disk.size()?.saturating_sub(log::END) / BLOCK as u64;
        Ok(blocks.min(MAX_CAPACITY) / Space::STEP * Space::STEP)
    }

    pub(super) fn resize(&mut self, capacity: u64) -> Result<()> {
        let capacity = capacity.next_multiple_of(Space::STEP);
        if capacity > MAX_CAPACITY {
            return Err(Error::Full);
        }
        self.drain()?;
        self.disk.resize(offset_of(capacity))?;
        self.space.set_capacity(capacity);
        Ok(())
    }

    /// Room is made before each change, so the disk grows here only where that fell short.
    fn allocate(&mut self, take: fn(&mut Space) -> Option<u32>) -> Result<u32> {
        if self.space.available() == 0 {
            self.resize(self.space.capacity() + Space::STEP)?;
        }
        take(&mut self.space).ok_or(Error::Full)
    }

    fn write_to(&mut self, address: u32, parts: &[&[u8]]) -> Result<Pointer> {
        let (run, first) = &self.run;
        if run.len() >= MAX_RUN_LEN || *first + (run.len() / BLOCK) as u32 != address {
            self.drain()?;
        }
        let (run, first) = &mut self.run;
        let start = run.len();
        if start == 0 {
            *first = address;
        }
        parts.iter().for_each(|part| run.extend_from_slice(part));
        run.resize(start + BLOCK, 0);
        Ok(Pointer { address, seal: self.cipher.seal(CONTEXT, &mut run[start..]) })
    }
}

fn offset_of(address: u64) -> u64 {
    log::END + address * BLOCK as u64
}

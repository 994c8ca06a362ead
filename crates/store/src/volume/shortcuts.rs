//! The pointers of the blocks that were read lately. Finding one here takes one cache miss, and
//! finding it in the tree several, which together cost as much as decrypting the block.

use super::blocks::Pointer;

/// A file and the index of one of its blocks.
type Block = (u64, u32);

/// Each block has one slot that it can be in, and a file's neighbouring blocks have different ones.
pub(super) struct Shortcuts {
    /// Empty until there have been enough reads to be worth setting it up.
    slots: Vec<Option<(Block, Pointer)>>,
    capacity: usize,
    reads: usize,
}

impl Shortcuts {
    /// Takes up to `memory` bytes.
    pub(super) fn new(memory: u64) -> Self {
        Self {
            slots: Vec::new(),
            reads: 0,
            capacity: 1 << (memory as usize / size_of::<Option<(Block, Pointer)>>()).max(1).ilog2(),
        }
    }

    pub(super) fn get(&self, block: Block) -> Option<Pointer> {
        self.slots
            .get(self.slot_of(block))?
            .filter(|(known, _)| *known == block)
            .map(|(_, pointer)| pointer)
    }

    pub(super) fn remember(&mut self, block: Block, pointer: Pointer) {
        self.reads = self.reads.saturating_add(1);
        if self.reads > self.capacity / 64 {
            let slot = self.slot_of(block);
            self.slots.resize(self.capacity, None);
            self.slots[slot] = Some((block, pointer));
        }
    }

    pub(super) fn forget(&mut self, block: Block) {
        let slot = self.slot_of(block);
        if let Some(slot) = self.slots.get_mut(slot) {
            *slot = None;
        }
    }

    fn slot_of(&self, (file, index): Block) -> usize {
        (file as usize).wrapping_mul(0x9e37_79b9).wrapping_add(index as usize) & (self.capacity - 1)
    }
}

//! Which blocks are free.
//!
//! A block that the last checkpoint uses is never written to, even once it has been freed, until
//! the key holder has a later checkpoint. That is what lets a crash come at any time.

use super::blocks::Pointer;
use crate::BLOCK;

const WORDS_PER_PAGE: usize = BLOCK / 8;

/// One bit for each block.
#[derive(Clone, Default)]
pub(super) struct Bitmap(Vec<u64>);

#[derive(Default)]
pub(super) struct Space {
    /// The blocks of the tree and of the files, as they are now.
    used: Bitmap,
    /// The blocks that a crash would fall back on, and those that hold `used` itself.
    held: Bitmap,
    /// Where each page of `used` is stored, unless it has changed since.
    pub(super) pages: Vec<Option<Pointer>>,
    in_use: u64,
    available: u64,
    /// No word before this one has an available block.
    cursor: usize,
}

impl Bitmap {
    pub(super) fn set(&mut self, address: u32) {
        let (word, bit) = locate(address);
        self.0.resize(self.0.len().max(word + 1), 0);
        self.0[word] |= bit;
    }

    pub(super) fn get(&self, address: u32) -> bool {
        let (word, bit) = locate(address);
        self.0.get(word).is_some_and(|word| word & bit != 0)
    }

    fn count(&self) -> u64 {
        self.0.iter().map(|word| u64::from(word.count_ones())).sum()
    }

    /// The words up to the last that has a bit set.
    fn extent(&self) -> usize {
        self.0.iter().rposition(|word| *word != 0).map_or(0, |last| last + 1)
    }
}

impl Space {
    /// Capacities are whole words.
    pub(super) const STEP: u64 = 64;

    /// Adds the next page of a stored map.
    pub(super) fn load_page(&mut self, pointer: Pointer, page: &[u8; BLOCK]) {
        self.used.0.extend(page.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        self.pages.push(Some(pointer));
    }

    pub(super) fn page(&self, index: usize) -> Vec<u8> {
        let words = self.used.0.iter().skip(index * WORDS_PER_PAGE).take(WORDS_PER_PAGE);
        words.flat_map(|word| word.to_le_bytes()).collect()
    }

    /// Drops the pages at the end in which nothing is used.
    pub(super) fn trim_pages(&mut self) {
        self.pages.resize(self.used.extent().div_ceil(WORDS_PER_PAGE), None);
    }

    pub(super) fn used(&self) -> &Bitmap {
        &self.used
    }

    pub(super) fn capacity(&self) -> u64 {
        self.used.0.len() as u64 * Self::STEP
    }

    /// The least capacity that cuts nothing off.
    pub(super) fn extent(&self) -> u64 {
        self.used.extent().max(self.held.extent()) as u64 * Self::STEP
    }

    pub(super) fn in_use(&self) -> u64 {
        self.in_use
    }

    pub(super) fn available(&self) -> u64 {
        self.available
    }

    /// The blocks that a checkpoint would make available.
    pub(super) fn pinned(&self) -> u64 {
        self.capacity() - self.in_use - self.available
    }

    pub(super) fn set_capacity(&mut self, capacity: u64) {
        let words = (capacity / Self::STEP) as usize;
        self.used.0.resize(words, 0);
        self.held.0.resize(words, 0);
        self.in_use = self.used.count();
        let words = self.used.0.iter().zip(&self.held.0);
        self.available = words.map(|(used, held)| u64::from((used | held).count_zeros())).sum();
        self.cursor = 0;
    }

    /// Takes the lowest available block, which keeps files in order and the end of the disk free.
    pub(super) fn allocate(&mut self) -> Option<u32> {
        let address = self.next_available()?;
        self.used.set(address);
        self.in_use += 1;
        self.touch(address);
        Some(address)
    }

    /// Takes a block for the map itself, which the map cannot list.
    pub(super) fn allocate_unlisted(&mut self) -> Option<u32> {
        self.next_available().inspect(|address| self.held.set(*address))
    }

    pub(super) fn free(&mut self, address: u32) {
        let (word, bit) = locate(address);
        if !self.used.get(address) {
            return;
        }
        self.used.0[word] &= !bit;
        self.in_use -= 1;
        self.touch(address);
        if !self.held.get(address) {
            self.available += 1;
            self.cursor = self.cursor.min(word);
        }
    }

    /// Holds on to all that is used now, as well as to what was held before.
    pub(super) fn hold_used(&mut self) {
        self.held.0.iter_mut().zip(&self.used.0).for_each(|(held, used)| *held |= used);
    }

    /// Holds on to `checkpoint` alone.
    pub(super) fn hold_only(&mut self, checkpoint: Bitmap) {
        let capacity = self.capacity().max(checkpoint.extent() as u64 * Self::STEP);
        self.held = checkpoint;
        self.set_capacity(capacity);
    }

    fn next_available(&mut self) -> Option<u32> {
        let words = self.used.0.iter().zip(&self.held.0).map(|(used, held)| used | held);
        let (word, taken) = words.enumerate().skip(self.cursor).find(|(_, it)| *it != u64::MAX)?;
        self.cursor = word;
        self.available -= 1;
        Some(word as u32 * 64 + taken.trailing_ones())
    }

    fn touch(&mut self, address: u32) {
        if let Some(page) = self.pages.get_mut(locate(address).0 / WORDS_PER_PAGE) {
            *page = None;
        }
    }
}

fn locate(address: u32) -> (usize, u64) {
    (address as usize / 64, 1 << (address % 64))
}

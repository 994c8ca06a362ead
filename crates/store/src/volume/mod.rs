//! A sorted map, and the content of numbered files, in memory and in the blocks of a disk.
//!
//! Nothing here flushes or waits for the key holder. It only says what the next commit must hold.

mod ahead;
mod blocks;
mod checkpoint;
mod content;
mod journal;
mod page;
mod room;
mod shortcuts;
mod space;
mod tree;

use std::{collections::BTreeMap, sync::Arc};

pub(crate) use checkpoint::Checkpoint;
use cloister_attest::Reader;
use cloister_wire::StoreKey;
pub(crate) use journal::Change;
pub(crate) use room::Demand;

use self::{
    ahead::Ahead,
    blocks::Blocks,
    journal::Journal,
    shortcuts::Shortcuts,
    tree::{Tree, Visit},
};
use crate::{BLOCK, Disk, Error, Result, seal::Cipher};

/// A file's blocks are numbered with 32 bits.
pub(crate) const MAX_FILE_LEN: u64 = u32::MAX as u64 * BLOCK as u64;
/// The most memory that a node takes, with its index.
const NODE_COST: u64 = 6 << 10;

pub(crate) struct Volume {
    blocks: Blocks,
    tree: Tree,
    /// The blocks of files that have changed, by file and index.
    changed: BTreeMap<(u64, u32), Vec<u8>>,
    /// Buffers for those, kept to spare the allocator.
    spare: Vec<Vec<u8>>,
    shortcuts: Shortcuts,
    ahead: Ahead,
    journal: Journal,
    max_nodes: u64,
    max_changed: u64,
    /// Counts the changes, so that a sync can tell whether a commit covers its own.
    pub(crate) version: u64,
}

impl Volume {
    pub(crate) fn empty(disk: Arc<dyn Disk>, key: &StoreKey, cache: u64) -> Self {
        Self::with(Blocks::new(disk, Cipher::of_one_key(key)), Tree::empty(), cache)
    }

    fn with(blocks: Blocks, tree: Tree, cache: u64) -> Self {
        let max_changed = (cache / 8 / BLOCK as u64).clamp(8, 1024);
        let for_shortcuts = (cache / 16).min(16 << 20);
        Self {
            blocks,
            tree,
            changed: BTreeMap::new(),
            spare: Vec::new(),
            shortcuts: Shortcuts::new(for_shortcuts),
            ahead: Ahead::default(),
            journal: Journal::empty(),
            max_nodes: (cache.saturating_sub(max_changed * BLOCK as u64 + for_shortcuts)
                / NODE_COST)
                .max(8),
            max_changed,
            version: 0,
        }
    }

    pub(crate) fn get(&mut self, key: &[u8]) -> Result<Option<&[u8]>> {
        self.tree.trim(&mut self.blocks, self.max_nodes)?;
        self.tree.get(&mut self.blocks, key)
    }

    /// Visits the entries from `from` on. All that it passes stays in memory until the next call.
    pub(crate) fn scan(&mut self, from: &[u8], visit: &mut Visit<'_>) -> Result<()> {
        self.tree.trim(&mut self.blocks, self.max_nodes)?;
        self.tree.scan(&mut self.blocks, from, visit)
    }

    /// After a failure the volume is half changed, and must not be committed.
    pub(crate) fn apply(&mut self, change: Change<'_>) -> Result<()> {
        if let Change::Write { file, .. } | Change::Cut { file, .. } = change {
            self.ahead.forget(file);
        }
        let steps = match change {
            Change::Put { key, value } => self.set(key, Some(value))?,
            Change::Delete { key } => self.set(key, None)?,
            Change::Write { file, offset, data } => self.write(file, offset, data)?,
            Change::Cut { file, len } => self.cut(file, len)?,
        };
        self.journal.record(change, steps);
        self.version += 1;
        Ok(())
    }

    /// Applies the changes of one record of the log.
    pub(crate) fn replay(&mut self, record: &[u8]) -> Result<()> {
        let mut reader = Reader(record);
        while !reader.0.is_empty() {
            self.apply(Change::read(&mut reader)?)?;
        }
        self.take_journal();
        Ok(())
    }

    /// The changes since the last commit, unless they are too many for the log.
    pub(crate) fn take_journal(&mut self) -> Option<Vec<u8>> {
        self.journal.changes.as_mut().map(std::mem::take)
    }

    /// Lets it write to the disk, which must not have been cut short.
    pub(crate) fn allow_writing(&mut self) -> Result<()> {
        self.blocks.writable = self.blocks.capacity_of_disk()? >= self.blocks.space.extent();
        self.blocks.writable.then_some(()).ok_or(Error::Damaged)
    }

    /// Reads every node of the tree, and checks that none counts as free.
    pub(crate) fn audit_tree(&mut self) -> Result<()> {
        self.tree.audit(&mut self.blocks)
    }

    pub(crate) fn cipher(&mut self) -> &mut Cipher {
        &mut self.blocks.cipher
    }

    fn set(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<u64> {
        self.tree.trim(&mut self.blocks, self.max_nodes)?;
        self.tree.set(&mut self.blocks, key, value, &mut |_| ()).map(|()| 1)
    }
}

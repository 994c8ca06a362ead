//! Keeps enough of the disk reserved that whatever has been accepted can be committed.

use super::Volume;
use crate::{BLOCK, Error, Result};

/// For the nodes that one call changes.
const MARGIN: u64 = 64;
/// Kept from calls that add, so that a full store can still be emptied.
const RESERVE: u64 = 192;
/// In blocks. Below it, neither a checkpoint nor a change of size is worth its flush.
const SMALLEST_STEP: u64 = 256;

/// What a call is about to do.
#[derive(Clone, Copy)]
pub(crate) enum Demand {
    /// Adds entries, and this many bytes of content.
    Add(usize),
    /// Frees space, or takes about as much as it frees.
    Remove,
}

impl Volume {
    /// Whether there is room. If not, a checkpoint may make some, and the call is tried `again`.
    pub(crate) fn make_room(&mut self, demand: Demand, again: bool) -> Result<bool> {
        let space = &self.blocks.space;
        let Some(short @ 1..) = self.needed(demand).checked_sub(space.available()) else {
            return Ok(true);
        };
        // Reusing a tenth at a time bounds the space that rewriting takes.
        if !again && space.pinned() >= (space.in_use() / 10).max(4 * SMALLEST_STEP) {
            return Ok(false);
        }
        let (capacity, step) = (space.capacity(), (space.in_use() / 32).max(SMALLEST_STEP));
        match self
            .blocks
            .resize(capacity + short.max(step))
            .or_else(|_| self.blocks.resize(capacity + short))
        {
            Ok(()) => Ok(true),
            Err(Error::Full) if !again => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Shortens the disk, if much of its end is free.
    pub(super) fn give_back(&mut self) {
        let space = &self.blocks.space;
        let surplus = space.available().saturating_sub(self.needed(Demand::Add(0)) + SMALLEST_STEP);
        let cut = surplus.min(space.capacity() - space.extent());
        if cut > space.in_use() / 4 + 16 * SMALLEST_STEP {
            // A disk that stays as long as it was loses nothing.
            let _ = self.blocks.resize(space.capacity() - cut);
        }
    }

    /// The most blocks that the next checkpoint can take, after a call with `demand`.
    fn needed(&self, demand: Demand) -> u64 {
        let (more, reserve) = match demand {
            Demand::Add(len) => (len.div_ceil(BLOCK) as u64 + 1, RESERVE),
            Demand::Remove => (1, 0),
        };
        let (content, nodes) = (self.changed.len() as u64 + more, &self.tree.counts);
        let on_their_paths = (content * self.tree.height()).min(nodes.all);
        let map = self.blocks.space.capacity() / (4 * BLOCK as u64);
        content + content / 16 + on_their_paths + nodes.dirty + map + MARGIN + reserve
    }
}

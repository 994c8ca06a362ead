//! Writes the volume out whole, so that it needs no log, and reads it back.

use std::sync::Arc;

use cloister_attest::Reader;
use cloister_wire::StoreKey;

use super::{
    Volume,
    blocks::{Blocks, Pointer},
    journal::Journal,
    space::Bitmap,
    tree::Tree,
};
use crate::{BLOCK, Disk, Result, seal::Cipher};

/// What each block of the table holds, after the pointer to the next.
const TABLE_PART_LEN: usize = BLOCK - Pointer::LEN;
/// How much of a disk's free end is taken up at first. The host may claim any size.
const MAX_SLACK: u64 = 1 << 16;

/// The blocks of one checkpoint.
pub(crate) struct Checkpoint(Bitmap);

impl Volume {
    /// The volume that a root with `content` describes. `key` opened that root.
    pub(crate) fn open(
        disk: Arc<dyn Disk>,
        key: &StoreKey,
        content: &[u8],
        cache: u64,
    ) -> Result<Self> {
        let mut root = Reader(content);
        let (top, nodes, mut next) =
            (Pointer::read(&mut root)?, root.u64_le()?, Pointer::read(&mut root)?);
        if nodes == 0 {
            return Ok(Self::empty(disk, key, cache));
        }
        let mut blocks = Blocks::new(disk, Cipher::of_one_key(key));
        let (mut table, mut unlisted) = (Vec::new(), Vec::new());
        while next.is_some() {
            unlisted.push(next.address);
            let block = blocks.read(next)?;
            next = Pointer::read(&mut Reader(&block))?;
            table.extend(&block[Pointer::LEN..]);
        }

        let mut table = Reader(&table);
        let earlier = (0..table.u16_le()?).map(|_| Ok(StoreKey(*table.array()?)));
        blocks.cipher = Cipher::new(earlier.chain([Ok(key.clone())]).collect::<Result<_>>()?);
        for _ in 0..table.u32_le()? {
            let pointer = Pointer::read(&mut table)?;
            unlisted.push(pointer.address);
            let page = blocks.read(pointer)?;
            blocks.space.load_page(pointer, &page);
        }
        let mut held = blocks.space.used().clone();
        unlisted.into_iter().for_each(|address| held.set(address));
        blocks.space.hold_only(held);
        let extent = blocks.space.extent();
        blocks.space.set_capacity(blocks.capacity_of_disk()?.clamp(extent, extent + MAX_SLACK));

        let tree = Tree::open(&mut blocks, top, nodes)?;
        Ok(Self::with(blocks, tree, cache))
    }

    /// Hands the disk all that has changed, and returns the content of the root that leads to it.
    pub(crate) fn checkpoint(&mut self) -> Result<(Vec<u8>, Checkpoint)> {
        self.spill()?;
        let top = self.tree.write(&mut self.blocks)?;
        let blocks = &mut self.blocks;
        blocks.space.hold_used();
        blocks.space.trim_pages();
        let mut held = blocks.space.used().clone();

        let earlier = blocks.cipher.keys().split_last().map_or(&[][..], |(_, earlier)| earlier);
        let mut table = Vec::from((earlier.len() as u16).to_le_bytes());
        table.extend(earlier.iter().flat_map(|key| key.0));
        table.extend((blocks.space.pages.len() as u32).to_le_bytes());
        for index in 0..blocks.space.pages.len() {
            let pointer = match blocks.space.pages[index] {
                Some(unchanged) => unchanged,
                None => blocks.write_unlisted(&[&blocks.space.page(index)])?,
            };
            blocks.space.pages[index] = Some(pointer);
            held.set(pointer.address);
            table.extend(pointer.to_bytes());
        }
        let mut next = Pointer::NONE;
        for part in table.chunks(TABLE_PART_LEN).rev() {
            let pointer = blocks.write_unlisted(&[&next, part])?;
            held.set(pointer.address);
            next = pointer.to_bytes();
        }
        blocks.drain()?;

        self.journal = Journal::empty();
        Ok((
            [&top.to_bytes()[..], &self.tree.counts.all.to_le_bytes(), &next].concat(),
            Checkpoint(held),
        ))
    }

    /// Frees what only earlier checkpoints used, once no crash can lead back to them.
    pub(crate) fn settle(&mut self, checkpoint: Checkpoint) {
        self.blocks.space.hold_only(checkpoint.0);
        self.give_back();
    }
}

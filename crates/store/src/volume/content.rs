//! The bytes of files. A block that is not there, and the rest of one that is short, are zeros.
//!
//! Only changed blocks are kept in memory. Reading one back from the host's cache and decrypting it
//! takes about a microsecond, which a second cache would hardly beat.

use std::ops::{ControlFlow, Range};

use cloister_attest::Reader;
use cloister_fs::copy_padded;

use super::{Volume, blocks::Pointer};
use crate::{BLOCK, Error, Result};

/// The kind of key, after the file's number, that names one of its blocks.
const CONTENT: u8 = 3;
/// A block that is no longer than this is kept in the tree itself.
const MAX_INLINE_LEN: usize = 1280;
/// How many blocks are looked up at a time.
const BATCH: usize = 256;

/// A block of a file, as its entry in the tree gives it.
enum Stored<'a> {
    Inline(&'a [u8]),
    Apart(Pointer),
}

impl Volume {
    /// After a failure `buffer` holds zeros, and nothing that the host chose.
    pub(super) fn read_exactly(&mut self, file: u64, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let (index, start) = ((offset / BLOCK as u64) as u32, (offset % BLOCK as u64) as usize);
        let read = if start + buffer.len() <= BLOCK {
            self.read_within_block(file, index, start, buffer)
        } else {
            let mut batches =
                (offset..).step_by(BATCH * BLOCK).zip(buffer.chunks_mut(BATCH * BLOCK));
            batches.try_for_each(|(offset, batch)| self.read_batch(file, offset, batch))
        };
        read.inspect_err(|_| buffer.fill(0))
    }

    /// Returns how many blocks it changed.
    pub(super) fn write(&mut self, file: u64, offset: u64, data: &[u8]) -> Result<u64> {
        let mut steps = 0;
        for (index, start, part) in pieces(offset, data.len()) {
            let data = &data[part];
            if data.len() == BLOCK {
                let block = self
                    .changed
                    .entry((file, index))
                    .or_insert_with(|| self.spare.pop().unwrap_or_default());
                block.clear();
                block.extend_from_slice(data);
            } else {
                let block = self.block_to_change(file, index)?;
                let len = block.len().max(start + data.len());
                block.reserve_exact(len.next_power_of_two() - block.len());
                block.resize(len, 0);
                block[start..][..data.len()].copy_from_slice(data);
            }
            if self.changed.len() as u64 >= self.max_changed && self.blocks.writable {
                self.spill()?;
            }
            steps += 1;
        }
        Ok(steps)
    }

    /// Returns how many blocks it changed.
    pub(super) fn cut(&mut self, file: u64, len: u64) -> Result<u64> {
        let (first, mut steps) = (len.div_ceil(BLOCK as u64) as u32, 1);
        self.changed.extract_if((file, first)..=(file, u32::MAX), |_, _| true).for_each(drop);
        loop {
            let mut doomed = Vec::new();
            self.scan_blocks(file, first, &mut |index, _| {
                doomed.push(index);
                doomed.len() < BATCH
            })?;
            doomed.iter().rev().try_for_each(|index| self.set_block(file, *index, None))?;
            steps += doomed.len() as u64;
            if doomed.len() < BATCH {
                break;
            }
        }
        if let kept @ 1.. = (len % BLOCK as u64) as usize {
            self.block_to_change(file, first - 1)?.truncate(kept);
        }
        Ok(steps)
    }

    /// Writes the changed blocks to free space. That commits nothing.
    pub(super) fn spill(&mut self) -> Result<()> {
        let mut value = Vec::new();
        for ((file, index), mut block) in std::mem::take(&mut self.changed) {
            value.clear();
            if block.len() <= MAX_INLINE_LEN {
                value.push(0);
                value.extend_from_slice(&block);
            } else {
                value.push(1);
                value.extend(self.blocks.write(&[&block])?.to_bytes());
            }
            self.set_block(file, index, Some(&value))?;
            if block.capacity() == BLOCK && (self.spare.len() as u64) < self.max_changed {
                block.clear();
                self.spare.push(block);
            }
        }
        Ok(())
    }

    /// Reads every stored block of `file`, and checks that none counts as free.
    pub(crate) fn audit_file(&mut self, file: u64) -> Result<()> {
        let mut next = Some(0);
        while let Some(first) = next.take() {
            let (mut pointers, mut seen) = (Vec::new(), 0);
            self.scan_blocks(file, first, &mut |index, stored| {
                if seen == BATCH {
                    next = Some(index);
                } else if let Stored::Apart(pointer) = stored {
                    pointers.push(pointer);
                }
                seen += 1;
                next.is_none()
            })?;
            if !pointers.iter().all(|pointer| self.blocks.space.used().get(pointer.address)) {
                return Err(Error::Damaged);
            }
            for run in pointers.chunk_by(|one, next| one.address.wrapping_add(1) == next.address) {
                self.blocks.read_run(run, &mut vec![0; run.len() * BLOCK])?;
            }
        }
        Ok(())
    }

    fn read_within_block(
        &mut self,
        file: u64,
        index: u32,
        start: usize,
        buffer: &mut [u8],
    ) -> Result<()> {
        if let Some(block) = self.changed.get(&(file, index)) {
            copy_padded(block, start, buffer);
            return Ok(());
        }
        let stored = match self.shortcuts.get((file, index)) {
            Some(pointer) => Some(Stored::Apart(pointer)),
            None => self.get(&key(file, index))?.map(Stored::parse).transpose()?,
        };
        match stored {
            None => buffer.fill(0),
            Some(Stored::Inline(bytes)) => copy_padded(bytes, start, buffer),
            Some(Stored::Apart(pointer)) => {
                self.shortcuts.remember((file, index), pointer);
                match buffer.len() {
                    BLOCK => self.blocks.read_run(&[pointer], buffer)?,
                    _ => copy_padded(&self.blocks.read(pointer)?, start, buffer),
                }
            }
        }
        Ok(())
    }

    /// Whole blocks that are neighbours on the disk are read in one go, straight into place.
    fn read_batch(&mut self, file: u64, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let (first, end) =
            (offset / BLOCK as u64, (offset + buffer.len() as u64).div_ceil(BLOCK as u64));
        let mut pointers = vec![None; (end - first) as usize];
        self.scan_blocks(file, first as u32, &mut |index, block| {
            if let (Some(slot), Stored::Apart(pointer)) =
                (pointers.get_mut((u64::from(index) - first) as usize), block)
            {
                *slot = Some(pointer);
            }
            u64::from(index) + 1 < end
        })?;

        let (mut run, mut run_part) = (Vec::<Pointer>::new(), 0..0);
        for ((index, start, part), pointer) in pieces(offset, buffer.len()).zip(pointers) {
            let is_plain = part.len() == BLOCK && !self.changed.contains_key(&(file, index));
            let Some(pointer) = pointer.filter(|_| is_plain) else {
                self.read_within_block(file, index, start, &mut buffer[part])?;
                continue;
            };
            let follows = |last: &Pointer| {
                last.address.wrapping_add(1) == pointer.address && run_part.end == part.start
            };
            if !run.last().is_some_and(follows) {
                self.read_run(&mut run, &mut buffer[run_part])?;
                run_part = part.clone();
            }
            self.shortcuts.remember((file, index), pointer);
            run.push(pointer);
            run_part.end = part.end;
        }
        self.read_run(&mut run, &mut buffer[run_part])
    }

    fn read_run(&mut self, run: &mut Vec<Pointer>, buffer: &mut [u8]) -> Result<()> {
        if !run.is_empty() {
            self.blocks.read_run(run, buffer)?;
            run.clear();
        }
        Ok(())
    }

    fn block_to_change(&mut self, file: u64, index: u32) -> Result<&mut Vec<u8>> {
        if !self.changed.contains_key(&(file, index)) {
            let block = match self.get(&key(file, index))?.map(Stored::parse).transpose()? {
                None => Vec::new(),
                Some(Stored::Inline(bytes)) => bytes.into(),
                Some(Stored::Apart(pointer)) => self.blocks.read(pointer)?.into(),
            };
            self.changed.insert((file, index), block);
        }
        Ok(self.changed.entry((file, index)).or_default())
    }

    fn set_block(&mut self, file: u64, index: u32, value: Option<&[u8]>) -> Result<()> {
        let mut freed = None;
        self.shortcuts.forget((file, index));
        self.tree.trim(&mut self.blocks, self.max_nodes)?;
        self.tree.set(&mut self.blocks, &key(file, index), value, &mut |old| {
            if let Ok(Stored::Apart(pointer)) = Stored::parse(old) {
                freed = Some(pointer.address);
            }
        })?;
        freed.inspect(|address| self.blocks.space.free(*address));
        Ok(())
    }

    /// Visits the stored blocks of `file` from `first` on, for as long as `visit` wants more.
    fn scan_blocks(
        &mut self,
        file: u64,
        first: u32,
        visit: &mut dyn FnMut(u32, Stored<'_>) -> bool,
    ) -> Result<()> {
        let (from, mut result) = (key(file, first), Ok(()));
        self.scan(&from, &mut |key, value| {
            let goes_on = key.strip_prefix(&from[..9]).is_some_and(|index| {
                let index = Reader(index).u32_be().ok().filter(|index| *index >= first);
                let block = index
                    .ok_or(Error::Damaged)
                    .and_then(|index| Ok((index, Stored::parse(value)?)));
                block
                    .map_err(|error| result = Err(error))
                    .is_ok_and(|(index, stored)| visit(index, stored))
            });
            if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        result
    }
}

impl<'a> Stored<'a> {
    fn parse(value: &'a [u8]) -> Result<Self> {
        match value {
            [0, bytes @ ..] => Ok(Self::Inline(bytes)),
            [1, pointer @ ..] => Ok(Self::Apart(Pointer::read(&mut Reader(pointer))?)),
            _ => Err(Error::Damaged),
        }
    }
}

fn key(file: u64, index: u32) -> [u8; 13] {
    let mut key = [CONTENT; 13];
    key[..8].copy_from_slice(&file.to_be_bytes());
    key[9..].copy_from_slice(&index.to_be_bytes());
    key
}

fn pieces(offset: u64, len: usize) -> impl Iterator<Item = (u32, usize, Range<usize>)> {
    cloister_fs::pieces::<BLOCK>(offset, len)
        .map(|(index, start, part)| (index as u32, start, part))
}

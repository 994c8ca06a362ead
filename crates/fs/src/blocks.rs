//! For file systems that keep a file in blocks.

use std::ops::Range;

/// Splits a range of a file by block: its index, the start within it, and the caller's part.
pub fn pieces<const BLOCK: usize>(
    offset: u64,
    len: usize,
) -> impl Iterator<Item = (usize, usize, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let position = offset + done as u64;
        let (index, start) =
            ((position / BLOCK as u64) as usize, (position % BLOCK as u64) as usize);
        let part = done..len.min(done + BLOCK - start);
        done = part.end;
        (!part.is_empty()).then_some((index, start, part))
    })
}

/// Fills `buffer` from `block`, from `start` on, and with zeros where the block has ended.
#[inline]
pub fn copy_padded(block: &[u8], start: usize, buffer: &mut [u8]) {
    let stored = block.get(start..).unwrap_or_default();
    let (data, hole) = buffer.split_at_mut(stored.len().min(buffer.len()));
    data.copy_from_slice(&stored[..data.len()]);
    hole.fill(0);
}

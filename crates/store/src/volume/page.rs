//! The sorted entries of one node of the tree, kept as they are stored.

use std::cmp::Ordering;

use cloister_attest::Reader;

use crate::{BLOCK, Error, Result};

/// The level, and the number of entries.
const HEADER_LEN: usize = 3;
/// The lengths of an entry's key and value.
const LENGTHS_LEN: usize = 4;
const CAPACITY: usize = BLOCK - HEADER_LEN;
/// Small enough that a page which one entry has overfilled always splits into two that fit.
pub(super) const MAX_ENTRY_LEN: usize = CAPACITY / 3 - LENGTHS_LEN;
/// Far more than 16 TiB needs. It bounds recursion.
const MAX_LEVEL: u8 = 16;

#[derive(Default)]
pub(super) struct Page {
    /// How far it is above the leaves.
    pub(super) level: u8,
    bytes: Vec<u8>,
    starts: Vec<u16>,
}

impl Page {
    pub(super) fn at_level(level: u8) -> Self {
        Self { level, ..Self::default() }
    }

    pub(super) fn parse(block: &[u8; BLOCK]) -> Result<Self> {
        let mut reader = Reader(block);
        let (level, count) = (reader.u8()?, reader.u16_le()?);
        let mut starts = Vec::with_capacity(usize::from(count).min(CAPACITY / LENGTHS_LEN));
        for _ in 0..count {
            starts.push((CAPACITY - reader.0.len()) as u16);
            let len = usize::from(reader.u16_le()?) + usize::from(reader.u16_le()?);
            if reader.bytes(len)?.len() > MAX_ENTRY_LEN {
                return Err(Error::Damaged);
            }
        }
        if level > MAX_LEVEL || (level > 0 && count == 0) {
            return Err(Error::Damaged);
        }
        Ok(Self { level, bytes: block[HEADER_LEN..BLOCK - reader.0.len()].into(), starts })
    }

    /// The two parts of its block.
    pub(super) fn encode(&self) -> ([u8; HEADER_LEN], &[u8]) {
        let [low, high] = (self.len() as u16).to_le_bytes();
        ([self.level, low, high], &self.bytes)
    }

    pub(super) fn len(&self) -> usize {
        self.starts.len()
    }

    pub(super) fn is_overfull(&self) -> bool {
        self.bytes.len() > CAPACITY
    }

    pub(super) fn is_sparse(&self) -> bool {
        self.bytes.len() < CAPACITY / 2
    }

    /// Whether it has room for all of `other`, and for `more` bytes.
    pub(super) fn can_take(&self, other: &Self, more: usize) -> bool {
        self.bytes.len() + other.bytes.len() + more <= CAPACITY
    }

    /// A key and its value.
    pub(super) fn entry(&self, index: usize) -> (&[u8], &[u8]) {
        self.entry_at(self.starts[index])
    }

    /// Where `key` is, or else where it belongs.
    pub(super) fn search(&self, key: &[u8]) -> std::result::Result<usize, usize> {
        self.starts.binary_search_by(|start| compare(self.entry_at(*start).0, key))
    }

    pub(super) fn insert(&mut self, index: usize, key: &[u8], value: &[u8]) {
        let (start, end, len) =
            (self.start(index), self.bytes.len(), LENGTHS_LEN + key.len() + value.len());
        if self.bytes.capacity() < end + len {
            self.bytes.reserve_exact(len.max(CAPACITY.saturating_sub(end)));
        }
        self.bytes.resize(end + len, 0);
        self.bytes.copy_within(start..end, start + len);
        let entry = &mut self.bytes[start..start + len];
        entry[..2].copy_from_slice(&(key.len() as u16).to_le_bytes());
        entry[2..4].copy_from_slice(&(value.len() as u16).to_le_bytes());
        entry[LENGTHS_LEN..][..key.len()].copy_from_slice(key);
        entry[LENGTHS_LEN + key.len()..].copy_from_slice(value);
        self.starts[index..].iter_mut().for_each(|start| *start += len as u16);
        self.starts.insert(index, start as u16);
    }

    pub(super) fn remove(&mut self, index: usize) {
        let (start, end) = (self.start(index), self.start(index + 1));
        self.bytes.drain(start..end);
        self.starts.remove(index);
        self.starts[index..].iter_mut().for_each(|later| *later -= (end - start) as u16);
    }

    pub(super) fn set_value(&mut self, index: usize, value: &[u8]) {
        let (key, old) = self.entry(index);
        if old.len() == value.len() {
            let end = self.start(index + 1);
            self.bytes[end - value.len()..end].copy_from_slice(value);
        } else {
            let key = key.to_vec();
            self.remove(index);
            self.insert(index, &key, value);
        }
    }

    /// Replaces the first key, and returns the one that was there.
    pub(super) fn swap_first_key(&mut self, key: &[u8]) -> Vec<u8> {
        let (old, value) = self.entry(0);
        let (old, value) = (old.to_vec(), value.to_vec());
        self.remove(0);
        self.insert(0, key, &value);
        old
    }

    /// Moves out the later half of an overfull page. Where entries are arriving in order, the
    /// latest at `run`, it keeps all that it can up to there, which is not going to grow again.
    pub(super) fn split(&mut self, run: Option<usize>) -> Self {
        let within =
            |len: usize| self.starts.partition_point(|start| usize::from(*start) <= len) - 1;
        let index =
            within(self.bytes.len() / 2).max(run.map_or(0, |run| run + 1)).min(within(CAPACITY));
        let start = self.starts[index];
        let starts = self.starts.drain(index..).map(|later| later - start).collect();
        Self { level: self.level, bytes: self.bytes.split_off(start.into()), starts }
    }

    pub(super) fn append(&mut self, other: &Self) {
        let end = self.bytes.len() as u16;
        self.starts.extend(other.starts.iter().map(|start| start + end));
        self.bytes.reserve_exact(other.bytes.len());
        self.bytes.extend_from_slice(&other.bytes);
    }

    fn start(&self, index: usize) -> usize {
        self.starts.get(index).map_or(self.bytes.len(), |start| usize::from(*start))
    }

    #[inline]
    fn entry_at(&self, start: u16) -> (&[u8], &[u8]) {
        let entry = &self.bytes[usize::from(start)..];
        let len = |at: usize| usize::from(u16::from_le_bytes([entry[at], entry[at + 1]]));
        let (key, rest) = entry[LENGTHS_LEN..].split_at(len(0));
        (key, &rest[..len(2)])
    }
}

/// The order of bytes. Most keys differ in their first thirteen, which need no call to compare.
#[inline]
fn compare(one: &[u8], other: &[u8]) -> Ordering {
    let word =
        |key: &[u8], at: usize| key.get(at..)?.first_chunk().copied().map(u64::from_be_bytes);
    for at in [0, 5] {
        match word(one, at).zip(word(other, at)) {
            Some((one, other)) if one != other => return one.cmp(&other),
            _ => {}
        }
    }
    one.cmp(other)
}

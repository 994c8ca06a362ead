//! The changes since the last commit, as the next record of the log will hold them.

use cloister_attest::Reader;

use super::page::MAX_ENTRY_LEN;
use crate::{Error, Result, log};

/// Bounds the time that replaying the log takes. A step is one entry of the tree.
const MAX_STEPS: u64 = 4096;

/// All that can happen to a volume.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Change<'a> {
    Put {
        key: &'a [u8],
        value: &'a [u8],
    },
    Delete {
        key: &'a [u8],
    },
    Write {
        file: u64,
        offset: u64,
        data: &'a [u8],
    },
    /// Forgets a file's bytes from `len` on.
    Cut {
        file: u64,
        len: u64,
    },
}

pub(super) struct Journal {
    /// `None` once they are too many for the log, so that the next commit is a checkpoint.
    pub(super) changes: Option<Vec<u8>>,
    /// Since the last checkpoint.
    steps: u64,
}

impl Journal {
    pub(super) fn empty() -> Self {
        Self { changes: Some(Vec::new()), steps: 0 }
    }

    pub(super) fn record(&mut self, change: Change<'_>, steps: u64) {
        self.steps += steps;
        let (kind, numbers, parts): (u8, &[u64], &[&[u8]]) = match change {
            Change::Put { key, value } => (1, &[], &[key, value]),
            Change::Delete { key } => (2, &[], &[key]),
            Change::Write { file, offset, data } => (3, &[file, offset], &[data]),
            Change::Cut { file, len } => (4, &[file, len], &[]),
        };
        let len: usize = parts.iter().map(|part| part.len()).sum();
        self.changes.take_if(|it| it.len() + len > log::MAX_RECORD_LEN || self.steps > MAX_STEPS);
        if let Some(changes) = &mut self.changes {
            changes.push(kind);
            changes.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
            for part in parts {
                changes.extend((part.len() as u32).to_le_bytes());
                changes.extend_from_slice(part);
            }
        }
    }
}

impl<'a> Change<'a> {
    pub(super) fn read(reader: &mut Reader<'a>) -> Result<Self> {
        let change = match reader.u8()? {
            1 => Self::Put { key: reader.sized_le()?, value: reader.sized_le()? },
            2 => Self::Delete { key: reader.sized_le()? },
            3 => Self::Write {
                file: reader.u64_le()?,
                offset: reader.u64_le()?,
                data: reader.sized_le()?,
            },
            4 => Self::Cut { file: reader.u64_le()?, len: reader.u64_le()? },
            _ => return Err(Error::Damaged),
        };
        let is_sound = match change {
            Self::Put { key, value } => key.len() + value.len() <= MAX_ENTRY_LEN,
            Self::Write { offset, data, .. } => {
                offset.saturating_add(data.len() as u64) <= super::MAX_FILE_LEN
            }
            Self::Cut { len, .. } => len <= super::MAX_FILE_LEN,
            Self::Delete { .. } => true,
        };
        is_sound.then_some(change).ok_or(Error::Damaged)
    }
}

//! Inodes, made of a volume's entries.

mod census;
mod handle;
mod locks;
mod names;
mod records;

use std::ops::ControlFlow;

pub use census::Census;
use cloister_attest::Reader;
use cloister_fs::{Error as Refusal, Kind, Times};
pub use handle::Grants;
pub(crate) use handle::Handle;

pub(crate) use self::records::Attributes;
use self::records::{Part, key, prefix};
use crate::{
    Error, Result,
    store::State,
    volume::{Change, MAX_FILE_LEN},
};

/// No inode has this number. In its place stand the next free number, and as names the orphans:
/// inodes that have no name but were still open, which a crash would otherwise leak.
const LEDGER: u64 = 0;
pub(crate) const PUBLIC_ROOT: u64 = 1;
pub(crate) const PRIVATE_ROOT: u64 = 2;
/// A synced file is remembered until at least this many others have been synced.
const REMEMBERED_SYNCS: usize = 4096;

/// The calls on inodes, while the store is locked. Each refuses before it changes anything.
pub(crate) struct Files<'a>(pub(crate) &'a mut State);

impl Files<'_> {
    pub(crate) fn orphans(&mut self) -> Result<Vec<u64>> {
        let keys = self.list(prefix(LEDGER, Part::Name), &[], usize::MAX)?;
        keys.iter().map(|(inode, _)| Ok(u64::from_be_bytes(*Reader(inode).array()?))).collect()
    }

    pub(crate) fn reap_one(&mut self) -> Result<()> {
        let Some(inode) = self.0.doomed.pop() else {
            return Ok(());
        };
        self.0.locks.remove(&inode);
        self.apply(Change::Cut { file: inode, len: 0 })?;
        self.apply(Change::Delete { key: &prefix(inode, Part::Attributes) })?;
        self.apply(Change::Delete { key: &key(LEDGER, Part::Name, &inode.to_be_bytes()) })
    }

    /// Counts a new handle of `inode`.
    fn hold(&mut self, inode: u64) {
        self.0.handles.entry(inode).or_default().count += 1;
    }

    fn note_sync(&mut self, inode: u64) {
        let [latest, earlier] = &mut self.0.synced;
        if latest.insert(inode) && latest.len() >= REMEMBERED_SYNCS {
            *earlier = std::mem::take(latest);
        }
    }

    fn was_synced(&self, inode: u64) -> bool {
        self.0.synced.iter().any(|inodes| inodes.contains(&inode))
    }

    fn attributes(&mut self, inode: u64) -> Result<Attributes> {
        if let Some((_, attributes)) = self.0.recent.filter(|(recent, _)| *recent == inode) {
            return Ok(attributes);
        }
        let attributes = match self.0.volume.get(&prefix(inode, Part::Attributes))? {
            Some(value) => Attributes::parse(value)?,
            None if matches!(inode, PUBLIC_ROOT | PRIVATE_ROOT) => {
                Attributes::new(Kind::Directory, inode, LEDGER, 0)
            }
            None => return Err(Error::Damaged),
        };
        Ok(self.0.recent.insert((inode, attributes)).1)
    }

    fn read(&mut self, inode: u64, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let size = self.attributes(inode)?.size.min(MAX_FILE_LEN);
        let len = size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        if len > 0 {
            self.0.volume.read((inode, size), offset, &mut buffer[..len])?;
        }
        Ok(len)
    }

    /// Writes `data` at `offset`, or else at the end, and returns where it ends.
    fn write(&mut self, inode: u64, offset: Option<u64>, data: &[u8], now: u64) -> Result<u64> {
        let mut attributes = self.attributes(inode)?;
        let offset = offset.unwrap_or(attributes.size);
        let end = within_limit(offset.saturating_add(data.len() as u64))?;
        if !data.is_empty() {
            self.apply(Change::Write { file: inode, offset, data })?;
            attributes.size = attributes.size.max(end);
        }
        attributes.touch(now);
        self.save(inode, attributes).map(|()| end)
    }

    fn set_len(&mut self, inode: u64, len: u64, now: u64) -> Result<()> {
        let mut attributes = self.attributes(inode)?;
        if within_limit(len)? < attributes.size {
            self.apply(Change::Cut { file: inode, len })?;
        }
        attributes.size = len;
        attributes.touch(now);
        self.save(inode, attributes)
    }

    fn set_times(&mut self, inode: u64, times: Times, now: u64) -> Result<()> {
        let old = self.attributes(inode)?;
        let (accessed, modified) =
            (times.accessed.unwrap_or(old.accessed), times.modified.unwrap_or(old.modified));
        self.save(inode, Attributes { accessed, modified, changed: now, ..old })
    }

    fn new_number(&mut self) -> Result<u64> {
        let key = prefix(LEDGER, Part::Attributes);
        let number = self
            .0
            .volume
            .get(&key)?
            .map_or(Ok(PRIVATE_ROOT + 1), |value| Reader(value).u64_le())?;
        let next = number.checked_add(1).ok_or(Error::Damaged)?;
        self.apply(Change::Put { key: &key, value: &next.to_le_bytes() }).map(|()| number)
    }

    /// Takes one name from `inode`. Without names it lasts only as long as its handles.
    fn unlink(&mut self, inode: u64, now: u64) -> Result<()> {
        let old = self.attributes(inode)?;
        let links = old.links.saturating_sub(1);
        self.save(inode, Attributes { links, changed: now, ..old })?;
        if links == 0 {
            self.apply(Change::Put {
                key: &key(LEDGER, Part::Name, &inode.to_be_bytes()),
                value: &[],
            })?;
            match self.0.handles.get_mut(&inode) {
                Some(handles) => handles.is_orphan = true,
                None => self.0.doomed.push(inode),
            }
        }
        Ok(())
    }

    /// Up to `limit` of the entries under `prefix`, from `first` on, without the prefix.
    fn list(
        &mut self,
        prefix: [u8; 9],
        first: &[u8],
        limit: usize,
    ) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let mut entries = Vec::new();
        self.0.volume.scan(&[&prefix, first].concat(), &mut |key, value| {
            let entry = key.strip_prefix(&prefix).filter(|_| entries.len() < limit);
            entry.map_or(ControlFlow::Break(()), |rest| {
                entries.push((rest.into(), value.into()));
                ControlFlow::Continue(())
            })
        })?;
        Ok(entries)
    }

    fn save(&mut self, inode: u64, attributes: Attributes) -> Result<()> {
        self.0.recent = Some((inode, attributes));
        self.apply(Change::Put {
            key: &prefix(inode, Part::Attributes),
            value: &attributes.to_bytes(),
        })
    }

    fn apply(&mut self, change: Change<'_>) -> Result<()> {
        self.0.volume.apply(change)
    }
}

fn within_limit(len: u64) -> Result<u64> {
    (len <= MAX_FILE_LEN).then_some(len).ok_or(Refusal::TooLarge.into())
}

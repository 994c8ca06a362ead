//! WASI has no file locks, so SQLite locks `NAME` by making the directory `NAME.lock`. A real lock
//! ends with its holder. So does such a directory here, or one kill would shut SQLite out for good.

use std::sync::Arc;

use cloister_fs::Kind;

use super::{Files, names::Place};
use crate::Result;

const SUFFIX: &str = ".lock";
const MAGIC: &[u8; 16] = b"SQLite format 3\0";

pub(super) fn is_lock(name: &str) -> bool {
    name.ends_with(SUFFIX)
}

impl Files<'_> {
    pub(super) fn note_lock(&mut self, inode: u64, holder: &Arc<()>) {
        self.0.locks.insert(inode, Arc::downgrade(holder));
    }

    /// Removes an empty directory beside a database, or beside the empty file that is about to be one.
    pub(super) fn break_stale_lock(
        &mut self,
        (directory, name): Place<'_>,
        now: u64,
    ) -> Result<()> {
        let lock = self.find((directory, name))?.filter(|lock| lock.kind == Kind::Directory);
        let Some(lock) = lock.filter(|lock| {
            self.0.locks.get(&lock.inode).is_none_or(|holder| holder.strong_count() == 0)
        }) else {
            return Ok(());
        };
        let Some(file) = self
            .find((directory, &name[..name.len() - SUFFIX.len()]))?
            .filter(|it| it.kind == Kind::File)
        else {
            return Ok(());
        };
        let mut start = [0; MAGIC.len()];
        // A first transaction that was cut short may have left the first page unwritten.
        self.read(file.inode, 0, &mut start)?;
        if (start == *MAGIC || start == [0; MAGIC.len()]) && !self.has_children(lock)? {
            self.remove((directory, name), now)?;
        }
        Ok(())
    }
}

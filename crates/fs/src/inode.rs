//! What every kind of file system implements.

use std::{any::Any, ops::ControlFlow, sync::Arc};

use crate::{Error, Result};

/// A reference to an inode. A file that is unlinked lives on until the last one is dropped.
pub type Node = Arc<dyn Inode>;

/// A file, directory or symbolic link.
///
/// A name is one part of a path: never empty, `.` or `..`, and without `/`. No method follows a
/// symbolic link. The defaults refuse, so a special file implements only what it does.
pub trait Inode: Any + Send + Sync {
    /// What it is, which never changes.
    fn kind(&self) -> Kind;

    /// Tells the grant that it belongs to from the others in the same view.
    fn grant(&self) -> u64;

    /// Its attributes.
    fn stat(&self) -> Result<Stat>;

    /// Checks that a file may be used in `mode`, and gives the inode to use it through.
    fn open(self: Arc<Self>, mode: Mode) -> Result<Node>;

    /// Sets the times that are given.
    fn set_times(&self, _times: Times) -> Result<()> {
        Err(Error::Denied)
    }

    /// Makes what was written survive a crash, where anything does.
    fn sync(&self) -> Result<()> {
        Ok(())
    }

    /// Reads from a file. Fewer bytes than asked for mean that it has ended.
    fn read_at(&self, _offset: u64, _buffer: &mut [u8]) -> Result<usize> {
        Err(Error::IsDirectory)
    }

    /// Writes all of `data` to a file.
    fn write_at(&self, _offset: u64, _data: &[u8]) -> Result<()> {
        Err(Error::Denied)
    }

    /// Writes all of `data` at the end of a file, in one step, and returns the new end.
    fn append(&self, _data: &[u8]) -> Result<u64> {
        Err(Error::Denied)
    }

    /// Cuts a file short, or extends it with a hole.
    fn set_len(&self, _len: u64) -> Result<()> {
        Err(Error::Denied)
    }

    /// Where a symbolic link points.
    fn read_link(&self) -> Result<String> {
        Err(Error::Invalid)
    }

    /// Finds `name` in a directory.
    fn lookup(&self, _name: &str) -> Result<Node> {
        Err(Error::NotDirectory)
    }

    /// Visits a directory's entries from `cursor` on, which is 0 or an entry's `next`. An entry
    /// that stays in the directory is visited once, whatever else comes and goes.
    fn read_dir(
        &self,
        _cursor: u64,
        _visit: &mut dyn FnMut(DirEntry<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        Err(Error::NotDirectory)
    }

    /// Makes `name` in a directory. A new file is open for reading and writing.
    fn create(&self, _name: &str, _new: New<'_>) -> Result<Node> {
        Err(Error::Denied)
    }

    /// Gives `target`, which is not a directory, another name in this directory.
    fn link(&self, _name: &str, _target: Node) -> Result<()> {
        Err(Error::Denied)
    }

    /// Removes `name`, which if it is a directory must be empty.
    fn remove(&self, _name: &str) -> Result<()> {
        Err(Error::Denied)
    }

    /// Moves `name` into the directory `to`, replacing what is there as POSIX does.
    fn rename(&self, _name: &str, _to: Node, _new_name: &str) -> Result<()> {
        Err(Error::Denied)
    }
}

/// What an inode is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "as in POSIX")]
pub enum Kind {
    File,
    Directory,
    Symlink,
    /// A device, pipe or socket.
    Other,
}

/// What to make in a directory.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "as in POSIX")]
pub enum New<'a> {
    File,
    Directory,
    Symlink(&'a str),
}

/// What a file is opened for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "as in POSIX")]
pub struct Mode {
    pub read: bool,
    pub write: bool,
}

/// An inode's attributes. Times are nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "as in POSIX")]
pub struct Stat {
    pub kind: Kind,
    pub device: u64,
    pub number: u64,
    pub links: u64,
    pub size: u64,
    pub accessed: u64,
    pub modified: u64,
    pub changed: u64,
}

/// New times for an inode. `None` leaves one as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "as in POSIX")]
pub struct Times {
    pub accessed: Option<u64>,
    pub modified: Option<u64>,
}

/// One name in a directory.
#[derive(Clone, Copy, Debug)]
pub struct DirEntry<'a> {
    /// The name.
    pub name: &'a str,
    /// What it names.
    pub kind: Kind,
    /// That inode's number.
    pub number: u64,
    /// The cursor that goes on after this entry.
    pub next: u64,
}

impl Stat {
    /// Of a special file, which has no size and no times.
    pub fn of_device() -> Self {
        Self {
            kind: Kind::Other,
            device: 0,
            number: 0,
            links: 1,
            size: 0,
            accessed: 0,
            modified: 0,
            changed: 0,
        }
    }
}

impl Mode {
    /// For reading alone.
    pub const READ: Self = Self { read: true, write: false };
    /// For writing alone.
    pub const WRITE: Self = Self { read: false, write: true };
}

impl New<'_> {
    /// The kind of inode that it makes.
    pub fn kind(self) -> Kind {
        match self {
            Self::File => Kind::File,
            Self::Directory => Kind::Directory,
            Self::Symlink(_) => Kind::Symlink,
        }
    }
}

//! Encrypted files on a disk that is not trusted. `docs/store-format.md` specifies the bytes.
//!
//! A [`Store`] is a tree of inodes like any other in `cloister-fs`. Beneath them lies a *volume*: a
//! copy-on-write B+ tree whose pointers carry the nonce and the tag of what they point to, and a log
//! of the changes since the tree was last written out. The end of that log is the *head*. It
//! authenticates everything, and a [`KeyHolder`] keeps it out of the host's reach.

#![forbid(unsafe_code)]

mod commit;
mod disk;
mod error;
mod files;
mod log;
mod recovery;
mod register;
mod seal;
mod store;
mod volume;

use cloister_wire::{Head, StoreKey};
pub use disk::{Access, Disk, DiskFile};
pub use error::Error;
pub use files::{Census, Grants};
pub use register::Register;
pub use store::{Options, Store};

/// The unit of encryption, of allocation and of writing.
const BLOCK: usize = 4096;

type Result<T> = std::result::Result<T, Error>;

/// Remembers a store's latest head where the host cannot turn it back.
pub trait KeyHolder: Send {
    /// Returns once `head` is kept for good. After a failure it may or may not be, and the same
    /// head is offered again before any later one.
    fn advance(&mut self, head: Head) -> Result<()>;
}

/// What a key holder gives out for a store to be opened.
#[derive(Clone, Debug)]
pub struct Lease {
    /// The key that the store is written under from now on.
    pub key: StoreKey,
    /// Keys that it may still be under, from before an upgrade.
    pub earlier: Vec<StoreKey>,
    /// The head that the disk must have. Without one, any is taken, and rollback goes unnoticed.
    pub head: Option<Head>,
}

impl<F: FnMut(Head) -> Result<()> + Send> KeyHolder for F {
    fn advance(&mut self, head: Head) -> Result<()> {
        self(head)
    }
}

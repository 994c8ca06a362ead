//! The files that a guest can touch.
//!
//! Everything is an [`Inode`]: synchronous, thread-safe, and addressed by name or offset, which is
//! what both WASI and FUSE can be translated to. [`Tree`] keeps inodes in memory. A [`View`] puts
//! together what one program may see, from trees and from any other kind of inode, and what is not
//! in its view does not exist for it. [`Dir`] and [`File`] add paths and positions, once for all
//! kinds.

#![forbid(unsafe_code)]

mod blocks;
mod clock;
mod dir;
mod error;
mod file;
mod inode;
mod memory;
mod quota;
mod walk;

pub use blocks::{copy_padded, pieces};
pub use clock::Clock;
pub use dir::{Dir, OpenOptions, Opened};
pub use error::{Error, Result};
pub use file::{File, read_all};
pub use inode::{DirEntry, Inode, Kind, Mode, New, Node, Stat, Times};
pub use memory::{Tree, View};
pub use quota::{Charge, Quota};
pub use walk::{MAX_NAME_LEN, MAX_PATH_LEN};

//! A store with a key file, for `run --store` and the `store` commands.

mod key_file;
mod transfer;

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use cloister_policy::Printable;
use cloister_store::{Access, DiskFile, KeyHolder};
pub use cloister_store::{Census, Error as Fault, Options, Store};
use cloister_wire::Head;
pub use transfer::{Copied, export, import, list, remove};

use self::key_file::KeyFile;

/// Where a store and its key are.
#[derive(Clone, Debug)]
pub struct Location {
    /// The store's directory.
    pub directory: PathBuf,
    /// Its key file.
    pub key: PathBuf,
}

/// Why a store cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the store {} cannot be used: {fault}", shown(directory))]
    Store { directory: PathBuf, fault: Fault },

    #[error("there is no store in {}", shown(.0))]
    NoStore(PathBuf),

    #[error("{} holds other files, and no store", shown(.0))]
    Occupied(PathBuf),

    #[error("there is no key file at {}", shown(.0))]
    NoKey(PathBuf),

    #[error("{} is not a store's key file, or is damaged", shown(.0))]
    BadKey(PathBuf),

    #[error("the key file {} is in use by another process", shown(.0))]
    KeyBusy(PathBuf),

    #[error("the key file {} lies in the store's own directory", shown(.0))]
    KeyInside(PathBuf),

    #[error("{}: {source}", shown(path))]
    Local { path: PathBuf, source: io::Error },

    #[error("{} in the store: {source}", Printable(path))]
    Inside { path: String, source: cloister_fs::Error },
}

impl Location {
    /// Opens the store for writing. If neither it nor its key exists, both are made.
    pub fn open(&self, options: Options) -> Result<Arc<Store>, Error> {
        if real(&self.key).starts_with(real(&self.directory)) {
            return Err(Error::KeyInside(self.key.clone()));
        }
        let is_new = !self.file().exists();
        let mut others = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        if is_new && others.any(|entry| entry.file_name() != "lost+found") {
            return Err(Error::Occupied(self.directory.clone()));
        }
        if is_new && self.key.symlink_metadata().is_err() {
            KeyFile::create(&self.key)
                .map_err(|error| Error::at(&self.key)(error.kind().into()))?;
        }
        let key = self.key_file(Access::Write)?;
        if is_new && key.head != Head::EMPTY {
            return Err(self.fault(Fault::Mismatch { expected: key.head, found: Head::EMPTY }));
        }
        let (disk, lease) = (self.disk(Access::Create)?, key.lease(key.head));
        Store::open(disk, &lease, Box::new(key), options).map_err(|fault| self.fault(fault))
    }

    /// Opens the store for reading, which changes neither it nor its key file.
    pub fn inspect(&self, options: Options) -> Result<Arc<Store>, Error> {
        let (disk, key) = (self.disk(Access::Read)?, self.key_file(Access::Read)?);
        Store::inspect(disk, &key.lease(key.head), options).map_err(|fault| self.fault(fault))
    }

    /// Has the key file go on from `root`, which the store must be at. Returns what it had before.
    pub fn accept(&self, root: Head) -> Result<Head, Error> {
        let (disk, mut key) = (self.disk(Access::Write)?, self.key_file(Access::Write)?);
        let (before, store) =
            (key.head, Store::inspect(disk, &key.lease(root), Options::default()));
        store
            .and_then(|_locked| key.advance(root))
            .map(|()| before)
            .map_err(|fault| self.fault(fault))
    }

    /// The store's one file.
    pub fn file(&self) -> PathBuf {
        DiskFile::of_store(&self.directory)
    }

    /// Names the store in `fault`.
    pub fn fault(&self, fault: Fault) -> Error {
        Error::Store { directory: self.directory.clone(), fault }
    }

    fn disk(&self, access: Access) -> Result<Arc<DiskFile>, Error> {
        DiskFile::open(&self.file(), access).map(Arc::new).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Error::NoStore(self.directory.clone()),
            io::ErrorKind::WouldBlock => self.fault(Fault::Busy),
            _ => Error::at(&self.directory)(error),
        })
    }

    fn key_file(&self, access: Access) -> Result<KeyFile, Error> {
        let file = DiskFile::open(&self.key, access).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Error::NoKey(self.key.clone()),
            io::ErrorKind::WouldBlock => Error::KeyBusy(self.key.clone()),
            _ => Error::at(&self.key)(error),
        })?;
        KeyFile::open(file, access).map_err(|fault| match fault {
            Fault::Damaged => Error::BadKey(self.key.clone()),
            other => Error::at(&self.key)(io::Error::other(other)),
        })
    }
}

impl Error {
    fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Local { path: path.into(), source }
    }
}

/// The path without links, as far as it exists.
fn real(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let mut resolved = path
        .ancestors()
        .filter_map(|part| Some(part.canonicalize().ok()?.join(path.strip_prefix(part).ok()?)));
    resolved.next().as_ref().unwrap_or(&path).components().collect()
}

fn shown(path: &Path) -> String {
    Printable(&path.to_string_lossy()).to_string()
}

//! A directory of this machine, as inodes. This exists only for `run --dir`, and is not part of any
//! isolate.
//!
//! Every call names one entry of an open directory and follows no link, so what confines a path is
//! the same walk that confines it in an isolate.

use std::{
    any::Any,
    io::{self, ErrorKind, Read, Seek, Write},
    ops::ControlFlow,
    path::Path,
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use cap_fs_ext::{
    DirEntryExt, DirExt, FollowSymlinks, MetadataExt, OpenOptionsFollowExt, Reopen, SystemTimeSpec,
};
use cap_std::fs::{Dir, File, FileType, Metadata, OpenOptions};
use cloister_fs::{DirEntry, Error, Inode, Kind, Mode, New, Node, Result, Stat, Times};
use parking_lot::Mutex;

use super::{
    guard::Guard,
    trace::{Event, Watcher},
};

/// A name in a directory, which has been looked up but not opened.
struct Entry {
    parent: Arc<Dir>,
    name: String,
    metadata: Metadata,
    watcher: Option<Watcher>,
}

struct Directory {
    dir: Arc<Dir>,
    guard: Arc<Guard>,
    watcher: Option<Watcher>,
    /// Read afresh whenever a guest starts from the top.
    listing: Mutex<Vec<(String, Kind, u64)>>,
}

struct OpenFile {
    file: File,
    kind: Kind,
    /// Only the kernel can append without racing other processes.
    appender: OnceLock<File>,
    watcher: Option<Watcher>,
}

pub(super) fn open(path: &Path, guard: Arc<Guard>, watcher: Option<Watcher>) -> Result<Node> {
    Directory::node(Dir::open_ambient_dir(path, cap_std::ambient_authority())?, guard, watcher)
}

impl Directory {
    fn node(dir: Dir, guard: Arc<Guard>, watcher: Option<Watcher>) -> Result<Node> {
        if guard.hides(&dir.dir_metadata()?) {
            return Err(Error::Denied);
        }
        Ok(Arc::new(Self { dir: Arc::new(dir), guard, watcher, listing: Mutex::default() }))
    }

    fn watcher_of(&self, name: &str) -> Option<Watcher> {
        self.watcher.as_ref().map(|watcher| watcher.child(name))
    }

    fn note(&self, name: &str, event: Event) {
        self.watcher_of(name).inspect(|watcher| watcher.note(event));
    }

    /// Checks that `name` may be made, replaced or removed.
    fn changing(&self, name: &str) -> Result<Option<Metadata>> {
        let metadata = self.dir.symlink_metadata(plain(name)?).ok();
        if metadata.as_ref().is_some_and(|metadata| self.guard.pins(metadata)) {
            return Err(Error::Denied);
        }
        Ok(metadata)
    }

    fn list(&self) -> io::Result<Vec<(String, Kind, u64)>> {
        let mut listing = Vec::new();
        for entry in self.dir.entries()? {
            let entry = entry?;
            let name = entry.file_name().into_string().map_err(|_| ErrorKind::InvalidData)?;
            match entry.full_metadata() {
                Ok(metadata) => listing.push((name, kind(metadata.file_type()), metadata.ino())),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(listing)
    }
}

impl Inode for Directory {
    fn kind(&self) -> Kind {
        Kind::Directory
    }

    fn grant(&self) -> u64 {
        HOST
    }

    fn stat(&self) -> Result<Stat> {
        Ok(stat(&self.dir.dir_metadata()?))
    }

    fn open(self: Arc<Self>, _: Mode) -> Result<Node> {
        Self::node(self.dir.try_clone()?, self.guard.clone(), self.watcher.clone())
    }

    fn set_times(&self, times: Times) -> Result<()> {
        Ok(self.dir.set_times(".", time_spec(times.accessed), time_spec(times.modified))?)
    }

    fn sync(&self) -> Result<()> {
        // Windows cannot open a directory as a file, and has no need to.
        if cfg!(unix) { Ok(self.dir.open(".")?.sync_all()?) } else { Ok(()) }
    }

    fn lookup(&self, name: &str) -> Result<Node> {
        let metadata = self.dir.symlink_metadata(plain(name)?)?;
        let watcher = self.watcher_of(name);
        match metadata.is_dir() {
            _ if self.guard.hides(&metadata) => Err(Error::Denied),
            true => Self::node(self.dir.open_dir_nofollow(name)?, self.guard.clone(), watcher),
            false => Ok(Arc::new(Entry {
                parent: self.dir.clone(),
                name: name.into(),
                metadata,
                watcher,
            })),
        }
    }

    fn read_dir(
        &self,
        cursor: u64,
        visit: &mut dyn FnMut(DirEntry<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        self.watcher.as_ref().inspect(|watcher| watcher.note(Event::Listed));
        let mut listing = self.listing.lock();
        if cursor == 0 || listing.is_empty() {
            *listing = self.list()?;
        }
        let rest = listing.get(usize::try_from(cursor).unwrap_or(usize::MAX)..).unwrap_or_default();
        let mut entries = rest.iter().zip(cursor.saturating_add(1)..=u64::MAX);
        let _ = entries.try_for_each(|((name, kind, number), next)| {
            visit(DirEntry { name, kind: *kind, number: *number, next })
        });
        Ok(())
    }

    fn create(&self, name: &str, new: New<'_>) -> Result<Node> {
        let name = plain(name)?;
        self.note(
            name,
            if new.kind() == Kind::Directory { Event::MadeDirectory } else { Event::Replaced },
        );
        match new {
            New::File => {
                let file = self
                    .dir
                    .open_with(name, OpenOptions::new().read(true).write(true).create_new(true))?;
                return Ok(Arc::new(OpenFile {
                    file,
                    kind: Kind::File,
                    appender: OnceLock::new(),
                    watcher: None,
                }));
            }
            New::Directory => self.dir.create_dir(name)?,
            New::Symlink(target) => DirExt::symlink(&*self.dir, target, name)?,
        }
        self.lookup(name)
    }

    fn link(&self, name: &str, target: Node) -> Result<()> {
        self.changing(name)?;
        self.note(name, Event::Replaced);
        let target: &Entry = downcast(&target)?;
        Ok(target.parent.hard_link(&target.name, &self.dir, name)?)
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.note(name, Event::Written);
        match self.changing(name)?.is_some_and(|metadata| metadata.is_dir()) {
            true => Ok(self.dir.remove_dir(name)?),
            false => Ok(self.dir.remove_file_or_symlink(name)?),
        }
    }

    fn rename(&self, name: &str, to: Node, new_name: &str) -> Result<()> {
        let to: &Self = downcast(&to)?;
        self.changing(name).and(to.changing(new_name))?;
        self.note(name, Event::Needed);
        self.note(name, Event::Written);
        to.note(new_name, Event::Replaced);
        Ok(self.dir.rename(name, &to.dir, new_name)?)
    }
}

impl Inode for Entry {
    fn kind(&self) -> Kind {
        kind(self.metadata.file_type())
    }

    fn grant(&self) -> u64 {
        HOST
    }

    fn stat(&self) -> Result<Stat> {
        self.watcher.as_ref().inspect(|watcher| watcher.note(Event::Needed));
        Ok(stat(&self.metadata))
    }

    fn open(self: Arc<Self>, mode: Mode) -> Result<Node> {
        let mut options = OpenOptions::new();
        options.read(mode.read || !mode.write).write(mode.write).follow(FollowSymlinks::No);
        let file = self.parent.open_with(&self.name, &options)?;
        if let Some(watcher) = &self.watcher {
            watcher.note(Event::Needed);
            if mode.write {
                watcher.note(Event::Written);
            }
        }
        Ok(Arc::new(OpenFile {
            file,
            kind: self.kind(),
            appender: OnceLock::new(),
            watcher: self.watcher.clone(),
        }))
    }

    fn set_times(&self, times: Times) -> Result<()> {
        Ok(self.parent.set_symlink_times(
            &self.name,
            time_spec(times.accessed),
            time_spec(times.modified),
        )?)
    }

    fn read_link(&self) -> Result<String> {
        let target = self.parent.read_link_contents(&self.name)?;
        target.into_os_string().into_string().map_err(|_| Error::Io(ErrorKind::InvalidData))
    }
}

impl Inode for OpenFile {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn grant(&self) -> u64 {
        HOST
    }

    fn stat(&self) -> Result<Stat> {
        Ok(stat(&self.file.metadata()?))
    }

    fn open(self: Arc<Self>, _: Mode) -> Result<Node> {
        Ok(self)
    }

    fn set_times(&self, times: Times) -> Result<()> {
        let mut new = std::fs::FileTimes::new();
        new = times.accessed.map_or(new, |time| new.set_accessed(system_time(time)));
        new = times.modified.map_or(new, |time| new.set_modified(system_time(time)));
        Ok(self.file.try_clone()?.into_std().set_times(new)?)
    }

    fn sync(&self) -> Result<()> {
        Ok(self.file.sync_all()?)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        match self.kind {
            Kind::File => Ok(positioned::read(&self.file, buffer, offset)?),
            _ => Ok((&self.file).read(buffer)?),
        }
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        match self.kind {
            Kind::File => Ok(positioned::write(&self.file, data, offset)?),
            _ => Ok((&self.file).write_all(data)?),
        }
    }

    fn append(&self, data: &[u8]) -> Result<u64> {
        let mut appender = match self.appender.get() {
            Some(appender) => appender,
            None if self.kind != Kind::File => return self.write_at(0, data).map(|()| 0),
            None => {
                let reopened = self.file.reopen(OpenOptions::new().append(true))?;
                self.appender.get_or_init(|| reopened)
            }
        };
        appender.write_all(data)?;
        Ok(appender.stream_position()?)
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.watcher.as_ref().filter(|_| len == 0).inspect(|watcher| watcher.note(Event::Replaced));
        if self.kind == Kind::File { Ok(self.file.set_len(len)?) } else { Ok(()) }
    }
}

#[cfg(unix)]
mod positioned {
    use cap_std::fs::{File, FileExt};

    pub(super) fn read(file: &File, buffer: &mut [u8], offset: u64) -> std::io::Result<usize> {
        file.read_at(buffer, offset)
    }

    pub(super) fn write(file: &File, data: &[u8], offset: u64) -> std::io::Result<()> {
        file.write_all_at(data, offset)
    }
}

#[cfg(not(unix))]
mod positioned {
    use std::io::{Read, Seek, SeekFrom, Write};

    use cap_std::fs::File;

    pub(super) fn read(mut file: &File, buffer: &mut [u8], offset: u64) -> std::io::Result<usize> {
        file.seek(SeekFrom::Start(offset)).and_then(|_| file.read(buffer))
    }

    pub(super) fn write(mut file: &File, data: &[u8], offset: u64) -> std::io::Result<()> {
        file.seek(SeekFrom::Start(offset)).and_then(|_| file.write_all(data))
    }
}

/// All of the user's own directories are one grant, as they are in Wasmtime.
const HOST: u64 = 0;

/// On Windows a guest's name could be a path of several parts.
fn plain(name: &str) -> Result<&str> {
    if cfg!(windows) && name.contains(['\\', ':']) { Err(Error::Invalid) } else { Ok(name) }
}

fn downcast<T: Inode>(node: &Node) -> Result<&T> {
    (node.as_ref() as &dyn Any).downcast_ref().ok_or(Error::CrossGrant)
}

fn kind(file_type: FileType) -> Kind {
    match file_type {
        _ if file_type.is_file() => Kind::File,
        _ if file_type.is_dir() => Kind::Directory,
        _ if file_type.is_symlink() => Kind::Symlink,
        _ => Kind::Other,
    }
}

fn stat(metadata: &Metadata) -> Stat {
    let nanoseconds = |time: io::Result<cap_std::time::SystemTime>| {
        let since_epoch =
            time.ok().and_then(|time| time.into_std().duration_since(SystemTime::UNIX_EPOCH).ok());
        since_epoch.unwrap_or_default().as_nanos() as u64
    };
    Stat {
        kind: kind(metadata.file_type()),
        device: metadata.dev(),
        number: metadata.ino(),
        links: metadata.nlink(),
        size: metadata.len(),
        accessed: nanoseconds(metadata.accessed()),
        modified: nanoseconds(metadata.modified()),
        changed: nanoseconds(metadata.modified()),
    }
}

fn system_time(nanoseconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(nanoseconds)
}

fn time_spec(time: Option<u64>) -> Option<SystemTimeSpec> {
    time.map(|time| {
        SystemTimeSpec::Absolute(cap_std::time::SystemTime::from_std(system_time(time)))
    })
}

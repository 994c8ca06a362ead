//! An inode of a store, as one program holds it.

use std::{any::Any, collections::BTreeMap, ops::ControlFlow, sync::Arc};

use cloister_fs::{
    Clock, DirEntry, Error, Inode, Kind, MAX_PATH_LEN, Mode, New, Node, Result, Stat, Times,
};

use super::{Files, locks::is_lock, records::Attributes};
use crate::{Store, volume::Demand};

/// How many entries of a directory are fetched at a time.
const BATCH: usize = 128;

/// Where in a store a program may write. Elsewhere it may read whatever it is led to.
#[derive(Clone, Debug, Default)]
pub struct Grants {
    writable: bool,
    /// A second name could end up in another grant, which would then share the file.
    allows_links: bool,
    below: BTreeMap<String, Arc<Grants>>,
}

pub(crate) struct Handle {
    mount: Arc<Mount>,
    inode: u64,
    kind: Kind,
    grant: u64,
    grants: Arc<Grants>,
}

struct Mount {
    store: Arc<Store>,
    device: u64,
    clock: Arc<Clock>,
    nothing: Arc<Grants>,
    /// Lasts as long as the program has any handle.
    life: Arc<()>,
}

impl Grants {
    /// Lets it write anywhere, and make hard links.
    pub fn all() -> Self {
        Self { writable: true, allows_links: true, below: BTreeMap::new() }
    }

    /// Makes `path`, which is relative, a grant of its own, which no link leads into or out of.
    pub fn add(&mut self, path: &str, writable: bool) {
        let mut grants = self;
        for name in path.split('/').filter(|name| !name.is_empty()) {
            grants = Arc::make_mut(grants.below.entry(name.into()).or_default());
        }
        grants.writable |= writable;
    }
}

impl Handle {
    pub(crate) fn root(
        store: &Arc<Store>,
        inode: u64,
        grants: Grants,
        device: u64,
        clock: Arc<Clock>,
    ) -> Node {
        let mount = Arc::new(Mount {
            store: store.clone(),
            device,
            clock,
            nothing: Arc::default(),
            life: Arc::new(()),
        });
        Arc::new(Self {
            mount,
            inode,
            kind: Kind::Directory,
            grant: device,
            grants: Arc::new(grants),
        })
    }

    /// The handle of an inode that has been counted as held.
    fn child(&self, name: &str, inode: u64, kind: Kind) -> Node {
        let (grant, grants) = match self.grants.below.get(name) {
            _ if self.grants.writable => (self.grant, &self.grants),
            Some(own) if own.writable => (self.mount.device.wrapping_add(inode), own),
            Some(on_the_way) => (self.grant, on_the_way),
            None => (self.grant, &self.mount.nothing),
        };
        Arc::new(Self { mount: self.mount.clone(), inode, kind, grant, grants: grants.clone() })
    }

    fn sibling(&self, node: &Node) -> Result<u64> {
        let node: &dyn Any = node.as_ref();
        let is_sibling = |other: &&Self| {
            Arc::ptr_eq(&other.mount.store, &self.mount.store) && other.grant == self.grant
        };
        node.downcast_ref().filter(is_sibling).map(|other| other.inode).ok_or(Error::CrossGrant)
    }

    fn directory(&self) -> Result<u64> {
        (self.kind == Kind::Directory).then_some(self.inode).ok_or(Error::NotDirectory)
    }

    fn file(&self) -> Result<u64> {
        (self.kind == Kind::File).then_some(self.inode).ok_or(Error::IsDirectory)
    }

    fn read<T>(&self, call: impl FnOnce(&mut Files<'_>) -> crate::Result<T>) -> Result<T> {
        Ok(self.mount.store.read(call)?)
    }

    /// `call` is given the time.
    fn change<T>(
        &self,
        demand: Demand,
        call: impl FnOnce(&mut Files<'_>, u64) -> crate::Result<T>,
    ) -> Result<T> {
        if !self.grants.writable {
            return Err(Error::Denied);
        }
        Ok(self
            .mount
            .store
            .change(demand, |files| call(files, self.mount.clock.now().unwrap_or(0)))?)
    }

    /// `call` returns the inode whose name it removed or moved. For a file that has been synced,
    /// that is how programs commit: SQLite removes its journal, and an editor renames its copy. Few
    /// then sync the directory, since on a kernel's file system no kill can undo the step.
    fn change_name(
        &self,
        call: impl FnOnce(&mut Files<'_>, u64) -> crate::Result<u64>,
    ) -> Result<()> {
        let commits = self.change(Demand::Remove, |files, now| {
            call(files, now).map(|inode| files.was_synced(inode))
        })?;
        if commits { Ok(self.mount.store.sync()?) } else { Ok(()) }
    }
}

impl Inode for Handle {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn grant(&self) -> u64 {
        self.grant
    }

    fn stat(&self) -> Result<Stat> {
        let Attributes { kind, alias, links, size, accessed, modified, changed, .. } =
            self.read(|files| files.attributes(self.inode))?;
        // A program without a precise clock must not get one from the times that another left.
        let [accessed, modified, changed] =
            [accessed, modified, changed].map(|time| self.mount.clock.coarsen(time));
        let size = if kind == Kind::Directory { 0 } else { size };
        Ok(Stat {
            kind,
            device: self.mount.device,
            number: alias,
            links,
            size,
            accessed,
            modified,
            changed,
        })
    }

    fn open(self: Arc<Self>, mode: Mode) -> Result<Node> {
        if mode.write && !self.grants.writable { Err(Error::Denied) } else { Ok(self) }
    }

    fn set_times(&self, times: Times) -> Result<()> {
        self.change(Demand::Add(0), |files, now| files.set_times(self.inode, times, now))
    }

    fn sync(&self) -> Result<()> {
        if self.kind == Kind::File {
            self.read(|files| {
                files.note_sync(self.inode);
                Ok(())
            })?;
        }
        Ok(self.mount.store.sync()?)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let file = self.file()?;
        self.read(|files| files.read(file, offset, buffer))
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        let file = self.file()?;
        self.change(Demand::Add(data.len()), |files, now| {
            files.write(file, Some(offset), data, now)
        })
        .map(drop)
    }

    fn append(&self, data: &[u8]) -> Result<u64> {
        let file = self.file()?;
        self.change(Demand::Add(data.len()), |files, now| files.write(file, None, data, now))
    }

    fn set_len(&self, len: u64) -> Result<()> {
        let file = self.file()?;
        self.change(Demand::Remove, |files, now| files.set_len(file, len, now))
    }

    fn read_link(&self) -> Result<String> {
        if self.kind != Kind::Symlink {
            return Err(Error::Invalid);
        }
        let mut target = [0; MAX_PATH_LEN];
        let len = self.read(|files| files.read(self.inode, 0, &mut target))?;
        str::from_utf8(&target[..len]).map(str::to_owned).map_err(|_| Error::Store)
    }

    fn lookup(&self, name: &str) -> Result<Node> {
        let place = (self.directory()?, name);
        if self.grants.writable && is_lock(name) {
            self.change(Demand::Remove, |files, now| files.break_stale_lock(place, now))?;
        }
        let link =
            self.read(|files| Ok(files.find(place)?.inspect(|link| files.hold(link.inode))))?;
        link.map(|link| self.child(name, link.inode, link.kind)).ok_or(Error::NotFound)
    }

    fn read_dir(
        &self,
        mut cursor: u64,
        visit: &mut dyn FnMut(DirEntry<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        let directory = self.directory()?;
        loop {
            let entries = self.read(|files| files.entries(directory, cursor, BATCH))?;
            for (entry, next) in &entries {
                if visit(DirEntry {
                    name: &entry.name,
                    kind: entry.kind,
                    number: entry.alias,
                    next: *next,
                })
                .is_break()
                {
                    return Ok(());
                }
                cursor = *next;
            }
            if entries.len() < BATCH {
                return Ok(());
            }
        }
    }

    fn create(&self, name: &str, new: New<'_>) -> Result<Node> {
        let place = (self.directory()?, name);
        let inode = self.change(Demand::Add(0), |files, now| {
            let inode = files.create(place, new, now)?;
            files.hold(inode);
            if new.kind() == Kind::Directory && is_lock(name) {
                files.note_lock(inode, &self.mount.life);
            }
            Ok(inode)
        })?;
        Ok(self.child(name, inode, new.kind()))
    }

    fn link(&self, name: &str, target: Node) -> Result<()> {
        let (place, inode) = ((self.directory()?, name), self.sibling(&target)?);
        if self.grants.writable && !self.grants.allows_links {
            return Err(Error::NotPermitted);
        }
        self.change(Demand::Add(0), |files, now| files.link(place, inode, now))
    }

    fn remove(&self, name: &str) -> Result<()> {
        let place = (self.directory()?, name);
        self.change_name(|files, now| files.remove(place, now))
    }

    fn rename(&self, name: &str, to: Node, new_name: &str) -> Result<()> {
        let (from, target) = ((self.directory()?, name), self.sibling(&to)?);
        if to.kind() != Kind::Directory {
            return Err(Error::NotDirectory);
        }
        self.change_name(|files, now| files.rename(from, (target, new_name), now))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.mount.store.release(self.inode);
    }
}

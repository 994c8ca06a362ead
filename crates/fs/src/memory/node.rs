//! One inode in memory.

use std::{
    any::Any,
    ops::ControlFlow,
    sync::{Arc, Weak},
};

use parking_lot::{
    MappedRwLockReadGuard, MappedRwLockWriteGuard, RwLock, RwLockReadGuard, RwLockWriteGuard,
};

use super::{
    Tree,
    content::Content,
    directory::{Changes, Child, Directory},
};
use crate::{Charge, DirEntry, Error, Inode, Kind, Mode, New, Node, Result, Stat, Times};

/// What an inode and a name count for against the quota, beside their bytes.
const INODE_COST: u64 = 512;
const NAME_COST: u64 = 256;

pub(super) struct Memory {
    pub(super) tree: Arc<Tree>,
    this: Weak<Memory>,
    kind: Kind,
    grant: u64,
    number: u64,
    state: RwLock<State>,
}

struct State {
    body: Body,
    /// A file counts at its full length, holes included, so that reading it all is bounded too.
    charge: Charge,
    links: u64,
    accessed: u64,
    modified: u64,
    changed: u64,
}

enum Body {
    File(Content),
    Directory(Box<Directory>),
    Symlink(String),
}

impl Memory {
    pub(super) fn new(tree: &Arc<Tree>, grant: u64, new: New<'_>) -> Result<Arc<Self>> {
        let (kind, body, len) = match new {
            New::File => (Kind::File, Body::File(Content::default()), 0),
            New::Directory => (Kind::Directory, Body::Directory(Box::default()), 0),
            New::Symlink(target) => (Kind::Symlink, Body::Symlink(target.into()), target.len()),
        };
        let charge = tree.quota.charge(INODE_COST + len as u64)?;
        let now = tree.now();
        let state = State { body, charge, links: 1, accessed: now, modified: now, changed: now };
        Ok(Arc::new_cyclic(|this| Self {
            tree: tree.clone(),
            this: this.clone(),
            kind,
            grant,
            number: tree.number(),
            state: RwLock::new(state),
        }))
    }

    pub(super) fn downcast(node: Node) -> Result<Arc<Self>> {
        let node: Arc<dyn Any + Send + Sync> = node;
        node.downcast().map_err(|_| Error::CrossGrant)
    }

    pub(super) fn into_directory(self) -> Option<Box<Directory>> {
        match self.state.into_inner().body {
            Body::Directory(directory) => Some(directory),
            _ => None,
        }
    }

    pub(super) fn directory(&self) -> Result<MappedRwLockReadGuard<'_, Directory>> {
        RwLockReadGuard::try_map(self.state.read(), |state| match &state.body {
            Body::Directory(directory) => Some(&**directory),
            _ => None,
        })
        .map_err(|_| Error::NotDirectory)
    }

    /// Locks the directory for a change, and marks it as changed.
    pub(super) fn directory_mut(&self) -> Result<MappedRwLockWriteGuard<'_, Directory>> {
        let mut state = self.state.write();
        state.touch(self.tree.now());
        RwLockWriteGuard::try_map(state, |state| match &mut state.body {
            Body::Directory(directory) => Some(&mut **directory),
            _ => None,
        })
        .map_err(|_| Error::NotDirectory)
    }

    fn sibling(&self, node: Node) -> Result<Arc<Self>> {
        let node = Self::downcast(node)?;
        (Arc::ptr_eq(&node.tree, &self.tree) && node.grant == self.grant)
            .then_some(node)
            .ok_or(Error::CrossGrant)
    }

    /// Checks that `name` may be given to a `kind`, and pays for it.
    fn admit(&self, name: &str, kind: Kind) -> Result<Charge> {
        self.tree.check_writable()?;
        if !self.directory()?.admits(name, kind) {
            return Err(Error::Denied);
        }
        if self.state.read().links == 0 {
            return Err(Error::NotFound);
        }
        self.tree.quota.charge(NAME_COST + name.len() as u64)
    }

    fn admit_new(&self, name: &str, kind: Kind) -> Result<Charge> {
        if self.directory()?.get(name).is_some() {
            return Err(Error::Exists);
        }
        self.admit(name, kind)
    }

    fn adopt(&self, name: &str, node: Arc<Self>, charge: Charge) -> Result<()> {
        if let Body::Directory(directory) = &mut node.state.write().body {
            directory.parent = self.this.clone();
        }
        self.directory_mut()?.insert(name, Child::Own { node, _name: charge });
        Ok(())
    }

    fn count_links(&self, change: i64) {
        let mut state = self.state.write();
        state.links = state.links.saturating_add_signed(change);
        state.changed = self.tree.now();
    }

    fn has_children(&self) -> bool {
        self.directory().is_ok_and(|directory| !directory.is_empty())
    }

    /// Whether `inner` is this directory or lies in it.
    fn holds(&self, inner: Option<Arc<Self>>) -> bool {
        std::iter::successors(inner, |node| node.directory().ok()?.parent.upgrade())
            .any(|node| node.number == self.number)
    }

    /// Writes `data` at `offset`, or else at the end, and returns where it ends.
    fn write(&self, offset: Option<u64>, data: &[u8]) -> Result<u64> {
        self.change_content(|content, charge| {
            let offset = offset.unwrap_or(content.len());
            let end = offset.checked_add(data.len() as u64).ok_or(Error::TooLarge)?;
            if end > content.len() && !data.is_empty() {
                resize(content, charge, end)?;
            }
            content.write(offset, data).map(|()| end)
        })
    }

    fn change_content<T>(
        &self,
        change: impl FnOnce(&mut Content, &mut Charge) -> Result<T>,
    ) -> Result<T> {
        self.tree.check_writable()?;
        let state = &mut *self.state.write();
        let Body::File(content) = &mut state.body else {
            return Err(Error::IsDirectory);
        };
        let result = change(content, &mut state.charge)?;
        state.touch(self.tree.now());
        Ok(result)
    }
}

impl Inode for Memory {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn grant(&self) -> u64 {
        self.grant
    }

    fn stat(&self) -> Result<Stat> {
        let State { body, links, accessed, modified, changed, .. } = &*self.state.read();
        Ok(Stat {
            kind: self.kind,
            device: self.grant,
            number: self.number,
            links: *links,
            size: match body {
                Body::File(content) => content.len(),
                Body::Directory(_) => 0,
                Body::Symlink(target) => target.len() as u64,
            },
            accessed: *accessed,
            modified: *modified,
            changed: *changed,
        })
    }

    fn open(self: Arc<Self>, mode: Mode) -> Result<Node> {
        if mode.write {
            self.tree.check_writable()?;
        }
        Ok(self)
    }

    fn set_times(&self, times: Times) -> Result<()> {
        self.tree.check_writable()?;
        if self.directory().is_ok_and(|directory| !matches!(directory.changes, Changes::Any)) {
            return Err(Error::Denied);
        }
        let mut state = self.state.write();
        state.accessed = times.accessed.unwrap_or(state.accessed);
        state.modified = times.modified.unwrap_or(state.modified);
        state.changed = self.tree.now();
        Ok(())
    }

    /// Leaves the access time alone: two programs that read one input could talk through it.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        match &self.state.read().body {
            Body::File(content) => Ok(content.read(offset, buffer)),
            _ => Err(Error::IsDirectory),
        }
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.write(Some(offset), data).map(drop)
    }

    fn append(&self, data: &[u8]) -> Result<u64> {
        self.write(None, data)
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.change_content(|content, charge| resize(content, charge, len))
    }

    fn read_link(&self) -> Result<String> {
        match &self.state.read().body {
            Body::Symlink(target) => Ok(target.clone()),
            _ => Err(Error::Invalid),
        }
    }

    fn lookup(&self, name: &str) -> Result<Node> {
        self.directory()?.get(name).ok_or(Error::NotFound)
    }

    fn read_dir(
        &self,
        cursor: u64,
        visit: &mut dyn FnMut(DirEntry<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        for (name, node, next) in self.directory()?.entries(cursor) {
            let Stat { kind, number, .. } = node.stat()?;
            if visit(DirEntry { name, kind, number, next }).is_break() {
                break;
            }
        }
        Ok(())
    }

    fn create(&self, name: &str, new: New<'_>) -> Result<Node> {
        let _names = self.tree.names.lock();
        let charge = self.admit_new(name, new.kind())?;
        let node = Self::new(&self.tree, self.grant, new)?;
        self.adopt(name, node.clone(), charge)?;
        Ok(node)
    }

    fn link(&self, name: &str, target: Node) -> Result<()> {
        let _names = self.tree.names.lock();
        let target = self.sibling(target)?;
        if target.kind == Kind::Directory {
            return Err(Error::NotPermitted);
        }
        let charge = self.admit_new(name, target.kind)?;
        target.count_links(1);
        self.adopt(name, target, charge)
    }

    fn remove(&self, name: &str) -> Result<()> {
        let _names = self.tree.names.lock();
        self.tree.check_writable()?;
        let node = self.directory()?.removable(name)?.ok_or(Error::NotFound)?;
        if node.has_children() {
            return Err(Error::NotEmpty);
        }
        self.directory_mut()?.remove(name);
        node.count_links(-1);
        Ok(())
    }

    fn rename(&self, name: &str, to: Node, new_name: &str) -> Result<()> {
        let _names = self.tree.names.lock();
        let to = self.sibling(to)?;
        let moved = self.directory()?.removable(name)?.ok_or(Error::NotFound)?;
        let replaced = to.directory()?.removable(new_name)?;
        let charge = to.admit(new_name, moved.kind)?;
        if moved.kind == Kind::Directory && moved.holds(Some(to.clone())) {
            return Err(Error::Invalid);
        }
        if let Some(replaced) = replaced {
            match (moved.kind == Kind::Directory, replaced.kind == Kind::Directory) {
                _ if Arc::ptr_eq(&moved, &replaced) => return Ok(()),
                (_, true) if replaced.holds(self.this.upgrade()) => return Err(Error::NotEmpty),
                (false, true) => return Err(Error::IsDirectory),
                (true, false) => return Err(Error::NotDirectory),
                _ if replaced.has_children() => return Err(Error::NotEmpty),
                _ => replaced.count_links(-1),
            }
        }
        moved.count_links(0);
        // The new name comes first, so that no lookup finds neither.
        to.adopt(new_name, moved, charge)?;
        self.directory_mut()?.remove(name);
        Ok(())
    }
}

impl State {
    fn touch(&mut self, now: u64) {
        (self.modified, self.changed) = (now, now);
    }
}

fn resize(content: &mut Content, charge: &mut Charge, len: u64) -> Result<()> {
    match len.checked_sub(content.len()) {
        Some(growth) => charge.add(growth)?,
        None => charge.release(content.len() - len),
    }
    content.set_len(len);
    Ok(())
}

//! The root directory of one run, which holds what was granted and nothing else.

use std::sync::Arc;

use super::{
    Tree,
    directory::{Changes, Child},
    node::Memory,
};
use crate::{Dir, Error, Inode, New, Node, Result};

/// Builds what a program sees. Paths are absolute, and a trailing slash means a directory.
///
/// The directories that lead to a grant are made as needed, and are read-only unless they lie in a
/// writable one. Grant a directory before anything inside it.
pub struct View {
    tree: Arc<Tree>,
    root: Arc<Memory>,
}

impl View {
    /// An empty view. What the program writes will belong to `tree`.
    pub fn new(tree: &Arc<Tree>) -> Result<Self> {
        Ok(Self { tree: tree.clone(), root: directory(tree, tree.device, false)? })
    }

    /// A view whose root is itself writable.
    pub fn scratch(tree: &Arc<Tree>) -> Result<Self> {
        Ok(Self { tree: tree.clone(), root: directory(tree, tree.device, true)? })
    }

    /// Lets the program make the file at `path`, or anything in the directory at `path`.
    pub fn allow_writing(&mut self, path: &str) -> Result<()> {
        let (parent, name) = self.parent(path)?;
        match (is_writable(&parent), path.ends_with('/')) {
            (true, true) => self.enter(&parent, name).map(drop),
            (false, true) => attach(&parent, name, self.grant(true)?),
            (_, false) => {
                if let Changes::Files(names) = &mut parent.directory_mut()?.changes {
                    names.insert(name.into());
                }
                Ok(())
            }
        }
    }

    /// Makes a directory that the program cannot change, even inside a writable one.
    pub fn add_read_only_directory(&mut self, path: &str) -> Result<()> {
        let (parent, name) = self.parent(path)?;
        attach(&parent, name, self.grant(false)?)
    }

    /// Makes a directory that is as writable as its parent.
    pub fn add_directory(&mut self, path: &str) -> Result<()> {
        let (parent, name) = self.parent(path)?;
        self.enter(&parent, name).map(drop)
    }

    /// Puts `node` at `path`, where the program cannot move or remove it. It may be any inode: a
    /// frozen file, the root of another file system, or a special file.
    pub fn mount(&mut self, path: &str, node: Node) -> Result<()> {
        let (parent, name) = self.parent(path)?;
        attach(&parent, name, node)
    }

    /// The finished view.
    pub fn into_root(self) -> Result<Dir> {
        Dir::new(self.root)
    }

    fn parent<'p>(&self, path: &'p str) -> Result<(Arc<Memory>, &'p str)> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        let last = names.next_back().ok_or(Error::Exists)?;
        Ok((names.try_fold(self.root.clone(), |parent, name| self.enter(&parent, name))?, last))
    }

    fn enter(&self, parent: &Memory, name: &str) -> Result<Arc<Memory>> {
        match parent.lookup(name) {
            Ok(node) if self.tree.owns(&node) => Memory::downcast(node),
            Ok(_) => Err(Error::Exists),
            Err(_) => {
                let child = directory(&self.tree, parent.grant(), is_writable(parent))?;
                attach(parent, name, child.clone()).map(|()| child)
            }
        }
    }

    fn grant(&self, writable: bool) -> Result<Arc<Memory>> {
        directory(&self.tree, self.tree.device.wrapping_add(self.tree.number()), writable)
    }
}

fn directory(tree: &Arc<Tree>, grant: u64, writable: bool) -> Result<Arc<Memory>> {
    let node = Memory::new(tree, grant, New::Directory)?;
    if !writable {
        node.directory_mut()?.changes = Changes::Files([].into());
    }
    Ok(node)
}

fn is_writable(node: &Memory) -> bool {
    node.directory().is_ok_and(|directory| matches!(directory.changes, Changes::Any))
}

/// Refuses a name that is taken, or that is kept for a file of the program's.
fn attach(parent: &Memory, name: &str, node: Node) -> Result<()> {
    let mut directory = parent.directory_mut()?;
    let reserved = matches!(&directory.changes, Changes::Files(names) if names.contains(name));
    if reserved || directory.get(name).is_some() {
        return Err(Error::Exists);
    }
    directory.insert(name, Child::Fixed(node));
    Ok(())
}

//! The names in a directory, and which of them may change.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::{Arc, Weak},
};

use super::node::Memory;
use crate::{Charge, Error, Kind, Node, Result};

#[derive(Default)]
pub(super) struct Directory {
    pub(super) parent: Weak<Memory>,
    pub(super) changes: Changes,
    children: HashMap<Arc<str>, (u64, Child)>,
    /// The names in order of arrival, which keeps cursors valid while names come and go.
    arrivals: BTreeMap<u64, Arc<str>>,
    next_arrival: u64,
}

/// What a guest may make and remove in a directory.
#[derive(Default)]
pub(super) enum Changes {
    #[default]
    Any,
    /// Files with these names, and nothing else.
    Files(BTreeSet<String>),
}

pub(super) enum Child {
    /// What the guest made.
    Own { node: Arc<Memory>, _name: Charge },
    /// What the view put there, which the guest cannot move or remove.
    Fixed(Node),
}

impl Directory {
    pub(super) fn is_empty(&self) -> bool {
        self.children.is_empty()
    }

    pub(super) fn get(&self, name: &str) -> Option<Node> {
        self.children.get(name).map(|(_, child)| child.node())
    }

    /// The child called `name`, if there is one, which the guest must be free to remove.
    pub(super) fn removable(&self, name: &str) -> Result<Option<Arc<Memory>>> {
        match self.children.get(name) {
            None => Ok(None),
            Some((_, Child::Own { node, .. })) => Ok(Some(node.clone())),
            Some((_, Child::Fixed(_))) => Err(Error::Denied),
        }
    }

    pub(super) fn admits(&self, name: &str, kind: Kind) -> bool {
        match &self.changes {
            Changes::Any => true,
            Changes::Files(names) => kind == Kind::File && names.contains(name),
        }
    }

    /// Each name from `cursor` on, with its inode and the cursor after it.
    pub(super) fn entries(&self, cursor: u64) -> impl Iterator<Item = (&str, Node, u64)> {
        let arrivals = self.arrivals.range(cursor..);
        arrivals.map(|(arrival, name)| (&**name, self.children[name].1.node(), arrival + 1))
    }

    pub(super) fn insert(&mut self, name: &str, child: Child) {
        if let Some((_, replaced)) = self.children.get_mut(name) {
            *replaced = child;
            return;
        }
        let name = Arc::<str>::from(name);
        self.children.insert(name.clone(), (self.next_arrival, child));
        self.arrivals.insert(self.next_arrival, name);
        self.next_arrival += 1;
    }

    pub(super) fn remove(&mut self, name: &str) {
        if let Some((arrival, _)) = self.children.remove(name) {
            self.arrivals.remove(&arrival);
        }
        // Room that no name is charged for must not pile up.
        if self.children.capacity() > 8 * self.children.len().max(1) {
            self.children.shrink_to(2 * self.children.len());
        }
    }
}

impl Drop for Directory {
    /// Takes nested directories apart in a loop: a guest can nest them deeper than any stack.
    fn drop(&mut self) {
        let mut pending = vec![mem::take(&mut self.children)];
        while let Some(children) = pending.pop() {
            for (_, child) in children.into_values() {
                let last = match child {
                    Child::Own { node, .. } => Arc::into_inner(node),
                    Child::Fixed(node) => Memory::downcast(node).ok().and_then(Arc::into_inner),
                };
                if let Some(mut directory) = last.and_then(Memory::into_directory)
                    && !directory.is_empty()
                {
                    pending.push(mem::take(&mut directory.children));
                }
            }
        }
    }
}

impl Child {
    fn node(&self) -> Node {
        match self {
            Self::Own { node, .. } => node.clone(),
            Self::Fixed(node) => node.clone(),
        }
    }
}

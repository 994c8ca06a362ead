//! Files that can no longer change: one input, one output or one program.

use std::{collections::BTreeMap, sync::Arc};

use cloister_attest::Salt;
use cloister_fs::{Charge, Node, Quota};
use cloister_policy::{Digest, GuestPath};
use cloister_wire::{Entry, Opening};

/// What an entry counts for against a quota, beside its path and its inode.
const ENTRY_COST: u64 = 256;

/// Holds every directory from its root down to each file.
pub(crate) struct Bundle {
    pub(crate) root: GuestPath,
    pub(crate) opening: Arc<Opening>,
    pub(crate) commitment: Digest,
    /// For each entry of the opening, its inode if it is a file.
    nodes: Vec<Option<Node>>,
    _charge: Charge,
}

pub(crate) struct Builder {
    root: GuestPath,
    entries: Vec<(Entry, Option<Node>)>,
    charge: Charge,
}

/// Parts of several bundles, laid over each other. A file has its size and inode.
#[derive(Default)]
pub(crate) struct Overlay(pub(crate) BTreeMap<GuestPath, Option<(u64, Node)>>);

impl Bundle {
    pub(crate) fn builder(root: &GuestPath, quota: &Arc<Quota>) -> cloister_fs::Result<Builder> {
        Ok(Builder { root: root.clone(), entries: Vec::new(), charge: quota.charge(0)? })
    }

    /// The bytes of a bundle that is one file.
    pub(crate) fn contents(&self) -> cloister_fs::Result<Vec<u8>> {
        let [Some(node)] = self.nodes.as_slice() else {
            return Err(cloister_fs::Error::IsDirectory);
        };
        cloister_fs::read_all(node)
    }

    fn under<'a>(
        &'a self,
        path: &'a GuestPath,
    ) -> impl Iterator<Item = (&'a Entry, &'a Option<Node>)> {
        let entries = &self.opening.entries;
        let first = entries.partition_point(|entry| entry.path < *path);
        entries[first..]
            .iter()
            .zip(&self.nodes[first..])
            .take_while(|(entry, _)| path.covers(&entry.path))
    }
}

impl Builder {
    pub(crate) fn add(&mut self, entry: Entry, node: Option<Node>) -> cloister_fs::Result<()> {
        self.charge.add(ENTRY_COST + entry.path.as_str().len() as u64)?;
        self.entries.push((entry, node));
        Ok(())
    }

    /// Counts `bytes` that lie in a store, where no tree counts them.
    pub(crate) fn charge(&mut self, bytes: u64) -> cloister_fs::Result<()> {
        self.charge.add(bytes)
    }

    /// Adds what a store has kept, which a successor with a lower limit cannot refuse.
    pub(crate) fn restore(&mut self, entry: Entry, node: Option<Node>) {
        self.charge.force(ENTRY_COST + entry.path.as_str().len() as u64 + entry.size);
        self.entries.push((entry, node));
    }

    pub(crate) fn finish(self) -> Bundle {
        self.finish_with(Salt::random())
    }

    pub(crate) fn finish_with(mut self, salt: Salt) -> Bundle {
        self.entries.sort_by(|(one, _), (other, _)| one.path.cmp(&other.path));
        let (entries, nodes) = self.entries.into_iter().unzip();
        let opening = Opening { salt, entries };
        Bundle {
            root: self.root,
            commitment: opening.commitment(),
            opening: Arc::new(opening),
            nodes,
            _charge: self.charge,
        }
    }
}

impl Overlay {
    /// Adds what `path` covers of `bundle`, in place of anything that has the same name.
    pub(crate) fn add(&mut self, bundle: &Bundle, path: &GuestPath) {
        let mut entries = bundle.under(path).peekable();
        if entries.peek().is_some() {
            for ancestor in bundle.root.ancestors().filter(|ancestor| path.covers(ancestor)) {
                self.insert(ancestor, None);
            }
        }
        for (entry, node) in entries {
            self.insert(entry.path.clone(), node.clone().map(|node| (entry.size, node)));
        }
    }

    pub(crate) fn insert(&mut self, path: GuestPath, file: Option<(u64, Node)>) {
        let namesake = match path.is_directory() {
            true => path.to_file(),
            false => Some(path.to_directory()),
        };
        if let Some(namesake) = namesake.filter(|namesake| self.0.contains_key(namesake)) {
            let hidden: Vec<_> = namesake.select(&self.0).map(|(path, _)| path.clone()).collect();
            hidden.iter().for_each(|path| drop(self.0.remove(path)));
        }
        self.0.insert(path, file);
    }
}

//! Collects files that a program may still be changing: those in a store, and those of a service.

use cloister_fs::{Dir, Error, Kind, Node, Result};
use cloister_policy::{GuestPath, Policy};

use crate::{
    bundle::Overlay,
    kept::{absent_as_none, descend},
};

impl Overlay {
    /// Adds what is at `wanted` of `entry`, apart from inputs. `root` is the directory at `base`.
    pub(crate) fn gather(
        &mut self,
        policy: &Policy,
        (root, base): (&Node, &GuestPath),
        entry: &GuestPath,
        wanted: &GuestPath,
    ) -> Result<()> {
        let Some(top) =
            absent_as_none(descend(root, entry.relative_to(base).unwrap_or_default(), false))?
        else {
            return Ok(());
        };
        // A link is followed only as far as the entry goes, since others may have other readers.
        let follow =
            |path: &GuestPath| match path.relative_to(entry).filter(|rest| !rest.is_empty()) {
                Some(rest) => absent_as_none(Dir::new(top.clone())?.find(rest, true)),
                None => Ok(Some(top.clone())),
            };
        let start = if entry.covers(wanted) { wanted } else { entry };
        let Some(node) = follow(start)? else {
            return Ok(());
        };
        let around = wanted.to_directory();
        start
            .ancestors()
            .filter(|it| around.covers(it))
            .for_each(|ancestor| self.insert(ancestor, None));

        let mut pending = vec![(
            if node.kind() == Kind::Directory { start.to_directory() } else { start.clone() },
            node,
        )];
        while let Some((path, node)) = pending.pop() {
            match node.kind() {
                _ if path.covering(policy.inputs()).is_some() => {}
                Kind::Directory => {
                    pending.extend(
                        children(&path, node)?
                            .into_iter()
                            .filter_map(|(path, node)| Some((path?, node))),
                    );
                    self.insert(path, None);
                }
                Kind::File => self.insert(path, Some((node.stat()?.size, node))),
                _ => pending.extend(
                    follow(&path)?.filter(|it| it.kind() == Kind::File).map(|file| (path, file)),
                ),
            }
        }
        Ok(())
    }
}

/// Each has its path, unless that would be too long.
pub(crate) fn children(path: &GuestPath, node: Node) -> Result<Vec<(Option<GuestPath>, Node)>> {
    let dir = Dir::new(node)?;
    let child = |name: String| {
        let node = dir.node().lookup(&name)?;
        let slash = if node.kind() == Kind::Directory { "/" } else { "" };
        Ok((path.join(&(name + slash)).ok(), node))
    };
    // A service can remove a file between the listing and the lookup.
    dir.names()?
        .into_iter()
        .map(child)
        .filter(|child| !matches!(child, Err(Error::NotFound)))
        .collect()
}

//! A store's files, as programs and principals reach them.

use std::sync::Arc;

use cloister_fs::{Clock, Error, New, Node, Result, View};
use cloister_policy::Program;
use cloister_store::Grants;

use super::{Kept, records::absent_as_none};
use crate::sandbox::device_of;

impl Kept {
    /// Puts into `view` what `program` may use of the store. What it may write is made if need be.
    pub(crate) fn mount(
        &self,
        view: &mut View,
        program: &Program,
        clock: &Arc<Clock>,
    ) -> Result<()> {
        let paths = program
            .read_paths()
            .map(|path| (path, false))
            .chain(program.write_paths().map(|path| (path, true)));
        let mut paths: Vec<_> = paths.filter(|(path, _)| self.path.covers(path)).collect();
        let (mut grants, everything) =
            (Grants::default(), self.store.files(Grants::all(), 0, clock.clone()));
        for (path, writable) in &paths {
            grants.add(self.relative(path), *writable);
            if *writable {
                descend(&everything, self.relative(path), true)?;
            }
        }

        let root = self.store.files(grants, device_of(self.path.as_str()), clock.clone());
        paths.sort();
        paths.dedup_by(|(later, _), (earlier, _)| earlier.covers(later));
        for (path, _) in paths {
            match absent_as_none(descend(&root, self.relative(path), false))? {
                Some(node) => view.mount(path.as_str(), node)?,
                None if path.is_directory() => view.add_read_only_directory(path.as_str())?,
                None => {}
            }
        }
        Ok(())
    }
}

/// Follows no link, since a program with a wider grant may have left one in the way.
pub(crate) fn descend(root: &Node, path: &str, create: bool) -> Result<Node> {
    path.split_inclusive('/').try_fold(root.clone(), |parent, part| {
        let (name, new) =
            part.strip_suffix('/').map_or((part, New::File), |name| (name, New::Directory));
        let node = match parent.lookup(name) {
            Err(Error::NotFound) if create => {
                parent.create(name, new).or_else(|error| parent.lookup(name).or(Err(error)))
            }
            found => found,
        }?;
        (node.kind() == new.kind()).then_some(node).ok_or(Error::Exists)
    })
}

//! The directory of a store that no grant can reach.

use std::sync::Arc;

use cloister_attest::Salt;
use cloister_fs::{Dir, Error, Kind, Mode, Node, OpenOptions, Result};
use cloister_policy::Hex;
use cloister_store::Store;
use serde::{Serialize, de::DeserializeOwned};

/// Where things are made before they are moved into place. It is emptied at each start.
pub(super) const STAGING: &str = "staging";

pub(super) struct Records(pub(super) Dir);

impl Records {
    pub(super) fn of(store: &Arc<Store>) -> Result<Self> {
        let root = Dir::new(store.records())?;
        for shelf in [STAGING, "inputs", "programs", "runs"] {
            match root.create_dir(shelf) {
                Ok(()) | Err(Error::Exists) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Self(root))
    }

    /// A path that nothing has.
    pub(super) fn staging_path() -> String {
        format!("{STAGING}/{}", Hex::from(&Salt::random().0[..16]))
    }

    /// The paths of all that is on `shelf`.
    pub(super) fn list(&self, shelf: &str) -> Result<Vec<String>> {
        let names = Dir::new(self.0.find(shelf, false)?)?.names()?;
        Ok(names.into_iter().map(|name| format!("{shelf}/{name}")).collect())
    }

    pub(super) fn find(&self, path: &str) -> Result<Option<Node>> {
        absent_as_none(self.0.find(path, false))
    }

    pub(super) fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.find(path)?.as_ref().map(cloister_fs::read_all).transpose()
    }

    pub(super) fn read_json<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        self.read(path)?
            .map(|json| serde_json::from_slice(&json).map_err(|_| Error::Store))
            .transpose()
    }

    /// Replaces the file in one step.
    pub(super) fn write(&self, path: &str, content: &[u8]) -> Result<()> {
        let (staged, new) = (
            Self::staging_path(),
            OpenOptions { mode: Mode::WRITE, create: true, ..OpenOptions::default() },
        );
        let written = self.0.open_file(&staged, new).and_then(|mut file| file.write(content));
        written
            .and_then(|()| self.0.rename(&staged, &self.0, path))
            .inspect_err(|_| _ = self.remove(&staged))
    }

    pub(super) fn write_json(&self, path: &str, value: &impl Serialize) -> Result<()> {
        self.write(path, &serde_json::to_vec(value).expect("records have no maps"))
    }

    /// Removes what is at `path`, however deep it goes.
    pub(super) fn remove(&self, path: &str) -> Result<()> {
        let (shelf, name) = path.rsplit_once('/').ok_or(Error::Invalid)?;
        let mut pending = vec![(self.0.find(shelf, false)?, name.to_owned())];
        while let Some((parent, name)) = pending.pop() {
            let Some(node) = absent_as_none(parent.lookup(&name))? else { continue };
            let inside = if node.kind() == Kind::Directory {
                Dir::new(node.clone())?.names()?
            } else {
                Vec::new()
            };
            if inside.is_empty() {
                parent.remove(&name)?;
            } else {
                pending.push((parent, name));
                pending.extend(inside.into_iter().map(|name| (node.clone(), name)));
            }
        }
        Ok(())
    }
}

pub(crate) fn absent_as_none(found: Result<Node>) -> Result<Option<Node>> {
    match found {
        Ok(node) => Ok(Some(node)),
        Err(Error::Store) => Err(Error::Store),
        Err(_) => Ok(None),
    }
}

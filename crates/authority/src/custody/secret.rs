//! The secret that every store's key is derived from, so that one backup covers later stores too.

use std::{fs, path::PathBuf};

use cloister_attest::Salt;
use cloister_policy::Digest;
use cloister_wire::{Head, StoreKey};
use serde::{Deserialize, Serialize};

use crate::{Error, State, files};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Secret {
    version: u32,
    pub(crate) key: StoreKey,
    /// The head of a store that has no record. After a restore it is one that no disk can have,
    /// since the store may be an old one that the host has deleted.
    pub(super) unknown: Head,
}

impl Secret {
    const VERSION: u32 = 1;

    /// Reads it, or makes it if the authority has never had one.
    pub(crate) fn of(state: &State) -> Result<Self, Error> {
        let path = Self::path(state);
        let has_stores =
            fs::read_dir(state.0.join("stores/heads")).is_ok_and(|mut it| it.next().is_some());
        if !path.try_exists().map_err(Error::at(&path))? && !has_stores {
            Self { version: Self::VERSION, key: StoreKey::random(), unknown: Head::EMPTY }
                .save(state)?;
        }
        let secret = serde_json::from_str::<Self>(&files::read(&path)?).ok();
        secret.filter(|secret| secret.version == Self::VERSION).ok_or(Error::Damaged(path))
    }

    pub(crate) fn restore(state: &State, key: StoreKey) -> Result<(), Error> {
        let unknown = Head { sequence: 0, digest: Digest(Salt::random().0) };
        Self { version: Self::VERSION, key, unknown }.save(state)
    }

    fn save(&self, state: &State) -> Result<(), Error> {
        files::make_directory(&state.0.join("stores"))?;
        files::write(
            &Self::path(state),
            serde_json::to_string(self).expect("it has no maps") + "\n",
            false,
        )
    }

    fn path(state: &State) -> PathBuf {
        state.0.join("stores/secret")
    }
}

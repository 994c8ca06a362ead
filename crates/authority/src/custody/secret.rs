//! The secret that every store's key is derived from, so that one backup covers later stores too.

use std::path::PathBuf;

use cloister_attest::Salt;
use cloister_policy::Digest;
use cloister_wire::{Head, StoreKey};
use serde::{Deserialize, Serialize};

use super::{HEADS, SUCCESSORS};
use crate::{Error, State, files};

const MARKER: &str = "has-stores";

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

    /// Reads it, or makes it if the authority has never had one. To carry on after losing it, or the
    /// heads, would be to take every store for a new one.
    pub(crate) fn of(state: &State) -> Result<Self, Error> {
        let (path, marker) = (Self::path(state), state.0.join(MARKER));
        if !marker.exists() && !path.exists() {
            Self { version: Self::VERSION, key: StoreKey::random(), unknown: Head::EMPTY }
                .save(state)?;
        }
        if let Some(lost) = ["secret", HEADS, SUCCESSORS]
            .map(|name| path.with_file_name(name))
            .into_iter()
            .find(|it| !it.exists())
        {
            return Err(Error::Lost(lost));
        }
        if !marker.exists() {
            files::write(
                &marker,
                "This authority has a secret for stores, and does not start without it.\n",
                true,
            )?;
        }
        let secret = serde_json::from_str::<Self>(&files::read(&path)?).ok();
        secret.filter(|secret| secret.version == Self::VERSION).ok_or(Error::Damaged(path))
    }

    pub(crate) fn restore(state: &State, key: StoreKey) -> Result<(), Error> {
        let unknown = Head { sequence: 0, digest: Digest(Salt::random().0) };
        Self { version: Self::VERSION, key, unknown }.save(state)
    }

    fn save(&self, state: &State) -> Result<(), Error> {
        ["", HEADS, SUCCESSORS]
            .iter()
            .try_for_each(|name| files::make_directory(&state.0.join("stores").join(name)))?;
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

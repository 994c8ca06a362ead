//! All that it takes to bring an authority back after the loss of its disk.
//!
//! It holds no heads. They would be out of date, and trusting them would allow a rollback.

use std::fs;

use cloister_policy::Digest;
use cloister_wire::StoreKey;
use serde::{Deserialize, Serialize};

use crate::{
    Error, State,
    custody::Secret,
    files,
    keys::{ROOT_KEY, WORKING},
};

/// An authority's keys. Whoever has it can read every store, and pose as the authority.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Backup {
    version: Version,
    root_certificate: String,
    /// Absent where the root key is kept elsewhere.
    root_key: Option<String>,
    working_key: String,
    store_secret: StoreKey,
}

#[derive(Serialize, Deserialize)]
enum Version {
    #[serde(rename = "cloister authority backup 1")]
    First,
}

impl State {
    /// Reads the keys. It is safe while the authority runs.
    pub fn backup(&self) -> Result<Backup, Error> {
        let working_key = self.working_text()?;
        self.working_key(&working_key)?;
        Ok(Backup {
            version: Version::First,
            root_certificate: files::read(&self.root_certificate())?,
            root_key: self
                .has_root_key()
                .then(|| files::read(&self.0.join(ROOT_KEY)))
                .transpose()?,
            working_key,
            store_secret: Secret::of(self)?.key,
        })
    }

    /// Fills a directory that is empty or absent, and returns the root's id.
    pub fn restore(&self, backup: Backup) -> Result<Digest, Error> {
        if fs::read_dir(&self.0).is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(Error::NotEmpty(self.0.clone()));
        }
        // The secret comes first: with the other keys and without it, the authority would make a new one.
        files::make_directory(&self.0).and_then(|()| Secret::restore(self, backup.store_secret))?;
        self.write_root_certificate(&backup.root_certificate)?;
        backup.root_key.map(|key| files::write(&self.0.join(ROOT_KEY), key, false)).transpose()?;
        files::write(&self.0.join(WORKING), &backup.working_key, false)?;
        Ok(self.working_key(&backup.working_key)?.root)
    }
}

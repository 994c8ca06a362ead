//! Which policy has taken over from which. Each succession is one file, named after the old policy.

use std::{collections::HashMap, fs, path::PathBuf};

use cloister_policy::{Digest, Hex};

use crate::{Error, files};

pub(super) struct Lineage {
    directory: PathBuf,
    successors: HashMap<Digest, Digest>,
    predecessors: HashMap<Digest, Digest>,
}

impl Lineage {
    pub(super) fn load(directory: PathBuf) -> Result<Self, Error> {
        let mut lineage =
            Self { directory, successors: HashMap::new(), predecessors: HashMap::new() };
        for entry in fs::read_dir(&lineage.directory).map_err(Error::at(&lineage.directory))? {
            let entry = entry.map_err(Error::at(&lineage.directory))?;
            // Anything else is a write that a crash cut short.
            if let Ok(old) = format!("sha256:{}", entry.file_name().display()).parse() {
                let new = files::read(&entry.path())?
                    .trim()
                    .parse()
                    .map_err(|_| Error::Damaged(entry.path()))?;
                lineage.link(old, new);
            }
        }
        Ok(lineage)
    }

    pub(super) fn successor(&self, policy: Digest) -> Option<Digest> {
        self.successors.get(&policy).copied()
    }

    /// The policy and those before it, the latest first.
    pub(super) fn ancestry(&self, policy: Digest) -> Vec<Digest> {
        let all =
            std::iter::successors(Some(policy), |policy| self.predecessors.get(policy).copied());
        all.take(self.predecessors.len() + 1).collect()
    }

    pub(super) fn record(&mut self, old: Digest, new: Digest) -> Result<(), Error> {
        files::write(
            &self.directory.join(Hex::from(old.as_ref()).to_string()),
            format!("{new}\n"),
            true,
        )?;
        self.link(old, new);
        Ok(())
    }

    fn link(&mut self, old: Digest, new: Digest) {
        self.successors.insert(old, new);
        self.predecessors.insert(new, old);
    }
}

//! Which policy has taken over from which. Each succession is one file, named after the old policy,
//! with a line for the new one and one for each store that did not pass.

use std::{collections::HashMap, fs, path::Path};

use cloister_policy::{Digest, GuestPath, Hex};

use crate::{Error, files};

#[derive(Default)]
pub(super) struct Lineage {
    successors: HashMap<Digest, Digest>,
    predecessors: HashMap<Digest, Succession>,
}

pub(super) struct Succession {
    pub(super) old: Digest,
    pub(super) new: Digest,
    pub(super) left_behind: Vec<GuestPath>,
}

impl Lineage {
    pub(super) fn load(directory: &Path) -> Result<Self, Error> {
        let mut lineage = Self::default();
        for entry in fs::read_dir(directory).map_err(Error::at(directory))? {
            let entry = entry.map_err(Error::at(directory))?;
            // Anything else is a write that a crash cut short.
            if let Ok(old) = format!("sha256:{}", entry.file_name().display()).parse() {
                lineage.add(
                    Succession::parse(old, &files::read(&entry.path())?)
                        .ok_or(Error::Damaged(entry.path()))?,
                );
            }
        }
        Ok(lineage)
    }

    pub(super) fn successor(&self, policy: Digest) -> Option<Digest> {
        self.successors.get(&policy).copied()
    }

    pub(super) fn has_predecessor(&self, policy: Digest) -> bool {
        self.predecessors.contains_key(&policy)
    }

    /// The policy and those before it, the latest first. For a `store`, only as far as it has passed.
    pub(super) fn ancestry(&self, policy: Digest, store: Option<&GuestPath>) -> Vec<Digest> {
        let passed =
            |link: &&Succession| store.is_none_or(|store| !link.left_behind.contains(store));
        let all = std::iter::successors(Some(policy), |policy| {
            Some(self.predecessors.get(policy).filter(passed)?.old)
        });
        all.take(self.predecessors.len() + 1).collect()
    }

    pub(super) fn add(&mut self, succession: Succession) {
        self.successors.insert(succession.old, succession.new);
        self.predecessors.insert(succession.new, succession);
    }
}

impl Succession {
    pub(super) fn save(&self, directory: &Path) -> Result<(), Error> {
        let stores: String =
            self.left_behind.iter().map(|store| format!("{}\n", store.as_str())).collect();
        files::write(
            &directory.join(Hex::from(self.old.as_ref()).to_string()),
            format!("{}\n{stores}", self.new),
            true,
        )
    }

    fn parse(old: Digest, text: &str) -> Option<Self> {
        let mut lines = text.lines();
        let new = lines.next()?.parse().ok()?;
        Some(Self {
            old,
            new,
            left_behind: lines.map(|line| line.parse().ok()).collect::<Option<_>>()?,
        })
    }
}

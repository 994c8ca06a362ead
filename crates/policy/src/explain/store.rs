//! Who can learn from what is kept in a store, whoever put it there.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;

use super::follow;
use crate::{GuestPath, KeySource, Name, Policy, Store};

#[derive(Debug, Serialize)]
pub(super) struct StoreFlow {
    pub(super) path: GuestPath,
    key: KeySource,
    keeps_programs: bool,
    /// Who may get some of it as it is.
    readers: BTreeSet<Name>,
    /// The programs that use it, or read what was made from it.
    programs: BTreeSet<Name>,
    /// Everyone who can learn from it, either way.
    pub(super) learners: BTreeSet<Name>,
}

impl StoreFlow {
    pub(super) fn of(policy: &Policy, path: &GuestPath, store: &Store) -> Self {
        let (programs, reaches) =
            follow(policy, policy.programs.keys().filter(|name| policy.touches(name, path)));
        let readers: BTreeSet<_> =
            path.select(&policy.files).flat_map(|(_, it)| it.readers.clone()).collect();
        let learners = reaches.values().flatten().chain(&readers).cloned().collect();
        Self {
            path: path.clone(),
            key: store.key,
            keeps_programs: store.programs,
            readers,
            programs,
            learners,
        }
    }
}

impl fmt::Display for StoreFlow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let holder = if self.key == KeySource::Authority { "authority" } else { "platform" };
        writeln!(f, "Store {}, kept on the host's disk under a key from the {holder}", self.path)?;
        if self.keeps_programs {
            writeln!(f, "  The programs are kept with it.")?;
        }
        if !self.readers.is_empty() {
            writeln!(f, "  {} may get some of it as it is.", Name::list(&self.readers))?;
        }
        match self.programs.is_empty() {
            true => writeln!(f, "  No program uses it.")?,
            false => writeln!(f, "  It goes into {}.", Name::list(&self.programs))?,
        }
        writeln!(f, "  So {} can learn from it.", Name::list(&self.learners))
    }
}

//! Who can learn from what is kept in a store, whoever put it there.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;

use super::Reach;
use crate::{GuestPath, KeySource, Name, Policy, Store};

#[derive(Debug, Serialize)]
pub(super) struct StoreFlow {
    pub(super) path: GuestPath,
    key: KeySource,
    keeps_programs: bool,
    /// Who may get some of it as it is.
    readers: BTreeSet<Name>,
    #[serde(flatten)]
    pub(super) reach: Reach,
}

impl StoreFlow {
    pub(super) fn of(policy: &Policy, path: &GuestPath, store: &Store) -> Self {
        let readers: BTreeSet<_> =
            path.select(&policy.files).flat_map(|(_, it)| it.readers.clone()).collect();
        let reach = Reach::of(
            policy,
            policy.programs.keys().filter(|name| policy.touches(name, path)),
            &readers,
        );
        Self { path: path.clone(), key: store.key, keeps_programs: store.programs, readers, reach }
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
        self.reach.fmt(f)
    }
}

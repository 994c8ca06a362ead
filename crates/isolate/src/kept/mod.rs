//! What outlives the instance: the policy's stores, and the isolate's own records in them.

mod authority;
mod files;
mod handover;
mod inputs;
mod opening;
mod programs;
mod records;
mod resuming;
mod runs;

use std::{collections::BTreeMap, sync::Arc};

use cloister_fs::{Clock, Dir};
use cloister_policy::{GuestPath, Policy};
use cloister_store::{Grants, Store};
use cloister_wire::{Refusal, StoreKey};
pub(crate) use files::descend;
pub(crate) use handover::hand_over;
pub(crate) use inputs::Staged;
pub(crate) use opening::open_stores;
use parking_lot::Mutex;
pub(crate) use records::absent_as_none;
pub(crate) use runs::RunRecord;

use self::records::Records;
use crate::instance::unavailable;

/// The stores of one instance. Every call on them may wait for the disk or the authority.
#[derive(Default)]
pub(crate) struct Stores {
    open: BTreeMap<GuestPath, Arc<Kept>>,
    /// Held from a check of the computation until the store has the result, so that the
    /// computation itself need not stay locked.
    pub(crate) turn: Mutex<()>,
}

/// One open store.
pub(crate) struct Kept {
    pub(crate) path: GuestPath,
    pub(crate) store: Arc<Store>,
    /// All the files that programs can see.
    pub(crate) files: Dir,
    records: Records,
    /// Its key, if that is the platform's and so has to be handed to a successor.
    platform_key: Option<StoreKey>,
}

impl Stores {
    /// The store that `path` lies in.
    pub(crate) fn of(&self, path: &GuestPath) -> Option<&Arc<Kept>> {
        path.covering(&self.open).map(|(_, kept)| kept)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Kept>> {
        self.open.values()
    }

    /// Fails if one of them has stopped for good.
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        self.all().try_for_each(|kept| {
            kept.store.failure().map_or(Ok(()), |cause| Err(kept.refusal(cause)))
        })
    }

    /// The one that keeps the programs.
    pub(crate) fn of_programs(&self, policy: &Policy) -> Option<&Arc<Kept>> {
        self.all().find(|kept| policy.stores[&kept.path].programs)
    }
}

impl Kept {
    fn new(
        path: GuestPath,
        store: Arc<Store>,
        platform_key: Option<StoreKey>,
    ) -> cloister_fs::Result<Self> {
        let files = Dir::new(store.files(Grants::all(), 0, Arc::new(Clock::denied())))?;
        Ok(Self { records: Records::of(&store)?, path, store, files, platform_key })
    }

    pub(crate) fn sync(&self) -> Result<(), Refusal> {
        self.store.sync().map_err(|error| self.refusal(error))
    }

    /// Makes sure that no other isolate has taken the store, so that what is read from it is current.
    pub(crate) fn confirm(&self) -> Result<(), Refusal> {
        self.store.confirm().map_err(|error| self.refusal(error))
    }

    pub(crate) fn refusal(&self, error: impl Into<cloister_store::Error>) -> Refusal {
        let cause = self.store.failure().unwrap_or(error.into());
        unavailable(format_args!("the store {} fails: {cause}", self.path))
    }

    /// `path` without the store's own.
    fn relative<'p>(&self, path: &'p GuestPath) -> &'p str {
        path.relative_to(&self.path).unwrap_or_default()
    }
}

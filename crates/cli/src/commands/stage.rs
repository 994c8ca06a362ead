//! Every party of a computation, played by this one process, for `demo` and `rehearse`.

use std::collections::BTreeMap;

use cloister_channel::Identity;
use cloister_client::{Client, Error, Ledger};
use cloister_host::Hosting;
use cloister_policy::{Document, KeySource, Name, Policy, Principal, Trust};
use tempfile::TempDir;

use super::serve;
use crate::failure::Failure;

pub(super) struct Stage {
    pub(super) policy: Policy,
    pub(super) isolate: Hosting,
    pub(super) ledger: Ledger,
    pub(super) directory: TempDir,
    identities: BTreeMap<Name, Identity>,
}

impl Stage {
    /// Serves `document` on `insecure_dev`, with a throwaway key for each principal.
    pub(super) fn set(mut document: Document) -> Result<Self, Failure> {
        let identities: BTreeMap<_, _> =
            document.principals.keys().map(|name| (name.clone(), Identity::ephemeral())).collect();
        document.principals = identities
            .iter()
            .map(|(name, it)| (name.clone(), Principal::with_key(it.id())))
            .collect();
        document.trust = Trust::insecure_dev();
        document.authority = None;
        document.isolates.clear();
        for store in document.stores.values_mut() {
            (store.key, store.insecure_rollback, store.programs) =
                (KeySource::Platform, true, false);
        }
        let policy = Policy::new(document).map_err(Failure::other)?;
        let directory = tempfile::tempdir()?;
        let ledger = Ledger::at(directory.path().join("ledger"));
        Ok(Self {
            isolate: serve::start_private(&policy, Some(directory.path().join("state")))?,
            policy,
            ledger,
            directory,
            identities,
        })
    }

    /// A name that the policy does not have gets a key that it does not have either.
    pub(super) fn client(&self, name: &str) -> Result<Client, Error> {
        let identity = self.identities.get(name).cloned().unwrap_or_else(Identity::ephemeral);
        Client::connect(&self.isolate.address.to_string(), self.policy.clone(), &identity)
    }
}

//! Gets the keys, and opens the stores.

use std::sync::Arc;

use cloister_channel::{
    Approvals,
    custody::{Reply, Request},
};
use cloister_policy::{GuestPath, KeySource};
use cloister_store::{Disk, Error, KeyHolder, Lease, Options, Store};
use cloister_wire::{
    Head, StoreKey,
    boot::{Opened, Remedy, Unopened},
};
use tokio::runtime::Handle;

use super::{
    Kept, Stores,
    authority::{Holder, Line},
    handover::take_over,
    resuming::resume,
};
use crate::{Host, envoy::Envoy};

type Result<T> = std::result::Result<T, Unopened>;

struct Opener<'a, H> {
    envoy: &'a Arc<Envoy<H>>,
    approvals: &'a Approvals,
    runtime: Handle,
}

/// A store that the disk has at the `head` that the authority wants.
struct Located<H: Host> {
    line: Line<H>,
    store: GuestPath,
    disk: Arc<dyn Disk>,
    lease: Lease,
    head: Head,
}

/// Blocks, so it must be called off the threads that serve connections.
pub(crate) fn open_stores<H: Host>(
    envoy: &Arc<Envoy<H>>,
    approvals: &Approvals,
    has_predecessor: bool,
) -> Result<Opened> {
    let opener = Opener { envoy, approvals, runtime: Handle::current() };
    // The authority's succession cannot be undone, and would keep the old policy from starting. So
    // it comes after the step that needs the old isolate.
    let mut open = opener.sealed_to_the_platform(has_predecessor)?;
    open.extend(opener.held_by_the_authority()?);
    let stores = Stores {
        open: open.into_iter().map(|kept| (kept.path.clone(), Arc::new(kept))).collect(),
        ..Stores::default()
    };

    let roots = stores.all().map(|kept| (kept.path.clone(), kept.store.head())).collect();
    let (programs, compiled) = resume(&envoy.instance, &stores)?;
    envoy.instance.set_stores(stores);
    Ok(Opened { roots, programs, compiled })
}

impl<H: Host> Opener<'_, H> {
    fn sealed_to_the_platform(&self, has_predecessor: bool) -> Result<Vec<Kept>> {
        let policy = &self.envoy.instance.policy;
        let old = self
            .approvals
            .predecessor(policy)
            .map_err(|error| Unopened::new(error, Remedy::Approvals))?;
        let legacies = match (&old, has_predecessor) {
            (_, false) => Vec::new(),
            (None, true) => {
                return Err(Unopened::new(
                    "no approval names this policy as a successor",
                    Remedy::Approvals,
                ));
            }
            (Some(old), true) => {
                match self.runtime.block_on(take_over(self.envoy, old, self.approvals)) {
                    Ok(legacies) => legacies,
                    Err(_) if self.has_taken_over() => Vec::new(),
                    Err(error) => {
                        return Err(Unopened::new(
                            format_args!("the predecessor hands nothing over: {error}"),
                            Remedy::Predecessor,
                        ));
                    }
                }
            }
        };
        let open = |path: &GuestPath| {
            let (disk, legacy) =
                (self.disk(path)?, legacies.iter().find(|legacy| legacy.store == *path));
            let is_inherited =
                old.as_ref().is_some_and(|old| old.policy().stores.contains_key(path));
            if is_inherited
                && legacy.is_none()
                && !Store::exists(&*disk).map_err(|error| unopened(path, error))?
            {
                return Err(Unopened::new(
                    format_args!("the store {path} of the old policy is not here"),
                    Remedy::Predecessor,
                ));
            }
            let key = self.platform_key(path);
            // A store that is already under the new key has moved on from the predecessor's head.
            let head =
                legacy.filter(|_| !Store::opens_with(&*disk, &key)).map(|legacy| legacy.head);
            let lease = Lease {
                key: key.clone(),
                earlier: legacy.iter().map(|legacy| legacy.key.clone()).collect(),
                head,
            };
            self.open(path, disk, &lease, Box::new(|_| Ok(())), Some(key)).map_err(|error| {
                match error {
                    Error::WrongKey | Error::Mismatch { .. } if is_inherited => {
                        Unopened { remedy: Remedy::Predecessor, ..unopened(path, error) }
                    }
                    _ => unopened(path, error),
                }
            })
        };
        self.envoy.instance.stores_keyed_by(KeySource::Platform).map(open).collect()
    }

    fn held_by_the_authority(&self) -> Result<Vec<Kept>> {
        let policy = &self.envoy.instance.policy;
        // The disks come first, so that a second start by mistake does not fence the first.
        let disks = self
            .envoy
            .instance
            .stores_keyed_by(KeySource::Authority)
            .map(|path| Ok((path, self.disk(path)?)));
        let disks = disks.collect::<Result<Vec<_>>>()?;
        if policy.authority.is_some() && self.approvals.name_a_successor() {
            self.ask(&mut Line::new(self.envoy), &Request::Succeed(self.approvals.clone()))?;
        }
        // No store is claimed or made until all have been found as they should be. A start that
        // fails then fences nobody, spends no approval, and leaves the policy unused.
        let found = disks
            .into_iter()
            .map(|(path, disk)| self.find(path, disk))
            .collect::<Result<Vec<_>>>()?;
        found.into_iter().map(|found| self.claim(found)).collect()
    }

    fn find(&self, store: &GuestPath, disk: Arc<dyn Disk>) -> Result<Located<H>> {
        let (mut line, request) = (
            Line::new(self.envoy),
            Request::Open { store: store.clone(), approvals: self.approvals.clone() },
        );
        let Reply::Opened { key, earlier, head, known } = self.ask(&mut line, &request)? else {
            return Err(nonsense());
        };
        let lease = Lease { key, earlier, head: Some(head) };
        match Store::inspect(disk.clone(), &lease, Options::default()) {
            Ok(_) => Ok(Located { line, store: store.clone(), disk, lease, head }),
            Err(Error::Mismatch { found, .. }) if head != known => {
                let reason = format_args!(
                    "the store {store} is not at the root that was approved\n  found     {found}\n  approved  {head}"
                );
                Err(Unopened::new(reason, Remedy::Disk))
            }
            Err(error) => Err(unopened(store, error)),
        }
    }

    fn claim(&self, Located { mut line, store, disk, lease, head }: Located<H>) -> Result<Kept> {
        let request =
            Request::Claim { store: store.clone(), approvals: self.approvals.clone(), head };
        let Reply::Claimed(epoch) = self.ask(&mut line, &request)? else {
            return Err(nonsense());
        };
        let holder =
            Box::new(Holder { line, store: store.clone(), epoch, runtime: self.runtime.clone() });
        self.open(&store, disk, &lease, holder, None).map_err(|error| unopened(&store, error))
    }

    fn has_taken_over(&self) -> bool {
        let mut stores = self.envoy.instance.stores_keyed_by(KeySource::Platform);
        stores.all(|path| {
            self.disk(path).is_ok_and(|disk| Store::opens_with(&*disk, &self.platform_key(path)))
        })
    }

    fn platform_key(&self, store: &GuestPath) -> StoreKey {
        let instance = &self.envoy.instance;
        StoreKey::of_store(
            &instance.sealing_secret,
            instance.policy.digest(),
            instance.name(),
            store,
        )
    }

    fn disk(&self, store: &GuestPath) -> Result<Arc<dyn Disk>> {
        self.envoy.host.disk(store).map_err(|error| unopened(store, error.into()))
    }

    fn ask(&self, line: &mut Line<H>, request: &Request) -> Result<Reply> {
        match self.runtime.block_on(line.ask(request)) {
            Ok(Reply::Refused(reason)) => Err(Unopened::new(
                format_args!("the authority refuses: {reason}"),
                Remedy::Approvals,
            )),
            Ok(reply) => Ok(reply),
            Err(reason) => Err(Unopened::new(
                format_args!("no key from the authority: {reason}"),
                Remedy::Authority,
            )),
        }
    }

    fn open(
        &self,
        path: &GuestPath,
        disk: Arc<dyn Disk>,
        lease: &Lease,
        holder: Box<dyn KeyHolder>,
        platform_key: Option<StoreKey>,
    ) -> std::result::Result<Kept, Error> {
        let options = Options {
            cache: self.envoy.instance.policy.stores[path].cache.0,
            ..Options::default()
        };
        let store = Store::open(disk, lease, holder, options)?;
        Kept::new(path.clone(), store.clone(), platform_key)
            .map_err(|error| store.failure().unwrap_or(error.into()))
    }
}

pub(super) fn unopened(store: &GuestPath, error: Error) -> Unopened {
    let remedy = match error {
        Error::Mismatch { expected, found } => {
            Remedy::Root { store: store.clone(), found, expected }
        }
        Error::WrongKey => Remedy::Approvals,
        Error::Busy => Remedy::Stop,
        Error::Outage(_) | Error::Fenced => Remedy::Authority,
        _ => Remedy::Disk,
    };
    Unopened::new(format_args!("the store {store} cannot be opened: {error}"), remedy)
}

fn nonsense() -> Unopened {
    Unopened::new("the authority's answer makes no sense", Remedy::Authority)
}

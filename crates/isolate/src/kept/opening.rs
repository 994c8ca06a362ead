//! Gets the keys, opens the stores, and takes up the computation where they show it to be.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use cloister_attest::Purpose;
use cloister_channel::{
    Approvals,
    custody::{Reply, Request},
};
use cloister_policy::{Digest, GuestPath, KeySource};
use cloister_store::{Disk, Error, KeyHolder, Lease, Options, Store};
use cloister_wire::{
    Entry, StoreKey,
    boot::{Opened, Remedy, Unopened},
};
use tokio::runtime::Handle;

use super::{
    Kept, Stores,
    authority::{Holder, Line},
    handover::take_over,
    programs::Found,
};
use crate::{Host, bundle::Bundle, upkeep::Upkeep};

type Result<T> = std::result::Result<T, Unopened>;

struct Opener<'a, H> {
    upkeep: &'a Arc<Upkeep<H>>,
    approvals: &'a Approvals,
    runtime: Handle,
}

/// Blocks, so it must be called off the threads that serve connections.
pub(crate) fn open_stores<H: Host>(
    upkeep: &Arc<Upkeep<H>>,
    approvals: &Approvals,
    has_predecessor: bool,
) -> Result<Opened> {
    let opener = Opener { upkeep, approvals, runtime: Handle::current() };
    // The authority's succession cannot be undone, and would keep the old policy from starting. So
    // it comes after the step that needs the old isolate.
    let mut open = opener.sealed_to_the_platform(has_predecessor)?;
    open.extend(opener.held_by_the_authority()?);
    let stores = Stores {
        open: open.into_iter().map(|kept| (kept.path.clone(), Arc::new(kept))).collect(),
        ..Stores::default()
    };

    let roots = stores.all().map(|kept| (kept.path.clone(), kept.store.head())).collect();
    let (programs, compiled) = opener.resume(&stores)?;
    upkeep.instance.set_stores(stores);
    Ok(Opened { roots, programs, compiled })
}

impl<H: Host> Opener<'_, H> {
    fn sealed_to_the_platform(&self, has_predecessor: bool) -> Result<Vec<Kept>> {
        let (instance, policy) = (&self.upkeep.instance, &self.upkeep.instance.policy);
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
                (self.runtime.block_on(take_over(self.upkeep, old, self.approvals))).map_err(
                    |error| {
                        Unopened::new(
                            format_args!("the predecessor hands nothing over: {error}"),
                            Remedy::Predecessor,
                        )
                    },
                )?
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
            let key = StoreKey::of_store(
                &instance.sealing_secret,
                policy.digest(),
                &instance.prover.subject().isolate,
                path,
            );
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
        policy.stores_keyed_by(KeySource::Platform).map(open).collect()
    }

    fn held_by_the_authority(&self) -> Result<Vec<Kept>> {
        let policy = &self.upkeep.instance.policy;
        // The disks come first, so that a second start by mistake does not fence the first.
        let disks =
            policy.stores_keyed_by(KeySource::Authority).map(|path| Ok((path, self.disk(path)?)));
        let disks = disks.collect::<Result<Vec<_>>>()?;
        if policy.authority.is_some() && self.approvals.name_a_successor() {
            self.ask(&mut Line::new(self.upkeep), &Request::Succeed(self.approvals.clone()))?;
        }
        let open = |(path, disk): (&GuestPath, _)| {
            let (mut line, store) = (Line::new(self.upkeep), path.clone());
            let request = Request::Open { store: store.clone(), approvals: self.approvals.clone() };
            let Reply::Opened { key, earlier, epoch, head } = self.ask(&mut line, &request)? else {
                return Err(Unopened::new(
                    "the authority's answer makes no sense",
                    Remedy::Authority,
                ));
            };
            let holder = Box::new(Holder { line, store, epoch, runtime: self.runtime.clone() });
            self.open(path, disk, &Lease { key, earlier, head: Some(head) }, holder, None)
                .map_err(|error| unopened(path, error))
        };
        disks.into_iter().map(open).collect()
    }

    /// Returns how many programs were kept, and how many of them had to be compiled again.
    fn resume(&self, stores: &Stores) -> Result<(usize, usize)> {
        let (instance, policy) = (&self.upkeep.instance, &self.upkeep.instance.policy);
        let mut runs = BTreeMap::new();
        for kept in stores.all() {
            kept.load_runs(policy, &mut runs)
                .and_then(|()| kept.prune_programs(policy))
                .map_err(kept.unreadable())?;
        }
        let round = instance.computation.lock().resume(runs);
        for kept in stores.all() {
            let inputs = kept.load_inputs(policy, round, |writer| instance.quotas[writer].clone());
            inputs
                .map_err(kept.unreadable())?
                .into_iter()
                .for_each(|input| instance.computation.lock().resume_input(input));
        }
        let counts =
            stores.of_programs(policy).map_or(Ok((0, 0)), |kept| self.resume_programs(kept))?;
        stores
            .all()
            .try_for_each(|kept| kept.store.sync().map_err(|error| unopened(&kept.path, error)))?;
        Ok(counts)
    }

    fn resume_programs(&self, kept: &Kept) -> Result<(usize, usize)> {
        let (instance, mut counts) = (&self.upkeep.instance, (0, 0));
        let failed = |error: &dyn Display| {
            Unopened::new(format_args!("a kept program cannot be loaded: {error}"), Remedy::Disk)
        };
        for (name, rules) in &instance.policy.programs {
            let compiler = instance.compiler(name).map_err(|error| failed(&error))?;
            let Some(Found { module, compiled }) =
                kept.load_program(instance, name, &compiler).map_err(kept.unreadable())?
            else {
                continue;
            };
            let wasm = cloister_fs::read_all(&module).map_err(kept.unreadable())?;
            if Digest::of(&wasm) != rules.digest {
                continue;
            }
            let program = match compiled {
                Some(program) => program,
                None => {
                    // Why it fails could quote the module, so that is left for its provider to hear.
                    let Ok(program) = compiler.compile(&wasm) else { continue };
                    let attestation = self
                        .runtime
                        .block_on(instance.prover.prove(&Purpose::Receipt))
                        .map_err(|error| failed(&error))?;
                    // Without room for the code, the next start compiles again.
                    let _ = kept.keep_code(instance, name, &compiler, &program, attestation);
                    counts.1 += 1;
                    program
                }
            };
            let path = GuestPath::of_program(name);
            let mut bundle = Bundle::builder(&path, &instance.quotas[&rules.provider])
                .map_err(kept.unreadable())?;
            bundle.restore(
                Entry { path, size: wasm.len() as u64, digest: rules.digest },
                Some(module),
            );
            instance.computation.lock().install(name, program, bundle.finish());
            counts.0 += 1;
        }
        Ok(counts)
    }

    fn disk(&self, store: &GuestPath) -> Result<Arc<dyn Disk>> {
        self.upkeep.host.disk(store).map_err(|error| unopened(store, error.into()))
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
            cache: self.upkeep.instance.policy.stores[path].cache.0,
            ..Options::default()
        };
        let store = Store::open(disk, lease, holder, options)?;
        Kept::new(path.clone(), store.clone(), platform_key)
            .map_err(|error| store.failure().unwrap_or(error.into()))
    }
}

impl Kept {
    fn unreadable(&self) -> impl Fn(cloister_fs::Error) -> Unopened {
        |error| unopened(&self.path, self.store.failure().unwrap_or(error.into()))
    }
}

fn unopened(store: &GuestPath, error: Error) -> Unopened {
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

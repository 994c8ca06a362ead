//! One life of an isolate: its keys, and the steps that take time.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, OnceLock},
};

use cloister_attest::{Attestation, Purpose, Subject};
use cloister_channel::Prover;
use cloister_fs::Quota;
use cloister_net::Outside;
use cloister_platform::Attester;
use cloister_policy::{Digest, GuestPath, KeySource, Listen, Name, Policy, Runs};
use cloister_wasm::{CompileError, Compiler, Options, Program};
use cloister_wire::{InstanceSigner, Refusal, Run, Stored};
use hyper::body::Incoming;
use parking_lot::Mutex;

use crate::{
    bundle::Bundle,
    clock::Clock,
    computation::{Computation, Destination, InputPermit},
    kept::{Staged, Stores},
    run::Job,
    services::Services,
    upload,
};

/// Gives the way out of one program.
pub(crate) type Ways = Box<dyn Fn(&Arc<Instance>, &Name) -> Arc<dyn Outside> + Send + Sync>;

pub(crate) struct Instance {
    pub(crate) policy: Arc<Policy>,
    pub(crate) prover: Prover,
    pub(crate) clock: Clock,
    pub(crate) computation: Mutex<Computation>,
    pub(crate) services: Services,
    pub(crate) outside: Ways,
    pub(crate) signer: InstanceSigner,
    pub(crate) quotas: BTreeMap<Name, Arc<Quota>>,
    /// Empty unless some store's key is the platform's.
    pub(crate) sealing_secret: Vec<u8>,
    /// The policy that it has handed its stores to.
    pub(crate) successor: OnceLock<Digest>,
    /// Set before any connection is served, if the policy has stores.
    stores: OnceLock<Stores>,
    /// One compilation already uses every core, and several would multiply its memory.
    compiling: Mutex<()>,
}

impl Instance {
    pub(crate) fn new(
        policy: Policy,
        name: String,
        mut attester: Box<dyn Attester>,
        clock: Clock,
        outside: Ways,
    ) -> io::Result<Self> {
        let policy = Arc::new(policy);
        let signer = InstanceSigner::generate();
        let subject = Subject {
            policy: policy.digest(),
            isolate: name.clone(),
            instance_key: signer.public_key(),
        };
        let quota = |name: &Name| (name.clone(), Quota::new(policy.limits.files.0));
        let sealing = policy
            .stores_in(&name, KeySource::Platform)
            .next()
            .map(|_| attester.sealing_secret(&policy.trust));
        Ok(Self {
            sealing_secret: sealing.transpose()?.unwrap_or_default(),
            successor: OnceLock::new(),
            stores: OnceLock::new(),
            prover: Prover::new(subject, attester)?,
            services: Services::new(&policy, &name),
            computation: Mutex::new(Computation::new(policy.clone(), name)),
            outside,
            quotas: policy.principals.keys().map(quota).collect(),
            compiling: Mutex::new(()),
            policy,
            clock,
            signer,
        })
    }

    /// Its name in the policy, which is empty where there is one isolate.
    pub(crate) fn name(&self) -> &str {
        &self.prover.subject().isolate
    }

    /// Its stores whose key `source` holds.
    pub(crate) fn stores_keyed_by(&self, source: KeySource) -> impl Iterator<Item = &GuestPath> {
        self.policy.stores_in(self.name(), source)
    }

    pub(crate) fn stores(&self) -> &Stores {
        self.stores.get_or_init(Stores::default)
    }

    pub(crate) fn set_stores(&self, stores: Stores) {
        self.stores.get_or_init(|| stores);
    }

    /// Nothing is visible until the whole body has arrived.
    pub(crate) async fn put(
        self: Arc<Self>,
        principal: &Name,
        path: &GuestPath,
        body: &mut Incoming,
    ) -> Result<Stored, Refusal> {
        let permit = self.computation.lock().permit_put(principal, path)?;
        let staged = self.stores().of(permit.root()).map(|kept| Staged::new(kept, permit.root()));
        let bundle =
            upload::receive(permit.root(), path, &self.quotas[principal], staged.as_ref(), body)
                .await?;
        let opening = bundle.opening.clone();
        let round = match (permit, staged) {
            (Destination::Input(permit), None) => self.change(|it| it.put(permit, bundle))?,
            (Destination::Input(permit), Some(staged)) => {
                off_thread(move || self.keep_input(permit, bundle, staged)).await??
            }
            (Destination::Program { name, .. }, _) => {
                let attestation = match self.stores().of_programs(&self.policy) {
                    Some(_) => {
                        Some(self.prover.prove(&Purpose::Receipt).await.map_err(unavailable)?)
                    }
                    None => None,
                };
                off_thread(move || self.install(&name, bundle, attestation)).await??
            }
        };
        Ok(Stored { round, opening })
    }

    /// The run goes on if the principal hangs up.
    pub(crate) async fn exec(
        self: Arc<Self>,
        principal: Name,
        program: Name,
    ) -> Result<Run, Refusal> {
        // Evidence comes first, so that a platform that gives none cannot use up the one run.
        let attestation = self.prover.prove(&Purpose::Receipt).await.map_err(unavailable)?;
        off_thread(move || {
            let finished = Arc::new(self.start(&principal, &program)?.run(&self, attestation));
            self.change(|it| it.finish(finished.clone()));
            Ok(finished.as_seen_by(&principal, &self.policy))
        })
        .await?
    }

    pub(crate) fn compiler(&self, name: &Name) -> Result<Compiler, CompileError> {
        let program = &self.policy.programs[name];
        let knows_code = |who: &Name| *who == program.provider || program.readers.contains(who);
        let mut told =
            self.policy.principals.keys().filter(|who| self.policy.may_see_outcome(who, name));
        Compiler::new(Options {
            strategy: program.engine,
            time_limit: self.policy.limits.time,
            interruptible: program.listen.is_some(),
            backtraces: told.all(knows_code),
            ..Options::default()
        })
    }

    /// Checks that `code` is the kind of program that the policy takes it for.
    pub(crate) fn check_kind(&self, name: &Name, code: Program) -> Result<Program, CompileError> {
        code.require(matches!(self.policy.programs[name].listen, Some(Listen::Http(_))))
            .map(|()| code)
    }

    /// Moves the computation on, and the services with it.
    fn change<T>(&self, step: impl FnOnce(&mut Computation) -> T) -> T {
        let mut computation = self.computation.lock();
        let result = step(&mut computation);
        self.services.follow(&computation);
        result
    }

    /// A run on what a store holds is counted there first, so that a restart cannot repeat it.
    fn start(&self, principal: &Name, program: &Name) -> Result<Job, Refusal> {
        let stores = self.stores();
        let job = {
            let _turn = stores.behind(&self.policy, program).next().map(|_| stores.turn.lock());
            self.computation.lock().start(principal, program)?
        };
        // An outage should not use up the one run.
        let mut to_confirm = stores
            .behind(&self.policy, program)
            .filter(|_| self.policy.programs[program].runs == Runs::Once);
        let counted = to_confirm.try_for_each(|kept| kept.confirm()).and_then(|()| {
            stores.count_run(&self.policy, program, job.record(&self.policy, false))
        });
        counted.inspect_err(|_| self.computation.lock().abandon(program)).map(|()| job)
    }

    fn keep_input(
        &self,
        permit: InputPermit,
        bundle: Bundle,
        mut staged: Staged,
    ) -> Result<u32, Refusal> {
        let (kept, input) = (staged.kept().clone(), bundle.root.clone());
        let (_turn, ()) = (self.stores().turn.lock(), kept.confirm()?);
        let round = self.computation.lock().check_put(&permit)?;
        let placed = staged
            .place(&self.policy, round, bundle.opening.clone())
            .map_err(|error| kept.refusal(error));
        // No program may run on an input whose writer is told that the put failed.
        placed.and_then(|()| kept.sync()).inspect_err(|_| self.change(|it| it.withdraw(&input)))?;
        self.change(|it| it.put(permit, bundle))
    }

    /// `attestation` is for the seal on its code, if a store keeps the programs.
    fn install(
        &self,
        name: &Name,
        bundle: Bundle,
        attestation: Option<Attestation>,
    ) -> Result<u32, Refusal> {
        let program = &self.policy.programs[name];
        let actual = bundle.opening.entries[0].digest;
        if actual != program.digest {
            return Err(Refusal::WrongDigest {
                path: GuestPath::of_program(name),
                expected: program.digest,
                actual,
            });
        }
        let _turn = self.compiling.lock();
        if !self.computation.lock().has_program(name) {
            let (wasm, invalid) =
                (bundle.contents().map_err(unavailable)?, |error: CompileError| {
                    Refusal::InvalidProgram { reason: error.to_string() }
                });
            let compiler = self.compiler(name).map_err(invalid)?;
            let compiled = compiler
                .compile(&wasm)
                .and_then(|code| self.check_kind(name, code))
                .map_err(invalid)?;
            if let Some((kept, attestation)) =
                self.stores().of_programs(&self.policy).zip(attestation)
            {
                let written = kept
                    .keep_module(&wasm, actual)
                    .and_then(|()| kept.keep_code(self, name, &compiler, &compiled, attestation));
                written.map_err(|error| kept.refusal(error)).and_then(|()| kept.sync())?;
            }
            self.change(|it| it.install(name, compiled, bundle));
        }
        Ok(self.computation.lock().round())
    }
}

/// Runs `work` away from the threads that serve connections, and to its end whatever happens.
pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Refusal> {
    // A join error would quote the panic's message.
    tokio::task::spawn_blocking(work).await.map_err(|_| unavailable("internal error"))
}

pub(crate) fn unavailable(reason: impl ToString) -> Refusal {
    Refusal::Unavailable { reason: reason.to_string() }
}

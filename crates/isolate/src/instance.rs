//! One life of an isolate: its keys, and the steps that take time.

use std::{collections::BTreeMap, io, sync::Arc};

use cloister_attest::{Purpose, Subject};
use cloister_channel::Prover;
use cloister_fs::Quota;
use cloister_platform::Attester;
use cloister_policy::{GuestPath, Name, Policy};
use cloister_wasm::{Compiler, Options};
use cloister_wire::{InstanceSigner, Refusal, Run, Stored};
use hyper::body::Incoming;
use parking_lot::Mutex;

use crate::{
    bundle::Bundle,
    clock::Clock,
    computation::{Computation, Destination},
    upload,
};

pub(crate) struct Instance {
    pub(crate) policy: Arc<Policy>,
    pub(crate) prover: Prover,
    pub(crate) clock: Clock,
    pub(crate) computation: Mutex<Computation>,
    signer: InstanceSigner,
    quotas: BTreeMap<Name, Arc<Quota>>,
    /// One compilation already uses every core, and several would multiply its memory.
    compiling: Mutex<()>,
}

impl Instance {
    pub(crate) fn new(
        policy: Policy,
        attester: Box<dyn Attester>,
        clock: Clock,
    ) -> io::Result<Self> {
        let policy = Arc::new(policy);
        let signer = InstanceSigner::generate();
        let subject = Subject {
            policy: policy.digest(),
            isolate: String::new(),
            instance_key: signer.public_key(),
        };
        let quota = |name: &Name| (name.clone(), Quota::new(policy.limits.files.0));
        Ok(Self {
            prover: Prover::new(subject, attester)?,
            computation: Mutex::new(Computation::new(policy.clone())),
            quotas: policy.principals.keys().map(quota).collect(),
            compiling: Mutex::new(()),
            policy,
            clock,
            signer,
        })
    }

    /// Nothing is visible until the whole body has arrived.
    pub(crate) async fn put(
        self: Arc<Self>,
        principal: &Name,
        path: &GuestPath,
        body: &mut Incoming,
    ) -> Result<Stored, Refusal> {
        let permit = self.computation.lock().permit_put(principal, path)?;
        let bundle = upload::receive(permit.root(), path, &self.quotas[principal], body).await?;
        let opening = bundle.opening.clone();
        let round = match permit {
            Destination::Input(permit) => self.computation.lock().put(permit, bundle)?,
            Destination::Program { name, .. } => {
                off_thread(move || self.install(&name, bundle)).await??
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
        let job = self.computation.lock().start(&principal, &program)?;
        off_thread(move || {
            let finished = Arc::new(job.run(
                &self.policy,
                self.clock.since_epoch(),
                &self.signer,
                attestation,
            ));
            self.computation.lock().finish(finished.clone());
            finished.as_seen_by(&principal, &self.policy)
        })
        .await
    }

    fn install(&self, name: &Name, bundle: Bundle) -> Result<u32, Refusal> {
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
            let knows_code = |who: &Name| *who == program.provider || program.readers.contains(who);
            let mut told =
                self.policy.principals.keys().filter(|who| self.policy.may_see_outcome(who, name));
            let options = Options {
                strategy: program.engine,
                time_limit: self.policy.limits.time,
                backtraces: told.all(knows_code),
                ..Options::default()
            };
            let wasm = bundle.contents().map_err(unavailable)?;
            let compiled = Compiler::new(options)
                .and_then(|compiler| compiler.compile(&wasm))
                .map_err(|error| Refusal::InvalidProgram { reason: error.to_string() })?;
            self.computation.lock().install(name, compiled, bundle);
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

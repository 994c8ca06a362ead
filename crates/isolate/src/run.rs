//! One run of a program, from its inputs to its receipt.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use cloister_attest::{Attestation, Salt, Timestamp};
use cloister_fs::{Clock, Dir, Error, Mode, OpenOptions, Quota, Tree, View};
use cloister_policy::{Bytes, ClockAccess, Digest, GuestPath, Name, Policy};
use cloister_wasm::{Guest, Program, Stream};
use cloister_wire::{
    Commitment, Ending, InstanceSigner, Opening, Outcome, OutcomeOpening, Receipt, Run, Salts,
    Statement,
};

use crate::{
    bundle::{Bundle, Overlay},
    kept::{RunRecord, Stores},
    publish,
};

/// A run that the policy has allowed.
pub(crate) struct Job {
    pub(crate) name: Name,
    pub(crate) code: Arc<Program>,
    pub(crate) round: u32,
    pub(crate) run: u64,
    pub(crate) sources: Vec<Source>,
    /// Refusing to start would tell the starter of the failure, so the run ends at once instead.
    pub(crate) failed_upstream: Option<Name>,
}

/// An input or an output.
#[derive(Clone)]
pub(crate) struct Source {
    /// The principal that put it, or the program that wrote it.
    pub(crate) from: Name,
    /// Those who wrote it or may read it.
    pub(crate) audience: BTreeSet<Name>,
    pub(crate) bundle: Arc<Bundle>,
}

/// A run that has ended.
pub(crate) struct Finished {
    pub(crate) receipt: Receipt,
    pub(crate) outcome: OutcomeOpening,
    /// One for each of the policy's outputs of the program, in its order.
    pub(crate) outputs: Vec<Source>,
    /// Not the inputs themselves, which their writers may replace.
    openings: Vec<(BTreeSet<Name>, Arc<Opening>)>,
}

impl Job {
    pub(crate) fn record(&self, policy: &Policy, succeeded: bool) -> RunRecord {
        RunRecord { policy: policy.digest(), round: self.round, run: self.run, succeeded }
    }

    /// Blocks until the program ends.
    pub(crate) fn run(
        self,
        policy: &Policy,
        stores: &Stores,
        now: Duration,
        signer: &InstanceSigner,
        attestation: Attestation,
    ) -> Finished {
        let rules = &policy.programs[&self.name];
        let clock = Arc::new(match rules.clock {
            ClockAccess::Precise => Clock::new(now, Duration::from_nanos(1)),
            ClockAccess::Coarse(step) => Clock::new(now, step.duration()),
            ClockAccess::Deny => Clock::denied(),
        });
        let tree = Tree::new(
            device_of(self.name.as_str()),
            Quota::new(policy.limits.files.0),
            clock.clone(),
        );
        let (root, mut outcome) = match self.execute(policy, stores, &tree, clock) {
            Ok((root, outcome)) => (Some(root), outcome),
            Err(ending) => (None, Outcome { ending, milliseconds: 0, memory: 0 }),
        };
        tree.freeze();
        // No result comes of a store that failed, or that may yet lose what the run wrote.
        if let Err(refusal) =
            stores.count_run(policy, &self.name, self.record(policy, outcome.ending.is_success()))
        {
            outcome.ending = Ending::Trap(refusal.to_string());
        }
        let outputs =
            publish::outputs(policy, &self.name, &tree, root.as_ref(), &mut outcome.ending);

        let outcome = OutcomeOpening { salt: Salt::random(), outcome };
        let statement = Statement {
            version: Statement::VERSION,
            policy: policy.digest(),
            program: self.name,
            program_digest: rules.digest,
            round: self.round,
            run: self.run,
            time: Timestamp::from_unix(now.as_secs()),
            inputs: self.sources.iter().map(Source::commitment).collect(),
            outputs: outputs.iter().map(Source::commitment).collect(),
            outcome: outcome.commitment(),
        };
        let openings = (self.sources.iter().chain(&outputs))
            .map(|source| (source.audience.clone(), source.bundle.opening.clone()))
            .collect();
        Finished { receipt: signer.receipt(statement, attestation), outcome, outputs, openings }
    }

    fn execute(
        &self,
        policy: &Policy,
        stores: &Stores,
        tree: &Arc<Tree>,
        clock: Arc<Clock>,
    ) -> Result<(Dir, Outcome), Ending> {
        if let Some(upstream) = &self.failed_upstream {
            return Err(Ending::UpstreamFailed(upstream.clone()));
        }
        let rules = &policy.programs[&self.name];
        let root = self
            .view(policy, stores, tree, &clock)
            .map_err(|error| ending("its files cannot be set up", error))?;
        let open = |path: &Option<GuestPath>, options, unset: fn() -> Stream| match path {
            None => Ok(unset()),
            Some(path) => (root.open_file(&path.as_str()[1..], options).map(Stream::File))
                .map_err(|error| ending(&format!("{path} cannot be opened"), error)),
        };
        let input = OpenOptions { mode: Mode::READ, ..OpenOptions::default() };
        let output = OpenOptions { mode: Mode::WRITE, create: true, append: true, ..input };
        let guest = Guest {
            args: [self.name.to_string()].into_iter().chain(rules.args.iter().cloned()).collect(),
            env: rules.env.clone().into_iter().collect(),
            streams: [
                open(&rules.stdin, input, Stream::empty)?,
                open(&rules.stdout, output, Stream::discard)?,
                open(&rules.stderr, output, Stream::discard)?,
            ],
            directories: vec![("/".into(), root.clone())],
            clock,
            random: rules.random,
            memory: policy.limits.memory,
        };
        let outcome =
            self.code.run(guest).map_err(|error| ending("it cannot be started", error.into()))?;
        Ok((root, outcome))
    }

    /// Holds what the policy lets the program read and write, and nothing else.
    fn view(
        &self,
        policy: &Policy,
        stores: &Stores,
        tree: &Arc<Tree>,
        clock: &Arc<Clock>,
    ) -> cloister_fs::Result<Dir> {
        let rules = &policy.programs[&self.name];
        let mut view = View::new(tree)?;
        stores.all().try_for_each(|kept| kept.mount(&mut view, rules, clock))?;
        let in_memory = |path: &&GuestPath| policy.store_of(path).is_none();
        let written: BTreeSet<_> = rules.write_paths().filter(in_memory).collect();
        for path in &written {
            view.allow_writing(path.as_str())?;
        }
        for (input, _) in policy
            .inputs_of(&self.name)
            .filter(|(input, _)| input.is_directory() && in_memory(input))
        {
            view.add_read_only_directory(input.as_str())?;
        }

        let mut readable = Overlay::default();
        for source in &self.sources {
            rules
                .read_paths()
                .filter(in_memory)
                .for_each(|path| readable.add(&source.bundle, path));
        }
        for directory in rules.reads.iter().filter(|path| path.is_directory() && in_memory(path)) {
            readable.0.entry(directory.clone()).or_default();
        }
        for (path, file) in readable.0.into_iter().filter(|(path, _)| !written.contains(path)) {
            let added = match file {
                Some((_, node)) => view.mount(path.as_str(), node),
                None => view.add_directory(path.as_str()),
            };
            // Where an earlier program took a name that this one may write, this one keeps it.
            added.or_else(|error| if error == Error::Exists { Ok(()) } else { Err(error) })?;
        }
        view.into_root()
    }
}

impl Source {
    fn commitment(&self) -> Commitment {
        Commitment {
            path: self.bundle.root.clone(),
            from: self.from.clone(),
            commitment: self.bundle.commitment,
        }
    }
}

impl Finished {
    pub(crate) fn program(&self) -> &Name {
        &self.receipt.statement.program
    }

    /// The receipt, and the salts that belong to `principal`.
    pub(crate) fn as_seen_by(&self, principal: &Name, policy: &Policy) -> Run {
        let own = self.openings.iter().filter(|(audience, _)| audience.contains(principal));
        let salts = Salts {
            files: own.map(|(_, opening)| opening.clone()).collect(),
            outcome: policy
                .may_see_outcome(principal, self.program())
                .then(|| self.outcome.clone()),
        };
        Run { receipt: self.receipt.clone(), salts }
    }
}

/// A device number that follows from the policy. A counter would tell a program what else has
/// happened, and a random one would be randomness that it may have been denied.
pub(crate) fn device_of(name: &str) -> u64 {
    let [a, b, c, d, e, f, ..] = Digest::of(name).0;
    u64::from_be_bytes([0, 0, a, b, c, d, e, f])
}

pub(crate) fn ending(what: &str, error: Error) -> Ending {
    match error {
        Error::Quota { limit } => Ending::FileLimit(Bytes(limit)),
        other => Ending::Trap(format!("{what}: {other}")),
    }
}

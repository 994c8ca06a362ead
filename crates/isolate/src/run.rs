//! One run of a program, from its inputs to its receipt.

use std::{collections::BTreeSet, sync::Arc};

use cloister_attest::{Attestation, Salt};
use cloister_policy::{Name, Policy};
use cloister_wasm::Program;
use cloister_wire::{
    Commitment, Ending, Opening, Outcome, OutcomeOpening, Receipt, Run, Salts, Statement,
};

use crate::{
    bundle::Bundle,
    instance::Instance,
    kept::RunRecord,
    publish,
    sandbox::{Allowance, Sandbox, ending},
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

    /// Whether the two would run on the same inputs.
    pub(crate) fn has_sources_of(&self, other: &Self) -> bool {
        self.sources
            .iter()
            .map(|it| it.bundle.commitment)
            .eq(other.sources.iter().map(|it| it.bundle.commitment))
    }

    /// Blocks until the program ends.
    pub(crate) fn run(self, instance: &Arc<Instance>, attestation: Attestation) -> Finished {
        let (policy, time) = (&instance.policy, instance.clock.now());
        let sandbox = Sandbox::new(instance, &self, Allowance::new(policy, None));
        let ran = sandbox.as_ref().map_err(Ending::clone).and_then(|sandbox| {
            let outcome = self
                .code
                .run(sandbox.guest(None)?)
                .map_err(|error| ending("it cannot be started", error.into()))?;
            sandbox.tree.freeze();
            Ok((Some(sandbox), outcome))
        });
        let (sandbox, mut outcome) =
            ran.unwrap_or_else(|ending| (None, Outcome { ending, milliseconds: 0, memory: 0 }));
        // No result comes of a store that failed, or that may yet lose what the run wrote.
        if let Err(refusal) = instance.stores().count_run(
            policy,
            &self.name,
            self.record(policy, outcome.ending.is_success()),
        ) {
            outcome.ending = Ending::Trap(refusal.to_string());
        }
        let outputs = publish::outputs(policy, &self.name, sandbox, &mut outcome.ending);

        let outcome = OutcomeOpening { salt: Salt::random(), outcome };
        let statement = Statement {
            version: Statement::VERSION,
            policy: policy.digest(),
            program_digest: policy.programs[&self.name].digest,
            program: self.name,
            round: self.round,
            run: self.run,
            time,
            inputs: self.sources.iter().map(Source::commitment).collect(),
            outputs: outputs.iter().map(Source::commitment).collect(),
            outcome: outcome.commitment(),
        };
        let openings = (self.sources.iter().chain(&outputs))
            .map(|source| (source.audience.clone(), source.bundle.opening.clone()))
            .collect();
        Finished {
            receipt: instance.signer.receipt(statement, attestation),
            outcome,
            outputs,
            openings,
        }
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

//! The state of the computation, and the rules that say who may move it on.
//!
//! Nothing here waits or does I/O. A check that passes returns a value which the next step needs.

mod reading;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use cloister_policy::{GuestPath, Name, Policy, Runs};
use cloister_wasm::Program;
use cloister_wire::{Action, Missing, Refusal};
pub(crate) use reading::Found;

use crate::{
    bundle::Bundle,
    run::{Finished, Job, Source},
};

pub(crate) struct Computation {
    policy: Arc<Policy>,
    programs: BTreeMap<Name, (Arc<Program>, Arc<Bundle>)>,
    current: Round,
    /// Kept so that one party cannot take a result from another by hurrying on.
    earlier: Vec<Round>,
}

#[derive(Default)]
struct Round {
    inputs: BTreeMap<GuestPath, Arc<Bundle>>,
    running: BTreeSet<Name>,
    /// Programs that run many times, and whose inputs have changed since they last started.
    outdated: BTreeSet<Name>,
    /// The latest run of each program, in the order in which they ended.
    finished: Vec<Arc<Finished>>,
}

/// Where a principal has been allowed to put something.
pub(crate) enum Destination {
    Input(InputPermit),
    Program { name: Name, path: GuestPath },
}

pub(crate) struct InputPermit {
    input: GuestPath,
    round: u32,
}

impl Computation {
    pub(crate) fn new(policy: Arc<Policy>) -> Self {
        Self { policy, programs: BTreeMap::new(), current: Round::default(), earlier: Vec::new() }
    }

    pub(crate) fn round(&self) -> u32 {
        self.earlier.len() as u32 + 1
    }

    pub(crate) fn permit_put(
        &self,
        principal: &Name,
        path: &GuestPath,
    ) -> Result<Destination, Refusal> {
        if let Some(name) = self.policy.program_at(path)
            && self.policy.programs[name].provider == *principal
        {
            return Ok(Destination::Program { name: name.clone(), path: path.clone() });
        }
        let (input, _) = path
            .covering(self.policy.inputs())
            .filter(|(_, input)| input.writer == *principal)
            .ok_or_else(|| denied(principal, Action::Put, path.as_str()))?;
        self.check_vacant(input)?;
        Ok(Destination::Input(InputPermit { input: input.clone(), round: self.round() }))
    }

    /// Checks again, since another upload may have finished first.
    pub(crate) fn put(&mut self, permit: InputPermit, bundle: Bundle) -> Result<u32, Refusal> {
        if permit.round != self.round() {
            return Err(Refusal::RoundEnded { round: permit.round });
        }
        self.check_vacant(&permit.input)?;
        self.current
            .outdate(&self.policy, self.policy.inputs()[&permit.input].consumers.iter().collect());
        self.current.inputs.insert(permit.input, Arc::new(bundle));
        Ok(permit.round)
    }

    pub(crate) fn has_program(&self, name: &Name) -> bool {
        self.programs.contains_key(name)
    }

    pub(crate) fn install(&mut self, name: &Name, program: Program, module: Bundle) {
        self.programs.insert(name.clone(), (Arc::new(program), Arc::new(module)));
    }

    /// Uses up the program's run, and takes its inputs as they are now.
    pub(crate) fn start(&mut self, principal: &Name, name: &Name) -> Result<Job, Refusal> {
        let program = || name.clone();
        let rules = self
            .policy
            .programs
            .get(name)
            .ok_or_else(|| Refusal::UnknownProgram { program: program() })?;
        if !rules.started_by.contains(principal) {
            return Err(denied(principal, Action::Start, name.as_str()));
        }
        if self.current.running.contains(name) {
            return Err(Refusal::Running { program: program() });
        }
        let previous = self.current.run_of(name).map_or(0, |run| run.receipt.statement.run);
        if previous > 0 && rules.runs == Runs::Once {
            return Err(Refusal::AlreadyRan { program: program() });
        }
        let missing = self.missing_for(name);
        if !missing.is_empty() {
            return Err(Refusal::NotReady { program: program(), missing });
        }

        let mut sources: Vec<_> = (self.policy.inputs_of(name))
            .map(|(path, input)| Source {
                from: input.writer.clone(),
                audience: input.readers.iter().chain([&input.writer]).cloned().collect(),
                bundle: self.current.inputs[path].clone(),
            })
            .collect();
        let mut failed_upstream = None;
        for upstream in &self.current.finished {
            let parts = self.policy.outputs_of(upstream.program()).zip(&upstream.outputs);
            for (_, output) in parts.filter(|((_, part), _)| part.consumers.contains(name)) {
                sources.push(output.clone());
                if !upstream.outcome.outcome.ending.is_success() {
                    failed_upstream = Some(upstream.program().clone());
                }
            }
        }
        self.current.running.insert(program());
        self.current.outdated.remove(name);
        self.current.outdate(&self.policy, self.policy.downstream_of(name).collect());
        let code = self.programs[name].0.clone();
        Ok(Job {
            name: program(),
            code,
            round: self.round(),
            run: previous + 1,
            sources,
            failed_upstream,
        })
    }

    /// Shows the run's outputs, and opens the next round if it was the last of this one.
    pub(crate) fn finish(&mut self, run: Arc<Finished>) {
        self.current.running.remove(run.program());
        self.current.finished.retain(|other| other.program() != run.program());
        self.current.finished.push(run);

        if self.current.finished.len() == self.policy.programs.len()
            && self.round() < self.policy.rounds.get()
        {
            let mut ended = std::mem::take(&mut self.current);
            ended.inputs.retain(|path, _| !self.policy.inputs()[path].readers.is_empty());
            self.earlier.push(ended);
        }
    }

    fn check_vacant(&self, input: &GuestPath) -> Result<(), Refusal> {
        match self.current.inputs.contains_key(input)
            && !self.policy.is_replaceable(&self.policy.inputs()[input])
        {
            true => Err(Refusal::AlreadyPut { path: input.clone() }),
            false => Ok(()),
        }
    }

    fn missing_for(&self, name: &Name) -> Vec<Missing> {
        let module = (!self.has_program(name)).then(|| Missing::File {
            path: GuestPath::of_program(name),
            from: self.policy.programs[name].provider.clone(),
        });
        let inputs = (self.policy.inputs_of(name))
            .filter(|(path, _)| !self.current.inputs.contains_key(*path))
            .map(|(path, input)| Missing::File { path: path.clone(), from: input.writer.clone() });
        let runs = (self.policy.upstream_of(name))
            .filter(|upstream| !self.current.is_up_to_date(upstream))
            .map(|upstream| Missing::Run(upstream.clone()));
        module.into_iter().chain(inputs).chain(runs).collect()
    }
}

impl Round {
    fn is_up_to_date(&self, program: &Name) -> bool {
        self.run_of(program).is_some()
            && !self.outdated.contains(program)
            && !self.running.contains(program)
    }

    fn outdate<'a>(&mut self, policy: &'a Policy, mut programs: Vec<&'a Name>) {
        while let Some(program) = programs.pop() {
            if policy.programs[program].runs == Runs::Many && self.outdated.insert(program.clone())
            {
                programs.extend(policy.downstream_of(program));
            }
        }
    }

    fn run_of(&self, program: &Name) -> Option<&Arc<Finished>> {
        self.finished.iter().find(|run| run.program() == program)
    }
}

impl Destination {
    /// The path in the policy that the upload fills.
    pub(crate) fn root(&self) -> &GuestPath {
        match self {
            Self::Input(InputPermit { input: path, .. }) | Self::Program { path, .. } => path,
        }
    }
}

fn denied(principal: &Name, action: Action, target: &str) -> Refusal {
    Refusal::Denied { principal: principal.clone(), action, target: target.into() }
}

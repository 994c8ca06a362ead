//! The state of the computation, and the rules that say who may move it on.
//!
//! Nothing here waits or does I/O. A check that passes returns a value which the next step needs.

mod reading;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use cloister_policy::{GuestPath, Name, Policy, Runs};
use cloister_wasm::Program;
use cloister_wire::{Action, Missing, Refusal};
pub(crate) use reading::{Found, Freshness};

use crate::{
    bundle::Bundle,
    kept::RunRecord,
    run::{Finished, Job, Source},
};

pub(crate) struct Computation {
    policy: Arc<Policy>,
    /// Which of the policy's isolates this is.
    isolate: String,
    programs: BTreeMap<Name, (Arc<Program>, Arc<Bundle>)>,
    current: Round,
    /// Kept so that one party cannot take a result from another by hurrying on.
    earlier: Vec<Round>,
    /// The rounds that earlier instances used up.
    skipped: u32,
    /// How often each program has started, which tells a reader of a store that it may have changed.
    starts: BTreeMap<Name, Arc<AtomicU64>>,
}

#[derive(Default)]
struct Round {
    inputs: BTreeMap<GuestPath, Arc<Bundle>>,
    running: BTreeSet<Name>,
    /// Programs that run many times, and whose inputs have changed since they last started.
    outdated: BTreeSet<Name>,
    /// The latest run of each program, in the order in which they ended.
    finished: Vec<Arc<Finished>>,
    /// The runs that earlier instances started, as the stores have them.
    before: BTreeMap<Name, RunRecord>,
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
    pub(crate) fn new(policy: Arc<Policy>, isolate: String) -> Self {
        let starts = policy.programs.keys().map(|name| (name.clone(), Arc::default())).collect();
        Self {
            policy,
            isolate,
            programs: BTreeMap::new(),
            current: Round::default(),
            earlier: Vec::new(),
            skipped: 0,
            starts,
        }
    }

    /// Goes on after the `runs` of earlier instances, and returns the round. One in which they
    /// started anything is over, unless it is the last.
    pub(crate) fn resume(&mut self, mut runs: BTreeMap<Name, RunRecord>) -> u32 {
        let latest = runs.values().map(|run| run.round).max().unwrap_or(0);
        self.skipped = latest.min(self.policy.rounds.get() - 1);
        runs.retain(|_, run| run.round == self.round());
        self.current.before = runs;
        self.round()
    }

    pub(crate) fn resume_input(&mut self, input: Bundle) {
        self.current.inputs.insert(input.root.clone(), Arc::new(input));
    }

    pub(crate) fn round(&self) -> u32 {
        self.skipped + self.earlier.len() as u32 + 1
    }

    pub(crate) fn permit_put(
        &self,
        principal: &Name,
        path: &GuestPath,
    ) -> Result<Destination, Refusal> {
        if let Some(name) = self.policy.program_at(path)
            && self.policy.programs[name].provider == *principal
        {
            self.require_here(path)?;
            return Ok(Destination::Program { name: name.clone(), path: path.clone() });
        }
        let (input, _) = path
            .covering(self.policy.inputs())
            .filter(|(_, input)| input.writer == *principal)
            .ok_or_else(|| denied(principal, Action::Put, path.as_str()))?;
        self.require_here(input).and_then(|()| self.check_vacant(input))?;
        Ok(Destination::Input(InputPermit { input: input.clone(), round: self.round() }))
    }

    /// Checks again, since another upload may have finished first.
    pub(crate) fn check_put(&self, permit: &InputPermit) -> Result<u32, Refusal> {
        if permit.round != self.round() {
            return Err(Refusal::RoundEnded { round: permit.round });
        }
        self.check_vacant(&permit.input).map(|()| permit.round)
    }

    pub(crate) fn put(&mut self, permit: InputPermit, bundle: Bundle) -> Result<u32, Refusal> {
        self.check_put(&permit)?;
        self.current
            .outdate(&self.policy, self.policy.inputs()[&permit.input].consumers.iter().collect());
        self.current.inputs.insert(permit.input, Arc::new(bundle));
        Ok(permit.round)
    }

    pub(crate) fn withdraw(&mut self, input: &GuestPath) {
        self.current.inputs.remove(input);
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
        require_here(name, self.policy.isolate_of(name), &self.isolate)?;
        self.check_idle(|other| other == name || self.policy.conflict(name, other))?;
        let (here, before) = (self.current.run_of(name), self.current.before.get(name));
        let previous =
            here.map(|run| run.receipt.statement.run).or(before.map(|run| run.run)).unwrap_or(0);
        match here {
            _ if previous == 0 || rules.runs == Runs::Many => {}
            Some(_) => return Err(Refusal::AlreadyRan { program: program() }),
            None => return Err(Refusal::RanBefore { program: program() }),
        }
        let missing = self.missing_for(name);
        if !missing.is_empty() {
            return Err(Refusal::NotReady { program: program(), missing });
        }

        let job = self.job(name, previous + 1);
        self.starts[name].fetch_add(1, Ordering::SeqCst);
        self.current.running.insert(program());
        self.current.outdated.remove(name);
        self.current.outdate(&self.policy, self.policy.downstream_of(name).collect());
        Ok(job)
    }

    /// What a service would run on now, or what it lacks.
    pub(crate) fn job_of_service(&self, name: &Name) -> Result<Job, Vec<Missing>> {
        let missing = self.missing_for(name);
        if missing.is_empty() { Ok(self.job(name, 0)) } else { Err(missing) }
    }

    /// Takes back a start that did not lead to a run.
    pub(crate) fn abandon(&mut self, name: &Name) {
        self.current.running.remove(name);
        self.current.outdate(&self.policy, vec![name]);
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

    fn job(&self, name: &Name, run: u64) -> Job {
        let inputs = self.policy.inputs_of(name).filter_map(|(path, input)| {
            let audience = input.readers.iter().chain([&input.writer]).cloned().collect();
            Some(Source {
                from: input.writer.clone(),
                audience,
                bundle: self.current.inputs.get(path)?.clone(),
            })
        });
        let results =
            self.current.finished.iter().flat_map(|upstream| {
                self.policy.results_of(upstream.program()).zip(&upstream.outputs)
            });
        let results = results
            .filter(|((_, part), _)| part.consumers.contains(name))
            .map(|(_, output)| output.clone());
        Job {
            name: name.clone(),
            code: self.programs[name].0.clone(),
            round: self.round(),
            run,
            sources: inputs.chain(results).collect(),
            failed_upstream: self
                .policy
                .upstream_of(name)
                .find(|it| !self.current.has_succeeded(it))
                .cloned(),
        }
    }

    fn require_here(&self, path: &GuestPath) -> Result<(), Refusal> {
        require_here(path, self.policy.isolate_at(path).unwrap_or(&self.isolate), &self.isolate)
    }

    fn check_vacant(&self, input: &GuestPath) -> Result<(), Refusal> {
        match self.current.inputs.contains_key(input)
            && !self.policy.is_replaceable(&self.policy.inputs()[input])
        {
            true => Err(Refusal::AlreadyPut { path: input.clone() }),
            // In a store, a program sees the input itself, and not a copy from when it started.
            false => self.check_idle(|program| {
                self.policy.store_of(input).is_some() && self.policy.touches(program, input)
            }),
        }
    }

    fn check_idle(&self, matters: impl Fn(&Name) -> bool) -> Result<(), Refusal> {
        let running = self.current.running.iter().find(|program| matters(program));
        running.map_or(Ok(()), |program| Err(Refusal::Running { program: program.clone() }))
    }

    fn missing_for(&self, name: &Name) -> Vec<Missing> {
        let module = (!self.has_program(name)).then(|| Missing::File {
            path: GuestPath::of_program(name),
            from: self.policy.programs[name].provider.clone(),
        });
        let inputs = (self.policy.inputs_of(name))
            .filter(|(path, _)| {
                !self.current.inputs.contains_key(*path)
                    && self.policy.programs[name].waits_for(path)
            })
            .map(|(path, input)| Missing::File { path: path.clone(), from: input.writer.clone() });
        let is_kept = |upstream: &Name| {
            let mut results = self.policy.results_of(upstream);
            self.current.before.contains_key(upstream)
                && !results.any(|(_, part)| part.consumers.contains(name))
        };
        // A service goes on with the latest result while the next is being made.
        let will_do = |upstream: &Name| match self.policy.programs[name].listen {
            Some(_) => self.current.run_of(upstream).is_some(),
            None => self.current.is_up_to_date(upstream),
        };
        let runs = (self.policy.upstream_of(name))
            .filter(|upstream| !will_do(upstream) && !is_kept(upstream))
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

    fn has_succeeded(&self, program: &Name) -> bool {
        let here = self.run_of(program).map(|run| run.outcome.outcome.ending.is_success());
        here.or(self.before.get(program).map(|run| run.succeeded)).unwrap_or(false)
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

pub(crate) fn denied(principal: &Name, action: Action, target: &str) -> Refusal {
    Refusal::Denied { principal: principal.clone(), action, target: target.into() }
}

/// Refuses `what`, which is in the isolate `there`, unless that is this one.
pub(crate) fn require_here(what: impl ToString, there: &str, here: &str) -> Result<(), Refusal> {
    (there == here)
        .then_some(())
        .ok_or_else(|| Refusal::Elsewhere { what: what.to_string(), isolate: there.into() })
}

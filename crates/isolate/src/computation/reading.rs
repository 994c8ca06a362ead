//! What each principal may see of the computation.
//!
//! Whether a request is denied follows from the policy alone, so a refusal never shows what exists.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use cloister_policy::{GuestPath, Name, Runs};
use cloister_wire::{
    Action, InputState, InputStatus, ProgramState, ProgramStatus, Refusal, Status,
};

use super::{Computation, Round, denied, require_here};
use crate::{
    bundle::{Bundle, Overlay},
    instance::{Instance, unavailable},
    run::Finished,
};

/// The bundles of one round that a principal may read at a path, the oldest first.
pub(crate) struct Found {
    pub(crate) round: u32,
    /// A program behind them that did not succeed, if the principal may know.
    pub(crate) failed: Option<Name>,
    path: GuestPath,
    bundles: Vec<Arc<Bundle>>,
    /// The `[files]` entries there that lie in a store, and are read as they are.
    live: Vec<GuestPath>,
    /// The same for the outputs of services, each with its service.
    served: Vec<(Name, GuestPath)>,
    pub(crate) freshness: Freshness,
}

/// The programs that can change what is being read, with how often each had started by then.
#[derive(Default)]
pub(crate) struct Freshness(Vec<(Arc<AtomicU64>, u64)>);

impl Computation {
    pub(crate) fn status(&self, principal: &Name) -> Status {
        let inputs =
            self.policy.inputs().iter().filter(|(path, _)| self.require_here(path).is_ok()).map(
                |(path, input)| InputStatus {
                    path: path.clone(),
                    writer: input.writer.clone(),
                    state: if self.current.inputs.contains_key(path) {
                        InputState::Present
                    } else {
                        InputState::Missing
                    },
                },
            );
        let programs = self
            .policy
            .programs
            .iter()
            .filter(|(name, _)| self.policy.isolate_of(name) == self.isolate)
            .map(|(name, rules)| {
                let run = self.current.run_of(name);
                let state = match run {
                    _ if self.current.running.contains(name) => ProgramState::Running,
                    Some(_) if rules.runs == Runs::Once => ProgramState::Ended,
                    None if rules.runs == Runs::Once && self.current.before.contains_key(name) => {
                        ProgramState::Ended
                    }
                    _ if !self.has_program(name) => ProgramState::Missing,
                    _ if !self.missing_for(name).is_empty() => ProgramState::Waiting,
                    _ if rules.listen.is_some() => ProgramState::Serving,
                    _ => ProgramState::Ready,
                };
                let visible = run.filter(|_| self.policy.may_see_outcome(principal, name));
                ProgramStatus {
                    name: name.clone(),
                    state,
                    outcome: visible.map(|run| run.outcome.outcome.clone()),
                }
            });
        Status {
            principal: principal.clone(),
            round: self.round(),
            inputs: inputs.collect(),
            programs: programs.collect(),
        }
    }

    pub(crate) fn run(&self, program: &Name, round: Option<u32>) -> Result<Arc<Finished>, Refusal> {
        if !self.policy.programs.contains_key(program) {
            return Err(Refusal::UnknownProgram { program: program.clone() });
        }
        require_here(program, self.policy.isolate_of(program), &self.isolate)?;
        let run = self.rounds(round).find_map(|(_, round)| round.run_of(program));
        run.cloned().ok_or_else(|| match self.current.before.contains_key(program) {
            true => Refusal::RanBefore { program: program.clone() },
            false => Refusal::NotRun { program: program.clone() },
        })
    }

    /// Looks in `round`, or else in the latest whose outputs there are complete, or else in the latest
    /// that has anything there. A writer may list what it put, but not get it.
    pub(crate) fn find(
        &self,
        principal: &Name,
        action: Action,
        path: &GuestPath,
        round: Option<u32>,
    ) -> Result<Found, Refusal> {
        let policy = &self.policy;
        let directory = path.to_directory();
        let near = |root: &GuestPath| root == path || root.intersection(&directory).is_some();
        let allowed = |readers: &BTreeSet<Name>, writer: Option<&Name>| {
            readers.contains(principal) || (action == Action::List && writer == Some(principal))
        };
        let input_allowed = |root: &GuestPath| {
            let input = &policy.inputs()[root];
            near(root) && allowed(&input.readers, Some(&input.writer))
        };
        let program_allowed = |name: &Name| {
            let program = &policy.programs[name];
            near(&GuestPath::of_program(name)) && allowed(&program.readers, Some(&program.provider))
        };
        let granted =
            policy.files.iter().any(|(root, access)| near(root) && allowed(&access.readers, None))
                || policy.inputs().keys().any(input_allowed)
                || policy.programs.keys().any(program_allowed);
        if !(granted || action == Action::List && *path == GuestPath::root()) {
            return Err(denied(principal, action, path.as_str()));
        }

        self.require_here(path)?;

        // A store or a service has only its present state.
        let wants_the_present = round.is_none_or(|round| round == self.round());
        let writes_here = |name: &&Name| {
            policy
                .results_of(name)
                .any(|(root, output)| near(root) && allowed(&output.readers, None))
        };
        let (producers, abroad): (Vec<_>, Vec<_>) = policy
            .programs
            .keys()
            .filter(writes_here)
            .partition(|name| policy.isolate_of(name) == self.isolate);
        if let Some(other) =
            abroad.first().filter(|_| producers.is_empty() && *path != GuestPath::root())
        {
            require_here(path, policy.isolate_of(other), &self.isolate)?;
        }
        let (services, producers): (Vec<_>, Vec<_>) =
            producers.into_iter().partition(|name| policy.programs[*name].listen.is_some());
        let is_complete = |round: &Round| {
            !producers.is_empty() && producers.iter().all(|name| round.run_of(name).is_some())
        };
        let round =
            round.or_else(|| Some(self.rounds(None).find(|(_, round)| is_complete(round))?.0));

        let mut found = Found {
            round: round.unwrap_or(self.round()),
            failed: None,
            path: path.clone(),
            bundles: Vec::new(),
            live: Vec::new(),
            served: Vec::new(),
            freshness: Freshness::default(),
        };
        for service in services.into_iter().filter(|_| wants_the_present) {
            let parts = policy
                .results_of(service)
                .filter(|(root, output)| near(root) && allowed(&output.readers, None));
            found.served.extend(parts.map(|(root, _)| (service.clone(), root.clone())));
        }
        let entries =
            policy.files.iter().filter(|(root, it)| near(root) && it.readers.contains(principal));
        for (root, _) in
            entries.filter(|(root, _)| wants_the_present && policy.store_of(root).is_some())
        {
            // What a run has half written is no more its output in a store than elsewhere.
            let changes = |program: &Name| policy.changes(program, root);
            match self.check_idle(changes) {
                Err(_) if action == Action::List && *path == GuestPath::root() => continue,
                idle => idle?,
            }
            let writers = self.starts.iter().filter(|(program, _)| changes(program));
            found
                .freshness
                .0
                .extend(writers.map(|(_, starts)| (starts.clone(), starts.load(Ordering::SeqCst))));
            found.live.push(root.clone());
        }
        for (number, round) in self.rounds(round) {
            let inputs = round.inputs.iter().filter(|(root, _)| input_allowed(root));
            found.bundles.extend(inputs.map(|(_, bundle)| bundle.clone()));
            for run in &round.finished {
                let outputs = run.outputs.iter();
                for output in outputs
                    .filter(|output| near(&output.bundle.root) && allowed(&output.audience, None))
                {
                    found.bundles.push(output.bundle.clone());
                    if !run.outcome.outcome.ending.is_success()
                        && policy.may_see_outcome(principal, run.program())
                    {
                        found.failed = Some(run.program().clone());
                    }
                }
            }
            if !found.bundles.is_empty() {
                found.round = number;
                break;
            }
        }
        let modules = self.programs.iter().filter(|(name, _)| program_allowed(name));
        found.bundles.extend(modules.map(|(_, (_, module))| module.clone()));
        Ok(found)
    }

    /// The rounds that `wanted` allows, the latest first.
    fn rounds(&self, wanted: Option<u32>) -> impl Iterator<Item = (u32, &Round)> {
        let latest_first = [&self.current].into_iter().chain(self.earlier.iter().rev());
        (1..=self.round())
            .rev()
            .zip(latest_first)
            .filter(move |(number, _)| wanted.is_none_or(|wanted| wanted == *number))
    }
}

impl Found {
    /// The file at the path, or else the directory there and all that it holds.
    pub(crate) fn files(&self, instance: &Instance) -> Result<Overlay, Refusal> {
        let (policy, mut overlay) = (&instance.policy, Overlay::default());
        for (service, part) in &self.served {
            let Some(sandbox) = instance.services.sandbox(service) else { continue };
            overlay
                .gather(policy, (sandbox.root.node(), &GuestPath::root()), part, &self.path)
                .map_err(unavailable)?;
        }
        for kept in instance.stores().all() {
            let mut entries = self.live.iter().filter(|entry| kept.path.covers(entry)).peekable();
            entries.peek().map(|_| kept.confirm()).transpose()?;
            entries
                .try_for_each(|entry| {
                    overlay.gather(policy, (kept.files.node(), &kept.path), entry, &self.path)
                })
                .map_err(|error| kept.refusal(error))?;
        }
        if !self.freshness.holds() {
            return Err(unavailable("a program has started to change it"));
        }
        for bundle in &self.bundles {
            overlay.add(bundle, &self.path.to_directory());
            if !self.path.is_directory() {
                overlay.add(bundle, &self.path);
            }
        }
        Ok(overlay)
    }
}

impl Freshness {
    /// Whether all that has been read so far is from one state of the store.
    pub(crate) fn holds(&self) -> bool {
        self.0.iter().all(|(starts, then)| starts.load(Ordering::SeqCst) == *then)
    }
}

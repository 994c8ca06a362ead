//! What each principal may see of the computation.
//!
//! Whether a request is denied follows from the policy alone, so a refusal never shows what exists.

use std::{collections::BTreeSet, sync::Arc};

use cloister_policy::{GuestPath, Name, Runs};
use cloister_wire::{
    Action, InputState, InputStatus, ProgramState, ProgramStatus, Refusal, Status,
};

use super::{Computation, Round, denied};
use crate::{
    bundle::{Bundle, Overlay},
    run::Finished,
};

/// The bundles of one round that a principal may read at a path, the oldest first.
pub(crate) struct Found {
    pub(crate) round: u32,
    /// A program behind them that did not succeed, if the principal may know.
    pub(crate) failed: Option<Name>,
    path: GuestPath,
    bundles: Vec<Arc<Bundle>>,
}

impl Computation {
    pub(crate) fn status(&self, principal: &Name) -> Status {
        let inputs = self.policy.inputs().iter().map(|(path, input)| InputStatus {
            path: path.clone(),
            writer: input.writer.clone(),
            state: if self.current.inputs.contains_key(path) {
                InputState::Present
            } else {
                InputState::Missing
            },
        });
        let programs = self.policy.programs.iter().map(|(name, rules)| {
            let run = self.current.run_of(name);
            let state = match run {
                _ if self.current.running.contains(name) => ProgramState::Running,
                Some(_) if rules.runs == Runs::Once => ProgramState::Ended,
                _ if !self.has_program(name) => ProgramState::Missing,
                _ if self.missing_for(name).is_empty() => ProgramState::Ready,
                _ => ProgramState::Waiting,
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
        let run = self.rounds(round).find_map(|(_, round)| round.run_of(program));
        run.cloned().ok_or_else(|| Refusal::NotRun { program: program.clone() })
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

        let writes_here = |name: &&Name| {
            policy
                .outputs_of(name)
                .any(|(root, output)| near(root) && allowed(&output.readers, None))
        };
        let producers: Vec<_> = policy.programs.keys().filter(writes_here).collect();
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
        };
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
    pub(crate) fn files(&self) -> Overlay {
        let mut overlay = Overlay::default();
        for bundle in &self.bundles {
            overlay.add(bundle, &self.path.to_directory());
            if !self.path.is_directory() {
                overlay.add(bundle, &self.path);
            }
        }
        overlay
    }
}

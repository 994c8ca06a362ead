//! Who can learn what, found by following each input through the programs that read it.

mod store;
mod warnings;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::Serialize;

use self::{store::StoreFlow, warnings::warnings};
use crate::{
    ClockAccess, Digest, Engine, GuestPath, Input, Limits, Name, Platform, Policy, Printable,
    RandomAccess, Runs, flow::overlapping,
};

/// What a policy means for those who sign up to it. `Display` says it in plain words.
#[derive(Debug, Serialize)]
pub struct Explanation {
    name: String,
    digest: Digest,
    platforms: Vec<Platform>,
    rounds: u32,
    inputs: Vec<InputFlow>,
    stores: Vec<StoreFlow>,
    programs: Vec<ProgramSummary>,
    warnings: Vec<String>,
    #[serde(skip)]
    limits: Limits,
}

#[derive(Debug, Serialize)]
struct InputFlow {
    path: GuestPath,
    writer: Name,
    /// Who may get the input itself.
    readers: BTreeSet<Name>,
    /// The programs that read it, or read what was made from it.
    programs: BTreeSet<Name>,
    /// The outputs of those programs that some principal may get.
    reaches: BTreeMap<GuestPath, BTreeSet<Name>>,
    /// Everyone who can learn from it, either way.
    learners: BTreeSet<Name>,
    /// Those who provide one of the programs and do not show it to the writer.
    trusted_providers: BTreeSet<Name>,
}

#[derive(Debug, Serialize)]
struct ProgramSummary {
    name: Name,
    provider: Name,
    readers: BTreeSet<Name>,
    started_by: BTreeSet<Name>,
    runs: Runs,
    after: Vec<Name>,
    reads: Vec<GuestPath>,
    outputs: Vec<GuestPath>,
    /// Where it writes and nobody reads.
    scratch: Vec<GuestPath>,
    /// Where it writes in a store.
    keeps: Vec<GuestPath>,
    sees_outcome: BTreeSet<Name>,
    restrictions: Vec<String>,
}

impl Explanation {
    /// Follows the data through `policy`.
    pub fn of(policy: &Policy) -> Self {
        let inputs: Vec<_> = policy
            .inputs()
            .iter()
            .map(|(path, input)| InputFlow::of(policy, path, input))
            .collect();
        Self {
            name: policy.name.clone(),
            digest: policy.digest(),
            platforms: policy.trust.platforms().collect(),
            rounds: policy.rounds.get(),
            programs: policy
                .run_order()
                .into_iter()
                .map(|name| ProgramSummary::of(policy, name))
                .collect(),
            stores: policy
                .stores
                .iter()
                .map(|(path, store)| StoreFlow::of(policy, path, store))
                .collect(),
            warnings: warnings(policy, &inputs),
            inputs,
            limits: policy.limits.clone(),
        }
    }

    /// Each input and store, with each other principal who can learn from it.
    pub(crate) fn exposures(&self) -> BTreeSet<(&GuestPath, &Name)> {
        let others = self.inputs.iter().flat_map(|input| {
            let learners = input.learners.iter().filter(|learner| **learner != input.writer);
            learners.map(|learner| (&input.path, learner))
        });
        let kept = self
            .stores
            .iter()
            .flat_map(|store| store.learners.iter().map(|learner| (&store.path, learner)));
        others.chain(kept).collect()
    }
}

impl InputFlow {
    fn of(policy: &Policy, path: &GuestPath, input: &Input) -> Self {
        let (programs, reaches) = follow(policy, &input.consumers);
        let trusted_providers = programs
            .iter()
            .map(|name| &policy.programs[name])
            .filter(|program| {
                program.provider != input.writer && !program.readers.contains(&input.writer)
            })
            .map(|program| program.provider.clone())
            .collect();
        Self {
            path: path.clone(),
            writer: input.writer.clone(),
            readers: input.readers.clone(),
            learners: reaches.values().flatten().chain(&input.readers).cloned().collect(),
            programs,
            reaches,
            trusted_providers,
        }
    }
}

impl ProgramSummary {
    fn of(policy: &Policy, name: &Name) -> Self {
        let program = &policy.programs[name];
        let restrictions = [
            match program.clock {
                ClockAccess::Precise => None,
                ClockAccess::Coarse(step) => Some(format!("Its clocks move in steps of {step}.")),
                ClockAccess::Deny => Some("It has no clock.".into()),
            },
            (program.random == RandomAccess::Deny).then(|| "It has no random numbers.".into()),
            (program.engine == Engine::Interpreter).then(|| "It is interpreted.".into()),
        ];
        let (principals, outputs) = (policy.principals.keys(), &policy.flow.outputs[name]);
        Self {
            name: name.clone(),
            provider: program.provider.clone(),
            readers: program.readers.clone(),
            started_by: program.started_by.clone(),
            runs: program.runs,
            after: policy.upstream_of(name).cloned().collect(),
            reads: program.read_paths().cloned().collect(),
            outputs: outputs.keys().cloned().collect(),
            scratch: program
                .write_paths()
                .filter(|path| {
                    overlapping(path, outputs).next().is_none() && policy.store_of(path).is_none()
                })
                .cloned()
                .collect(),
            keeps: program
                .write_paths()
                .filter(|path| policy.store_of(path).is_some())
                .cloned()
                .collect(),
            sees_outcome: principals
                .filter(|who| policy.may_see_outcome(who, name))
                .cloned()
                .collect(),
            restrictions: restrictions.into_iter().flatten().collect(),
        }
    }
}

/// The programs that data reaches from `first` on, and their outputs that some principal may get.
fn follow<'a>(
    policy: &'a Policy,
    first: impl IntoIterator<Item = &'a Name>,
) -> (BTreeSet<Name>, BTreeMap<GuestPath, BTreeSet<Name>>) {
    let mut programs = BTreeSet::new();
    let mut reaches = BTreeMap::new();
    let mut pending: Vec<_> = first.into_iter().collect();
    while let Some(program) = pending.pop() {
        if programs.insert(program.clone()) {
            for (part, output) in policy.outputs_of(program) {
                pending.extend(&output.consumers);
                if !output.readers.is_empty() {
                    reaches.insert(part.clone(), output.readers.clone());
                }
            }
        }
    }
    (programs, reaches)
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let platforms: Vec<_> = self.platforms.iter().map(|platform| platform.name()).collect();
        writeln!(f, "Policy {}, {}", Printable(&self.name), self.digest)?;
        writeln!(f, "It runs on: {}", platforms.join(", "))?;
        for input in &self.inputs {
            write!(f, "\n{input}")?;
        }
        for store in &self.stores {
            write!(f, "\n{store}")?;
        }
        for program in &self.programs {
            write!(f, "\n{program}")?;
        }
        let Limits { memory, files, time, .. } = &self.limits;
        let time = time.map_or("no time limit".into(), |time| format!("{time} of time"));
        writeln!(f, "\nA run has {memory} of memory, {files} of files and {time}.")?;
        if !self.warnings.is_empty() {
            writeln!(f, "\nBefore you agree:")?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(f, "  - {warning}"))
    }
}

impl fmt::Display for InputFlow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Input {}, put by {}", self.path, self.writer)?;
        if !self.readers.is_empty() {
            writeln!(f, "  {} may get it as it is.", Name::list(&self.readers))?;
        }
        match self.programs.is_empty() {
            true => writeln!(f, "  No program reads it.")?,
            false => writeln!(f, "  It goes into {}.", Name::list(&self.programs))?,
        }
        for (path, readers) in &self.reaches {
            writeln!(f, "  That leads to {path}, which {} may get.", Name::list(readers))?;
        }
        writeln!(f, "  So {} can learn from it.", Name::list(&self.learners))
    }
}

impl fmt::Display for ProgramSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Program {}, provided by {}", self.name, self.provider)?;
        match self.readers.is_empty() {
            true => writeln!(f, "  Its code is secret.")?,
            false => writeln!(f, "  {} may get its code.", Name::list(&self.readers))?,
        }
        let often = match self.runs {
            Runs::Once => "It runs once",
            Runs::Many => "It runs any number of times",
        };
        write!(
            f,
            "  {} may start it. {often}, when its inputs are in",
            Name::list(&self.started_by)
        )?;
        match self.after.is_empty() {
            true => writeln!(f, ".")?,
            false => writeln!(f, " and after {}.", Name::list(&self.after))?,
        }
        for (label, paths) in [
            ("It reads", &self.reads),
            ("It reads and changes what is kept at", &self.keeps),
            ("Its outputs are", &self.outputs),
            ("Nobody may read, and so it loses, what it writes at", &self.scratch),
        ] {
            let paths: Vec<_> = paths.iter().map(GuestPath::to_string).collect();
            if !paths.is_empty() {
                writeln!(f, "  {label} {}.", paths.join(", "))?;
            }
        }
        write!(f, "  {} may see its exit code and errors", Name::list(&self.sees_outcome))?;
        writeln!(
            f,
            "{}.",
            if self.after.is_empty() {
                ""
            } else {
                ", and whether the programs before it succeeded"
            }
        )?;
        self.restrictions.iter().try_for_each(|restriction| writeln!(f, "  {restriction}"))
    }
}

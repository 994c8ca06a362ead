//! Who can learn what, found by following each input through the programs that read it.

mod reach;
mod store;
mod warnings;

use std::{collections::BTreeSet, fmt};

use serde::Serialize;

use self::{reach::Reach, store::StoreFlow, warnings::warnings};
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
    requests: Vec<RequestFlow>,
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
    #[serde(flatten)]
    reach: Reach,
    /// Those who provide one of the programs and do not show it to the writer.
    trusted_providers: BTreeSet<Name>,
}

#[derive(Debug, Serialize)]
struct RequestFlow {
    service: Name,
    callers: BTreeSet<Name>,
    #[serde(flatten)]
    reach: Reach,
    trusted_providers: BTreeSet<Name>,
}

#[derive(Debug, Serialize)]
struct ProgramSummary {
    name: Name,
    provider: Name,
    readers: BTreeSet<Name>,
    started_by: BTreeSet<Name>,
    runs: Runs,
    is_service: bool,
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
        let requests = policy.programs.iter().filter_map(|(service, program)| {
            let callers =
                Some(program.listen.as_ref()?.callers().clone()).filter(|it| !it.is_empty())?;
            let reach = Reach::of(policy, [service], &[].into());
            let trusted_providers = callers
                .iter()
                .flat_map(|caller| reach.providers_trusted_by(policy, caller))
                .collect();
            Some(RequestFlow { service: service.clone(), callers, reach, trusted_providers })
        });
        let requests: Vec<_> = requests.collect();
        let trusted = inputs
            .iter()
            .flat_map(|it| &it.trusted_providers)
            .chain(requests.iter().flat_map(|it| &it.trusted_providers));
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
            warnings: warnings(policy, trusted.collect()),
            requests,
            inputs,
            limits: policy.limits.clone(),
        }
    }

    /// Each input, store and service, with each other party who can learn from it.
    pub(crate) fn exposures(&self) -> BTreeSet<(String, &String)> {
        let inputs =
            self.inputs.iter().map(|it| (it.path.to_string(), &it.reach, it.writer.as_str()));
        let stores = self.stores.iter().map(|it| (it.path.to_string(), &it.reach, ""));
        let services =
            self.requests.iter().map(|it| (format!("requests to {}", it.service), &it.reach, ""));
        let pairs = inputs.chain(stores).chain(services).flat_map(|(what, reach, own)| {
            reach
                .learners
                .iter()
                .filter(move |learner| *learner != own)
                .map(move |learner| (what.clone(), learner))
        });
        pairs.collect()
    }
}

impl InputFlow {
    fn of(policy: &Policy, path: &GuestPath, input: &Input) -> Self {
        let reach = Reach::of(policy, &input.consumers, &input.readers);
        let trusted_providers = reach.providers_trusted_by(policy, &input.writer);
        Self {
            path: path.clone(),
            writer: input.writer.clone(),
            readers: input.readers.clone(),
            reach,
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
            (!program.connect.is_empty())
                .then(|| format!("It may connect to {}.", Name::list(&program.connect))),
            (!program.roots.is_empty())
                .then(|| "The policy's own CAs vouch for those, and can pose as them.".into()),
            (!program.modules.is_empty()).then(|| {
                format!("It may use the native modules {}.", Name::list(&program.modules))
            }),
            Some(policy.isolate_of(name))
                .filter(|it| !it.is_empty())
                .map(|it| format!("It is in the isolate {it}.")),
        ];
        let (principals, outputs) = (policy.principals.keys(), &policy.flow.outputs[name]);
        Self {
            name: name.clone(),
            provider: program.provider.clone(),
            readers: program.readers.clone(),
            started_by: program.started_by.clone(),
            runs: program.runs,
            is_service: program.listen.is_some(),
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
        for RequestFlow { service, callers, reach, .. } in &self.requests {
            write!(f, "\nWhat is sent to {service} by {}\n{reach}", Name::list(callers))?;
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
        self.reach.fmt(f)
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
        match self.is_service {
            true => write!(f, "  It is a service, which starts by itself")?,
            false => write!(
                f,
                "  {} may start it. {often}, when its inputs are in",
                Name::list(&self.started_by)
            )?,
        }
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

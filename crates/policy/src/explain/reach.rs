//! Where data goes once a program has it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::Serialize;

use crate::{Destination, GuestPath, Name, Policy};

#[derive(Debug, Default, Serialize)]
pub(super) struct Reach {
    /// The programs that read it, or get what was made from it.
    pub(super) programs: BTreeSet<Name>,
    /// The outputs of those programs that some principal may get.
    reaches: BTreeMap<GuestPath, BTreeSet<Name>>,
    /// The services among them, with the principals who may call each.
    answers: BTreeMap<Name, BTreeSet<Name>>,
    /// Where they may connect to.
    destinations: BTreeSet<Destination>,
    /// Everyone who can learn from it: principals, destinations, and the host.
    pub(super) learners: BTreeSet<String>,
}

impl Reach {
    /// For data that `readers` may get as it is, and that goes into the programs `first`.
    pub(super) fn of<'a>(
        policy: &'a Policy,
        first: impl IntoIterator<Item = &'a Name>,
        readers: &BTreeSet<Name>,
    ) -> Self {
        let (mut reach, mut pending) = (Self::default(), Vec::from_iter(first));
        while let Some(name) = pending.pop() {
            if !reach.programs.insert(name.clone()) {
                continue;
            }
            for (part, output) in policy.outputs_of(name) {
                pending.extend(&output.consumers);
                reach.reaches.extend(
                    (!output.readers.is_empty()).then(|| (part.clone(), output.readers.clone())),
                );
            }
            // A call carries data both ways.
            let (program, calls_it) = (&policy.programs[name], |other: &&Name| {
                policy.programs[*other].services().any(|it| it == name)
            });
            pending.extend(program.services().chain(policy.programs.keys().filter(calls_it)));
            reach.answers.extend(
                program
                    .listen
                    .iter()
                    .filter(|it| !it.callers().is_empty())
                    .map(|it| (name.clone(), it.callers().clone())),
            );
            reach
                .destinations
                .extend(program.connect.iter().filter(|it| it.endpoint().is_some()).cloned());
        }
        let principals = reach
            .reaches
            .values()
            .chain(reach.answers.values())
            .flatten()
            .chain(readers)
            .map(Name::to_string);
        let host =
            reach.destinations.iter().any(Destination::is_insecure).then(|| "the host".into());
        reach.learners = principals
            .chain(reach.destinations.iter().map(Destination::to_string))
            .chain(host)
            .collect();
        reach
    }

    /// Those who provide one of the programs and do not show it to `principal`.
    pub(super) fn providers_trusted_by(&self, policy: &Policy, principal: &Name) -> BTreeSet<Name> {
        let programs = self.programs.iter().map(|name| &policy.programs[name]);
        programs
            .filter(|it| it.provider != *principal && !it.readers.contains(principal))
            .map(|it| it.provider.clone())
            .collect()
    }
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.programs.is_empty() {
            true => writeln!(f, "  No program reads it.")?,
            false => writeln!(f, "  It goes into {}.", Name::list(&self.programs))?,
        }
        for (path, readers) in &self.reaches {
            writeln!(f, "  That leads to {path}, which {} may get.", Name::list(readers))?;
        }
        for (service, callers) in &self.answers {
            writeln!(
                f,
                "  That leads to the answers of {service}, which {} may call.",
                Name::list(callers)
            )?;
        }
        if !self.destinations.is_empty() {
            writeln!(f, "  It can be sent to {}.", Name::list(&self.destinations))?;
        }
        writeln!(f, "  So {} can learn from it.", Name::list(&self.learners))
    }
}

//! Where data goes: what each principal puts, what each program needs, and who sees its results.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Document, Error, GuestPath, Name, Policy, Program};

/// A short policy can pair every name with every path. An authority reads policies from strangers,
/// so the pairs are bounded, far above real use.
const MAX_LINKS: usize = 500_000;

/// What one principal puts, in one piece.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// Who puts it.
    pub writer: Name,
    /// Who may get it.
    pub readers: BTreeSet<Name>,
    /// The programs that read any of it.
    pub consumers: BTreeSet<Name>,
}

/// A part of what a program writes that a principal or another program may read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    /// Who may get it.
    pub readers: BTreeSet<Name>,
    /// The other programs that read it.
    pub consumers: BTreeSet<Name>,
    /// Those of them that wait for it. In a store, where both may write, only some do.
    waiting: BTreeSet<Name>,
}

#[derive(Clone, Debug)]
pub(crate) struct Flow {
    pub(crate) inputs: BTreeMap<GuestPath, Input>,
    pub(crate) outputs: BTreeMap<Name, BTreeMap<GuestPath, Output>>,
}

impl Policy {
    /// Every input, by its path. No two overlap.
    pub fn inputs(&self) -> &BTreeMap<GuestPath, Input> {
        &self.flow.inputs
    }

    /// The inputs that `program` reads itself.
    pub fn inputs_of(&self, program: &Name) -> impl Iterator<Item = (&GuestPath, &Input)> {
        self.inputs().iter().filter(move |(_, input)| input.consumers.contains(program))
    }

    /// The outputs of `program`. All else that it writes is scratch.
    pub fn outputs_of(&self, program: &Name) -> impl Iterator<Item = (&GuestPath, &Output)> {
        self.flow.outputs.get(program).into_iter().flatten()
    }

    /// Those of them that lie in no store, and so are passed on when the run ends.
    pub fn results_of(&self, program: &Name) -> impl Iterator<Item = (&GuestPath, &Output)> {
        self.outputs_of(program).filter(|(path, _)| self.store_of(path).is_none())
    }

    /// The programs whose outputs `program` reads, and which must therefore run first.
    pub fn upstream_of(&self, program: &Name) -> impl Iterator<Item = &Name> {
        self.flow.upstream_of(program)
    }

    /// The programs that wait for what `program` writes. One may come up more than once.
    pub fn downstream_of(&self, program: &Name) -> impl Iterator<Item = &Name> {
        self.outputs_of(program).flat_map(|(_, output)| &output.waiting)
    }

    /// The programs, each after all whose outputs it reads.
    pub fn run_order(&self) -> Vec<&Name> {
        self.flow.run_order()
    }

    /// Who may get `path` and all that it holds.
    pub fn readers_of(&self, path: &GuestPath) -> Option<&BTreeSet<Name>> {
        match self.program_at(path) {
            Some(program) => Some(&self.programs[program].readers),
            None => path.covering(&self.files).map(|(_, access)| &access.readers),
        }
    }

    /// The program whose module belongs at `path`.
    pub fn program_at(&self, path: &GuestPath) -> Option<&Name> {
        let name = path.as_str().strip_prefix("/programs/")?;
        self.programs.get_key_value(name).map(|(name, _)| name)
    }

    /// Whether `principal` may learn how a run ended. An exit code can carry anything that the
    /// program read, so it goes only to those who may read all of its outputs.
    pub fn may_see_outcome(&self, principal: &Name, program: &Name) -> bool {
        let mut outputs = self.outputs_of(program).peekable();
        outputs.peek().is_some() && outputs.all(|(_, output)| output.readers.contains(principal))
    }

    /// Whether the writer may put `input` again, which needs the consent of all that read it.
    pub fn is_replaceable(&self, input: &Input) -> bool {
        !input.consumers.is_empty()
            && input.consumers.iter().all(|program| self.programs[program].is_repeatable())
    }
}

impl Flow {
    /// Needs a document whose `[files]` entries do not overlap.
    pub(crate) fn of(document: &Document) -> Result<Self, Error> {
        let mut links = 0;
        let mut count = |more: usize| {
            links += more + 1;
            let message = "the policy links too many paths, programs and principals to each other";
            (links <= MAX_LINKS)
                .then_some(())
                .ok_or_else(|| Error::at(&[], message, "grant directories instead of single files"))
        };
        document
            .files
            .values()
            .try_for_each(|access| count(access.writers.len() * access.readers.len()))?;
        let mut inputs = inputs(document);
        let mut reads = BTreeMap::<GuestPath, BTreeSet<&Name>>::new();
        for (name, program) in &document.programs {
            // What a program may write in a store, it may read, and others may have written.
            let kept = program.write_paths().filter(|path| document.store_of(path).is_some());
            for path in program.read_paths().chain(kept) {
                reads.entry(path.clone()).or_default().insert(name);
            }
        }
        for (path, input) in &mut inputs {
            let consumers = overlapping(path, &reads).flat_map(|(_, names)| names);
            input.consumers = consumers.copied().cloned().collect();
            count(input.consumers.len())?;
        }

        let mut outputs = BTreeMap::new();
        for (name, program) in &document.programs {
            let mut parts = BTreeMap::<GuestPath, Output>::new();
            for written in program.write_paths() {
                for (part, access) in overlapping(written, &document.files) {
                    count(0)?;
                    if !access.readers.is_empty() {
                        parts.entry(part).or_default();
                    }
                }
                for (part, consumers) in overlapping(written, &reads) {
                    count(consumers.len())?;
                    for &consumer in consumers.iter().filter(|consumer| **consumer != name) {
                        let output = parts.entry(part.clone()).or_default();
                        output.consumers.insert(consumer.clone());
                        if waits(document, &document.programs[consumer], program, &part) {
                            output.waiting.insert(consumer.clone());
                        }
                    }
                }
            }
            // Inputs that lie in a writable directory stay frozen, so they are not its output.
            parts.retain(|part, _| part.covering(&inputs).is_none());
            for (part, output) in &mut parts {
                if let Some((_, access)) = part.covering(&document.files) {
                    count(access.readers.len())?;
                    output.readers = access.readers.clone();
                }
            }
            outputs.insert(name.clone(), parts);
        }
        Ok(Self { inputs, outputs })
    }

    pub(crate) fn upstream_of(&self, program: &Name) -> impl Iterator<Item = &Name> {
        self.outputs
            .iter()
            .filter(move |(_, parts)| parts.values().any(|part| part.waiting.contains(program)))
            .map(|(producer, _)| producer)
    }

    /// Leaves out the programs that wait on a cycle.
    pub(crate) fn run_order(&self) -> Vec<&Name> {
        let mut waiting: BTreeMap<&Name, BTreeSet<&Name>> =
            self.outputs.keys().map(|name| (name, self.upstream_of(name).collect())).collect();
        let mut order = Vec::new();
        while let Some((&ready, _)) = waiting.iter().find(|(_, upstream)| upstream.is_empty()) {
            waiting.remove(ready);
            for upstream in waiting.values_mut() {
                upstream.remove(ready);
            }
            order.push(ready);
        }
        order
    }
}

/// In a store, a program that runs once waits for another such, unless it may write there itself.
fn waits(document: &Document, consumer: &Program, producer: &Program, part: &GuestPath) -> bool {
    let both_run_once = !consumer.is_repeatable() && !producer.is_repeatable();
    document.store_of(part).is_none()
        || (both_run_once && !consumer.write_paths().any(|own| own.covers(part)))
}

/// The entries of `map` that overlap `path`, each with the narrower of the two paths.
pub(crate) fn overlapping<'a, T>(
    path: &'a GuestPath,
    map: &'a BTreeMap<GuestPath, T>,
) -> impl Iterator<Item = (GuestPath, &'a T)> {
    let wider = path.ancestors().filter_map(|ancestor| Some((path.clone(), map.get(&ancestor)?)));
    wider.chain(path.select(map).map(|(narrower, value)| (narrower.clone(), value)))
}

/// Writers who share a directory each get one of their own inside it. Otherwise one could probe
/// for the names that another uses, or take a name that a program expects from another.
fn inputs(document: &Document) -> BTreeMap<GuestPath, Input> {
    let mut inputs = BTreeMap::new();
    for (path, access) in &document.files {
        for writer in &access.writers {
            let own = match access.writers.len() {
                1 => Ok(path.clone()),
                _ => path.join(&format!("{writer}/")),
            };
            let input = Input {
                writer: writer.clone(),
                readers: access.readers.clone(),
                consumers: BTreeSet::new(),
            };
            inputs.insert(own.expect("the rules leave room for a name"), input);
        }
    }
    inputs
}

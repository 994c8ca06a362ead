//! Several isolates under one policy, which share no files and reach each other only as services.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    Document, Error, GuestPath, Name, Policy, document::is_default, flow::Flow, rules::paths_of,
};

/// What one of the policy's isolates has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Isolate {
    /// The programs that it runs.
    #[serde(skip_serializing_if = "is_default")]
    pub programs: BTreeSet<Name>,
    /// The stores that it keeps.
    #[serde(skip_serializing_if = "is_default")]
    pub stores: BTreeSet<GuestPath>,
}

impl Document {
    /// The name of the isolate that runs `program`, which is empty where there is one isolate.
    pub fn isolate_of(&self, program: &Name) -> &str {
        self.isolate_where(|isolate| isolate.programs.contains(program))
    }

    /// The same for the store at `path`.
    pub fn isolate_of_store(&self, path: &GuestPath) -> &str {
        self.isolate_where(|isolate| isolate.stores.contains(path))
    }

    fn isolate_where(&self, has: impl Fn(&Isolate) -> bool) -> &str {
        self.isolates.iter().find(|(_, isolate)| has(isolate)).map_or("", |(name, _)| name.as_str())
    }
}

impl Policy {
    /// The isolate that takes a put or a get at `path`, if only one does.
    pub fn isolate_at(&self, path: &GuestPath) -> Option<&str> {
        let stored = self.store_of(path).map(|(store, _)| self.isolate_of_store(store));
        let consumer = || path.covering(self.inputs())?.1.consumers.first();
        stored.or_else(|| Some(self.isolate_of(self.program_at(path).or_else(consumer)?)))
    }
}

pub(crate) fn check(document: &Document, flow: &Flow) -> Result<(), Error> {
    if document.isolates.is_empty() {
        return Ok(());
    }
    each_once(document, "programs", document.programs.keys().map(Name::as_str), |it| {
        it.programs.iter().map(Name::as_str).collect()
    })?;
    each_once(document, "stores", document.stores.keys().map(GuestPath::as_str), |it| {
        it.stores.iter().map(GuestPath::as_str).collect()
    })?;
    if document.rounds.get() > 1 {
        return Err(Error::at(
            &["rounds"],
            "several isolates cannot agree on when a round ends",
            "remove `rounds` or [isolates]",
        ));
    }

    let apart = |program: &Name, path: &GuestPath, there: &str| {
        let here = document.isolate_of(program);
        let message = format!("`{program}` is in the isolate `{here}`, and `{path}` in `{there}`");
        (here == there).then_some(()).ok_or_else(|| {
            Error::at(
                &["programs", program.as_str()],
                message,
                "move one of them, or have the program call a service there",
            )
        })
    };
    for (name, program) in &document.programs {
        for (store, _) in paths_of(program).filter_map(|(_, path)| document.store_of(path)) {
            apart(name, store, document.isolate_of_store(store))?;
        }
        for (path, output) in &flow.outputs[name] {
            output
                .consumers
                .iter()
                .try_for_each(|consumer| apart(consumer, path, document.isolate_of(name)))?;
        }
    }
    for (path, input) in &flow.inputs {
        let home =
            input.consumers.first().map(|first| document.isolate_of(first)).unwrap_or_default();
        input.consumers.iter().try_for_each(|consumer| apart(consumer, path, home))?;
    }
    Ok(())
}

fn each_once<'a>(
    document: &'a Document,
    key: &str,
    all: impl Iterator<Item = &'a str>,
    listed: impl Fn(&'a Isolate) -> Vec<&'a str>,
) -> Result<(), Error> {
    let mut homes: BTreeMap<_, Option<&Name>> = all.map(|item| (item, None)).collect();
    for (name, isolate) in &document.isolates {
        for item in listed(isolate) {
            let message = match homes.get_mut(item).map(|home| home.replace(name)) {
                Some(None) => continue,
                Some(Some(other)) => {
                    format!("`{}` is in the isolate `{other}` already", crate::Printable(item))
                }
                None => format!("`{}` is not one of the policy's {key}", crate::Printable(item)),
            };
            return Err(Error::at(
                &["isolates", name.as_str(), key, item],
                message,
                format!("list each of the {key} in one isolate"),
            ));
        }
    }
    match homes.into_iter().find(|(_, home)| home.is_none()) {
        Some((item, _)) => Err(Error::at(
            &[key, item],
            format!("`{item}` is in no isolate"),
            format!("add it to the `{key}` of one under [isolates]"),
        )),
        None => Ok(()),
    }
}

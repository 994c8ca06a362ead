//! The parts of the file tree that outlive the isolate, and what a policy must keep to for them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    Bytes, Document, Error, GuestPath, Name, Platform, Policy,
    document::is_default,
    rules::{grantable, paths_of},
};

const MAX_STORES: usize = 16;
const MIN_CACHE: Bytes = Bytes(1 << 20);

/// A directory that is kept, sealed, on the host's disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Store {
    /// Who holds its key.
    #[serde(skip_serializing_if = "is_default")]
    pub key: KeySource,
    /// Accepts that the host can put back an older state, as it can with the platform's key.
    #[serde(skip_serializing_if = "is_default")]
    pub insecure_rollback: bool,
    /// Keeps the programs here too, so that a restart needs no provider and no compiling.
    #[serde(skip_serializing_if = "is_default")]
    pub programs: bool,
    /// The memory for its index and unwritten data. The default is 64MiB.
    #[serde(skip_serializing_if = "is_default_cache")]
    pub cache: Bytes,
}

/// Who holds a store's key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum KeySource {
    /// The policy's authority, which also remembers the store's latest state.
    #[default]
    Authority,
    /// This machine's platform, which remembers nothing.
    Platform,
}

impl Default for Store {
    fn default() -> Self {
        Self {
            key: KeySource::default(),
            insecure_rollback: false,
            programs: false,
            cache: Bytes(64 << 20),
        }
    }
}

impl Document {
    /// The store that `path` lies in.
    pub fn store_of(&self, path: &GuestPath) -> Option<(&GuestPath, &Store)> {
        path.covering(&self.stores)
    }

    /// The stores whose key `source` holds.
    pub fn stores_keyed_by(&self, source: KeySource) -> impl Iterator<Item = &GuestPath> {
        self.stores.iter().filter(move |(_, store)| store.key == source).map(|(path, _)| path)
    }

    /// Those of them that the isolate called `isolate` has.
    pub fn stores_in<'a>(
        &'a self,
        isolate: &'a str,
        source: KeySource,
    ) -> impl Iterator<Item = &'a GuestPath> {
        self.stores_keyed_by(source).filter(move |path| self.isolate_of_store(path) == isolate)
    }
}

impl Policy {
    /// The stores that `program` reads or writes, or whose content earlier programs pass on to it.
    pub fn stores_behind(&self, program: &Name) -> BTreeSet<&GuestPath> {
        let (mut seen, mut pending, mut stores) = (BTreeSet::new(), vec![program], BTreeSet::new());
        while let Some(program) = pending.pop() {
            if seen.insert(program) {
                let paths = paths_of(&self.programs[program]);
                stores.extend(paths.filter_map(|(_, path)| Some(self.store_of(path)?.0)));
                pending.extend(self.upstream_of(program));
            }
        }
        stores
    }

    /// Whether `program` may write in a store at `path`, or inside or around it.
    pub fn changes(&self, program: &Name, path: &GuestPath) -> bool {
        let mut written = self.programs[program].write_paths();
        written
            .any(|written| written.intersection(path).is_some() && self.store_of(written).is_some())
    }

    /// Whether `program` may read or write at `path`, or inside or around it.
    pub fn touches(&self, program: &Name, path: &GuestPath) -> bool {
        paths_of(&self.programs[program]).any(|(_, own)| own.intersection(path).is_some())
    }

    /// Whether one of the two programs writes in a store where the other reads or writes.
    pub fn conflict(&self, one: &Name, other: &Name) -> bool {
        let disturbs = |writer, user: &Name| {
            paths_of(&self.programs[user]).any(|(_, path)| self.changes(writer, path))
        };
        !self.stores.is_empty() && (disturbs(one, other) || disturbs(other, one))
    }

    /// Why this policy cannot take over from `old`, whoever approves.
    pub fn obstacle_to_succeeding(&self, old: &Self) -> Option<String> {
        let rekeyed = old.stores.iter().find(|(path, was)| {
            self.stores.get(path).is_some_and(|is| {
                is.key != was.key || self.isolate_of_store(path) != old.isolate_of_store(path)
            })
        });
        if self.digest() == old.digest() {
            Some("the two are the same policy".into())
        } else if old.authority.is_some() && self.authority != old.authority {
            Some("the new policy does not pin the same authority".into())
        } else {
            rekeyed.map(|(path, _)| {
                format!(
                    "the new policy changes who holds the key of {path}, or which isolate has it"
                )
            })
        }
    }
}

pub(crate) fn check(document: &Document) -> Result<(), Error> {
    if document.stores.len() > MAX_STORES {
        let message = format!("a policy has at most {MAX_STORES} stores");
        return Err(Error::at(&["stores"], message, "use directories inside one store"));
    }
    for (path, store) in &document.stores {
        place(document, path)?;
        settings(document, path, store)?;
    }
    let (mut keeping, mut isolates) =
        (document.stores.iter().filter(|(_, store)| store.programs), BTreeSet::new());
    if let Some((path, _)) =
        keeping.find(|(path, _)| !isolates.insert(document.isolate_of_store(path)))
    {
        let at = ["stores", path.as_str(), "programs"];
        return Err(Error::at(
            &at,
            "two stores would keep the programs",
            "leave `programs` in one of them",
        ));
    }
    Ok(())
}

fn place(document: &Document, path: &GuestPath) -> Result<(), Error> {
    let at = ["stores", path.as_str()];
    grantable(&at, path)?;
    if !path.is_directory() {
        return Err(Error::at(&at, "a store is a directory", format!("write `{path}/`")));
    }
    if document.files.get(path).is_some_and(|access| access.writers.len() == 1) {
        let (message, help) = (
            "a store cannot be one input as a whole",
            format!("give the input a directory in it, such as `{path}in/`"),
        );
        return Err(Error::at(&["files", path.as_str()], message, help));
    }
    let granted = document.programs.values().flat_map(paths_of).map(|(_, path)| path);
    let others = document.stores.keys().filter(|other| *other != path);
    let mut wider = granted.chain(document.files.keys()).filter(|it| *it != path).chain(others);
    match wider.find(|wider| wider.covers(path)) {
        Some(wider) => Err(Error::at(
            &at,
            format!("the store `{path}` lies inside `{wider}`"),
            format!("move it out, or grant `{path}` and the rest of `{wider}` apart"),
        )),
        None => Ok(()),
    }
}

fn settings(document: &Document, path: &GuestPath, store: &Store) -> Result<(), Error> {
    let fault = |key: &[&str], message: String, help: &str| {
        Err(Error::at(&[&["stores", path.as_str()], key].concat(), message, help))
    };
    let cannot_seal = document
        .trust
        .platforms()
        .find(|it| matches!(it, Platform::Tdx | Platform::Nitro | Platform::Cca));
    match (store.key, cannot_seal) {
        _ if store.cache.0 < MIN_CACHE.0 => fault(
            &["cache"],
            format!("a store needs a cache of {MIN_CACHE} or more"),
            "leave `cache` out",
        ),
        (KeySource::Authority, _) if document.authority.is_none() => fault(
            &[],
            format!("the authority holds the key of `{path}`, but the policy names none"),
            "add [authority] with the `key` that `cloister authority init` prints, or use `key = \"platform\"`",
        ),
        (KeySource::Authority, _) if store.insecure_rollback => fault(
            &["insecure_rollback"],
            "the authority always refuses a rollback".into(),
            "remove `insecure_rollback`",
        ),
        (KeySource::Platform, Some(platform)) => fault(
            &["key"],
            format!("{platform} has no key to seal with"),
            "use `key = \"authority\"`",
        ),
        (KeySource::Platform, None) if !store.insecure_rollback => fault(
            &["key"],
            format!("with the platform's key, the host can put back an older `{path}` unnoticed"),
            "use `key = \"authority\"`, or accept that with `insecure_rollback = true`",
        ),
        _ => Ok(()),
    }
}

fn is_default_cache(cache: &Bytes) -> bool {
    *cache == Store::default().cache
}

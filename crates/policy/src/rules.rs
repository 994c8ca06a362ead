//! What a policy must keep to, beyond its syntax.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Credential, Document, Error, GuestPath, Name, Printable, Program,
    flow::{Flow, overlapping},
    isolates, service, store, suggest,
};

const MAX_PROGRAMS: usize = 256;
const MAX_PATHS_PER_PROGRAM: usize = 1024;
const MAX_GRANT_LEN: usize = 1024;
const MAX_GRANT_DEPTH: usize = 32;
const RESERVED: [&str; 2] = ["programs", "dev"];

pub(crate) fn check(document: &Document) -> Result<Flow, Error> {
    header(document)?;
    principals(document)?;
    files(document)?;
    for (name, program) in &document.programs {
        program_keys(document, name, program)?;
    }
    store::check(document)?;
    files_are_not_directories(document)?;

    let flow = Flow::of(document)?;
    let inputs_and_outputs = flow
        .inputs
        .keys()
        .chain(flow.outputs.values().flat_map(BTreeMap::keys))
        .chain(document.stores.keys());
    let sources = inputs_and_outputs.map(|path| (path.clone(), ())).collect();
    for (name, program) in &document.programs {
        reads_have_a_source(document, &sources, name, program)?;
        inputs_stay_frozen(document, &flow, name, program)?;
        service::check(document, &flow, name, program)?;
    }
    isolates::check(document, &flow)?;
    pipeline_has_a_start(document, &flow)?;
    Ok(flow)
}

fn header(document: &Document) -> Result<(), Error> {
    if document.version != 1 {
        return Err(Error::at(
            &["version"],
            format!("this release reads policies of version 1, not {}", document.version),
            "upgrade Cloister, or write `version = 1`",
        ));
    }
    document.trust.check()?;
    let is_canonical = |name: &str| {
        rustls_pki_types::DnsName::try_from(name).is_ok()
            && name == name.to_lowercase()
            && !name.ends_with('.')
            && !name.ends_with(".internal")
    };
    if let Some(name) = document.insecure_public_names.iter().find(|name| !is_canonical(name)) {
        return Err(Error::at(
            &["insecure_public_names", name],
            format!("`{}` is not a public DNS name", Printable(name)),
            "write it in lower case, as in `isolate.example.com`",
        ));
    }
    if document.programs.len() > MAX_PROGRAMS {
        return Err(Error::at(
            &["programs"],
            format!("a policy has at most {MAX_PROGRAMS} programs"),
            "split the computation over several policies",
        ));
    }
    let every_run_counts = document.programs.values().all(|program| !program.is_repeatable());
    if document.rounds.get() > 1 && (document.programs.is_empty() || !every_run_counts) {
        return Err(Error::at(
            &["rounds"],
            "a round ends when each program has run once, which cannot be told here",
            "use `rounds` only with programs, and not together with services or `runs = \"many\"`",
        ));
    }
    Ok(())
}

fn principals(document: &Document) -> Result<(), Error> {
    let mut owners = BTreeMap::<&[u8], &Name>::new();
    for (name, principal) in &document.principals {
        let credential = match &principal.credential {
            Credential::Key(id) => id.as_ref(),
            Credential::Ca(authority) => authority.0.as_ref(),
        };
        if let Some(first) = owners.insert(credential, name) {
            return Err(Error::at(
                &["principals", name.as_str()],
                format!("`{first}` and `{name}` have the same key"),
                "give each its own with `cloister keygen`, or grant both roles to one name",
            ));
        }
    }
    match document
        .insecure_threshold
        .filter(|needed| needed.get() as usize > document.principals.len())
    {
        Some(needed) => Err(Error::at(
            &["insecure_threshold"],
            format!(
                "{needed} must approve, but there are only {} principals",
                document.principals.len()
            ),
            "leave it out, so that all must",
        )),
        None => Ok(()),
    }
}

fn files(document: &Document) -> Result<(), Error> {
    for (path, access) in &document.files {
        let at = ["files", path.as_str()];
        grantable(&at, path)?;
        known(document, &at, "writers", &access.writers)?;
        known(document, &at, "readers", &access.readers)?;
        if let Some((wider, _)) = path.covering(&document.files).filter(|(wider, _)| *wider != path)
        {
            return Err(Error::at(
                &at,
                format!("`{path}` overlaps `{wider}`"),
                "keep one of the two, or move one so that each path has a single entry",
            ));
        }
        if access.writers.len() > 1 && !path.is_directory() {
            return Err(Error::at(
                &["files", path.as_str(), "writers"],
                format!("`{path}` is one file, so it can have only one writer"),
                "give each writer a file, or end the path with `/` to give each a directory in it",
            ));
        }
    }
    Ok(())
}

fn program_keys(document: &Document, name: &Name, program: &Program) -> Result<(), Error> {
    let name = name.as_str();
    let at = ["programs", name];
    known(document, &at, "provider", [&program.provider])?;
    known(document, &at, "readers", &program.readers)?;
    known(document, &at, "started_by", &program.started_by)?;
    if program.started_by.is_empty() && program.listen.is_none() {
        let message = format!("nobody may start `{name}`");
        return Err(Error::at(
            &["programs", name, "started_by"],
            message,
            "name a principal in `started_by`",
        ));
    }
    if paths_of(program).count() > MAX_PATHS_PER_PROGRAM {
        let message = format!("a program names at most {MAX_PATHS_PER_PROGRAM} paths");
        return Err(Error::at(&at, message, "grant directories instead of single files"));
    }
    for (key, path) in paths_of(program) {
        let at = ["programs", name, key, path.as_str()];
        grantable(&at, path)?;
        if key.starts_with("std") && path.is_directory() {
            return Err(Error::at(&at, format!("`{key}` must be a file"), "name a file in it"));
        }
    }
    let bad_name = |variable: &String| variable.is_empty() || variable.contains(['=', '\0']);
    let mut values = program.args.iter().chain(program.env.values());
    if program.env.keys().any(bad_name) || values.any(|value| value.contains('\0')) {
        return Err(Error::at(
            &at,
            format!("`args` or `env` of `{name}` holds what no program can be given"),
            "remove NUL characters, and give each variable a name without `=`",
        ));
    }
    Ok(())
}

/// Catches the commonest slip, a directory without its slash, which would silently grant nothing.
fn files_are_not_directories(document: &Document) -> Result<(), Error> {
    let mut places = BTreeMap::new();
    for (name, program) in &document.programs {
        for (key, path) in paths_of(program) {
            places.insert(path.clone(), vec!["programs", name.as_str(), key, path.as_str()]);
        }
    }
    places.extend(document.files.keys().map(|path| (path.clone(), vec!["files", path.as_str()])));
    places.extend(document.stores.keys().map(|path| (path.clone(), vec!["stores", path.as_str()])));
    for path in places.keys() {
        if let Some(file) = path.files_in_the_way().find(|file| places.contains_key(file)) {
            return Err(Error::at(
                &places[&file],
                format!("`{file}` names a file, but `{path}` needs it to be a directory"),
                format!("write `{file}/` to mean the directory"),
            ));
        }
    }
    Ok(())
}

fn reads_have_a_source(
    document: &Document,
    sources: &BTreeMap<GuestPath, ()>,
    name: &Name,
    program: &Program,
) -> Result<(), Error> {
    for (key, path) in paths_of(program).filter(|(key, _)| matches!(*key, "reads" | "stdin")) {
        let has_source = overlapping(path, sources).next().is_some()
            || program.writes.iter().any(|written| written.intersection(path).is_some());
        if !has_source {
            let entries = document.files.keys().map(GuestPath::as_str);
            let help = match suggest(path.as_str(), entries.filter(|other| *other != path.as_str()))
            {
                Some(meant) => format!("did you mean `{}`?", Printable(meant)),
                None => "give it a writer under [files], or a program that writes it".into(),
            };
            let message = format!("`{name}` reads `{path}`, but nothing is ever put there");
            return Err(Error::at(&["programs", name.as_str(), key, path.as_str()], message, help));
        }
    }
    Ok(())
}

/// Outside a store, a program may write beside an input that it reads, which stands there read-only.
fn inputs_stay_frozen(
    document: &Document,
    flow: &Flow,
    name: &Name,
    program: &Program,
) -> Result<(), Error> {
    let reads = program.read_paths().map(|path| (path.clone(), ())).collect();
    for (key, written) in paths_of(program).filter(|(key, _)| !matches!(*key, "reads" | "stdin")) {
        for (shared, input) in overlapping(written, &flow.inputs) {
            if shared == *written
                || shared.covering(&reads).is_none()
                || document.store_of(written).is_some()
            {
                return Err(Error::at(
                    &["programs", name.as_str(), key, written.as_str()],
                    format!(
                        "`{name}` could overwrite `{shared}`, which is `{}`'s input",
                        input.writer
                    ),
                    "inputs freeze once they are put: let the program write somewhere else",
                ));
            }
        }
    }
    Ok(())
}

fn pipeline_has_a_start(document: &Document, flow: &Flow) -> Result<(), Error> {
    let order = flow.run_order();
    let stuck: Vec<_> = document.programs.keys().filter(|name| !order.contains(name)).collect();
    match stuck.first() {
        None => Ok(()),
        Some(first) => Err(Error::at(
            &["programs", first.as_str(), "reads"],
            format!("{} wait for each other's outputs", Name::list(stuck.iter().copied())),
            "narrow `reads`: a program can already read back what it writes itself",
        )),
    }
}

pub(crate) fn grantable(at: &[&str], path: &GuestPath) -> Result<(), Error> {
    if path.parts().next().is_none_or(|top| RESERVED.contains(&top)) {
        let message =
            format!("`{path}` cannot be granted: /programs/ and /dev/ are the isolate's own");
        return Err(Error::at(
            at,
            message,
            "use a directory of your own, such as `/in/` or `/out/`",
        ));
    }
    let text = path.as_str();
    let padded = path.parts().any(|part| part.trim() != part);
    if text.len() > MAX_GRANT_LEN
        || path.parts().count() > MAX_GRANT_DEPTH
        || padded
        || text.contains('*')
        || path.to_string() != text
    {
        return Err(Error::at(
            at,
            format!("`{path}` is not a path that a policy can name"),
            format!(
                "use up to {MAX_GRANT_LEN} bytes and {MAX_GRANT_DEPTH} levels, without `*`, control characters or spaces around a \
                 name; a trailing `/` covers a whole directory"
            ),
        ));
    }
    Ok(())
}

pub(crate) fn known<'a>(
    document: &Document,
    table: &[&str],
    key: &str,
    names: impl IntoIterator<Item = &'a Name>,
) -> Result<(), Error> {
    let Some(name) = names.into_iter().find(|name| !document.principals.contains_key(*name)) else {
        return Ok(());
    };
    let help = match suggest(name.as_str(), document.principals.keys().map(Name::as_str)) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("add it with `cloister policy add-principal {name}`"),
    };
    let at = [table, &[key, name.as_str()]].concat();
    Err(Error::at(&at, format!("unknown principal `{name}`"), help))
}

/// Every path that `program` names, with the key that it stands under.
pub(crate) fn paths_of(program: &Program) -> impl Iterator<Item = (&'static str, &GuestPath)> {
    let lists: [(_, &BTreeSet<_>); 2] = [("reads", &program.reads), ("writes", &program.writes)];
    let streams =
        [("stdin", &program.stdin), ("stdout", &program.stdout), ("stderr", &program.stderr)];
    let listed =
        lists.into_iter().flat_map(|(key, paths)| paths.iter().map(move |path| (key, path)));
    listed.chain(streams.into_iter().filter_map(|(key, path)| Some((key, path.as_ref()?))))
}

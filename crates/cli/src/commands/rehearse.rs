//! `cloister rehearse`.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use cloister_client::{Error, Progress, Upload};
use cloister_policy::{Digest, Document, GuestPath, Name, Policy, Principal};
use cloister_wire::{Listed, Outcome, Refusal};
use serde::Serialize;

use super::{principal::require_success, stage::Stage};
use crate::{
    args::{Common, FilePair},
    failure::Failure,
    files, output,
};

/// Outputs up to this size are shown as well as saved, if there are few.
const MAX_SHOWN: u64 = 2048;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The sample inputs, laid out as in the isolate: SAMPLES/in/acme.csv stands for /in/acme.csv
    #[arg(default_value = "samples")]
    samples: PathBuf,
    /// Use this file or directory for an input or a program (repeatable)
    #[arg(long, value_name = "LOCAL::REMOTE")]
    put: Vec<FilePair>,
    /// Where to save the outputs; the next rehearsal empties it
    #[arg(long, value_name = "DIR", default_value = "rehearsal")]
    out: PathBuf,
}

#[derive(Default, Serialize)]
struct Report {
    runs: Vec<RunReport>,
    /// What each principal may get.
    outputs: BTreeMap<Name, Vec<Listed>>,
}

#[derive(Serialize)]
struct RunReport {
    program: Name,
    outcome: Option<Outcome>,
    stderr: String,
}

pub(super) fn run(args: &Args, common: &Common) -> Result<(), Failure> {
    let policy = files::policy(&common.policy)?;
    let puts = samples(args, &policy, common.policy.parent().unwrap_or(Path::new("")))?;
    clear(&args.out)?;
    let (document, observer) = observed(&policy)?;
    let stage = Stage::set(document)?;
    let say = |text: String| if common.json { Ok(()) } else { output::print(text) };

    for (writer, local, remote) in puts {
        let mut client = stage.client(writer.as_str())?;
        let upload = Upload::open(&local, client.destination(&remote))?;
        say(format!("{writer} puts {} as {}", local.display(), upload.remote()))?;
        client.put(upload, &stage.ledger, &Progress::none())?;
    }

    let mut report = Report::default();
    for program in policy.run_order() {
        let rules = &stage.policy.programs[program];
        if rules.listen.is_some() {
            say(format!(
                "{program} is a service, which only programs call here; try it with `cloister run --listen`"
            ))?;
            continue;
        }
        let starter = rules.started_by.first().unwrap_or(&observer);
        say(format!("{starter} starts {program}"))?;
        stage.client(starter.as_str())?.exec(program)?;

        let mut watching = stage.client(observer.as_str())?;
        let outcome = watching.run(program, None)?.salts.outcome.map(|opening| opening.outcome);
        let mut stderr = Vec::new();
        if let Some(Ok(download)) = rules.stderr.as_ref().map(|path| watching.get(path, None)) {
            download.write_to(&mut stderr, &Progress::none())?;
        }
        let stderr = String::from_utf8_lossy(&stderr).into_owned();
        output::note(output::indented(&stderr, &format!("  {program}: ")));
        if let Some(outcome) = outcome.as_ref().filter(|outcome| outcome.ending.is_success()) {
            say(format!("{program} {} after {} ms", outcome.ending, outcome.milliseconds))?;
        }
        if outcome.is_none() {
            output::note(format_args!(
                "how {program} ended is hidden even here, since it writes beside an input; try it with `cloister run`"
            ));
        }
        report.runs.push(RunReport { program: program.clone(), outcome, stderr });
    }

    for reader in policy.principals.keys() {
        report.outputs.insert(reader.clone(), collect(&stage, &policy, reader, &args.out)?);
    }
    output::report(common, &report, describe(&report.outputs, &args.out))?;
    let mut outcomes =
        report.runs.iter().filter_map(|run| Some((&run.program, run.outcome.as_ref()?)));
    outcomes.try_for_each(|(program, outcome)| require_success(program, &outcome.ending))
}

/// Empties the directory of an earlier rehearsal, and refuses any other that holds something.
fn clear(out: &Path) -> Result<(), Failure> {
    let marker = out.join(".rehearsal");
    if marker.exists() {
        fs::remove_dir_all(out)?;
    } else if fs::read_dir(out).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Failure::usage(format_args!(
            "{} holds files that no rehearsal made",
            out.display()
        ))
        .help("give --out a new directory"));
    }
    fs::create_dir_all(out)?;
    Ok(fs::write(marker, "The next rehearsal empties this directory.\n")?)
}

/// Who puts which local file where.
fn samples<'a>(
    args: &Args,
    policy: &'a Policy,
    beside: &Path,
) -> Result<Vec<(&'a Name, PathBuf, GuestPath)>, Failure> {
    let mut given = Vec::new();
    for FilePair { local, remote } in &args.put {
        let remote = remote.as_ref().ok_or_else(|| Failure::usage("--put takes LOCAL::REMOTE"))?;
        let known = |path: &GuestPath| {
            path.covering(policy.inputs()).is_some() || policy.program_at(path).is_some()
        };
        let remote =
            [remote.clone(), remote.to_directory()].into_iter().find(known).ok_or_else(|| {
                Failure::usage(format_args!("{remote} is neither an input nor a program"))
                    .help("`cloister policy explain` lists them")
            })?;
        let root = |path: &GuestPath| {
            path.covering(policy.inputs()).map_or(path, |(root, _)| root).clone()
        };
        if given.iter().any(|(_, other)| root(other) == root(&remote)) {
            let message = format!("--put names {} twice, and an input is put once", root(&remote));
            return Err(
                Failure::usage(message).help("gather the files in a directory, and put that")
            );
        }
        given.push((local.clone(), remote));
    }
    let sample = |root: &GuestPath| match given.iter().find(|(_, remote)| root.covers(remote)) {
        Some(pair) => Some(pair.clone()),
        None => Some((args.samples.join(&root.as_str()[1..]), root.clone()))
            .filter(|(local, _)| local.exists()),
    };
    let lacking = |path: &GuestPath, usual: PathBuf| {
        Failure::usage(format_args!("there is no sample for {path}"))
            .help(format_args!("create {}, or pass --put LOCAL::{path}", usual.display()))
    };

    let mut puts = Vec::new();
    for (name, program) in &policy.programs {
        let (remote, usual) = (GuestPath::of_program(name), beside.join(format!("{name}.wasm")));
        let local = (sample(&remote).map(|(local, _)| local))
            .or_else(|| usual.exists().then(|| usual.clone()))
            .or_else(|| {
                [beside, &args.samples]
                    .into_iter()
                    .find_map(|directory| module_in(directory, program.digest))
            });
        puts.push((&program.provider, local.ok_or_else(|| lacking(&remote, usual))?, remote));
    }
    for (path, input) in policy.inputs() {
        match sample(path) {
            Some((local, remote)) => puts.push((&input.writer, local, remote)),
            None if input.consumers.is_empty() => {}
            None => return Err(lacking(path, args.samples.join(&path.as_str()[1..]))),
        }
    }
    Ok(puts)
}

fn module_in(directory: &Path, digest: Digest) -> Option<PathBuf> {
    let mut paths = fs::read_dir(directory.join("."))
        .ok()?
        .flatten()
        .map(|entry| directory.join(entry.file_name()));
    paths.find(|path| {
        path.extension().is_some_and(|extension| extension == "wasm")
            && files::program(path).is_ok_and(|wasm| Digest::of(wasm) == digest)
    })
}

/// The policy for one round, with one more principal who may read each program's standard error and
/// outputs, and so its outcome. What each program can touch stays the same.
fn observed(policy: &Policy) -> Result<(Document, Name), Failure> {
    let mut document = (**policy).clone();
    let observer: Name = format!("rehearsal-{}", &policy.digest().to_string()[7..15])
        .parse()
        .map_err(Failure::other)?;
    document.principals.insert(observer.clone(), Principal::with_key(policy.digest()));
    document.rounds = std::num::NonZeroU32::MIN;

    let mut watched = Vec::new();
    for (name, program) in &mut document.programs {
        // With the code known to all, a crash names the functions that it happened in.
        program.readers = document.principals.keys().cloned().collect();
        let own_stderr = format!("/{observer}/{name}").parse().map_err(Failure::other)?;
        watched.push(program.stderr.get_or_insert(own_stderr).clone());
        watched.extend(policy.outputs_of(name).map(|(path, _)| path.clone()));
    }
    watched.sort();
    for path in watched.iter().filter(|path| path.select(policy.inputs()).next().is_none()) {
        let entry = path.covering(&document.files).map_or(path, |(entry, _)| entry).clone();
        let inner: Vec<_> = entry.select(&document.files).map(|(inner, _)| inner.clone()).collect();
        let mut merged = document.files.get(&entry).cloned().unwrap_or_default();
        merged.readers.extend(
            inner
                .iter()
                .filter_map(|inner| document.files.remove(inner))
                .flat_map(|access| access.readers),
        );
        merged.readers.insert(observer.clone());
        document.files.insert(entry, merged);
    }
    Ok((document, observer))
}

/// Saves what the real policy lets `reader` get.
fn collect(
    stage: &Stage,
    policy: &Policy,
    reader: &Name,
    out: &Path,
) -> Result<Vec<Listed>, Failure> {
    let mut client = stage.client(reader.as_str())?;
    let mut listed = Vec::new();
    for (path, _) in policy.files.iter().filter(|(_, access)| access.readers.contains(reader)) {
        let local = out.join(&path.as_str()[1..]);
        let download = match client.get(path, None) {
            Err(Error::Refused(Refusal::NotFound { .. })) => continue,
            download => download?,
        };
        fs::create_dir_all(local.parent().unwrap_or(out))?;
        download.save(&local, false, &Progress::none())?;
        listed.extend(
            client.list(path, None)?.entries.into_iter().filter(|entry| !entry.path.is_directory()),
        );
    }
    Ok(listed)
}

fn describe(outputs: &BTreeMap<Name, Vec<Listed>>, out: &Path) -> String {
    let mut files = BTreeMap::<_, (u64, Vec<&Name>)>::new();
    for (reader, listed) in outputs {
        for Listed { path, size } in listed {
            files.entry(path).or_insert((*size, Vec::new())).1.push(reader);
        }
    }
    let few = files.len() <= 5;
    let mut text = String::new();
    for (path, (size, readers)) in files.iter().take(50) {
        let local = out.join(&path.as_str()[1..]);
        text +=
            &format!("{} would get {path} ({size} bytes)\n", Name::list(readers.iter().copied()));
        if few && *size <= MAX_SHOWN {
            text += &output::indented(fs::read_to_string(local).unwrap_or_default(), "  ");
        }
    }
    match files.len() {
        0 => "nobody would get anything".into(),
        count => text + &format!("saved {count} of the parties' files under {}", out.display()),
    }
}

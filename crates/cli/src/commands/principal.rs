//! A principal's commands. Each attests the isolate first.

use std::{
    fmt::Write as _,
    io::{self, BufRead, IsTerminal, Write},
    path::{Path, PathBuf},
};

use cloister_channel::Identity;
use cloister_client::{Client, Error, Ledger, Proxy, Upload};
use cloister_policy::{GuestPath, Name, Platform, Policy, Program, suggest};
use cloister_wire::{Ending, InputState, ProgramState, Refusal, Run};
use indicatif::HumanBytes;
use serde_json::json;

use crate::{
    args::Common,
    failure::Failure,
    files::{self, Audience},
    output,
};

/// The most that is shown on a terminal, for which it has to be held whole and escaped.
const MAX_SHOWN: u64 = 16 << 20;

#[derive(clap::Args)]
pub(crate) struct Put {
    /// A file, a directory, or - for standard input
    local: PathBuf,
    /// Where it goes: an input of yours, or /programs/NAME
    remote: GuestPath,
    /// Give an input to this instance although another has had it
    #[arg(long)]
    again: bool,
}

#[derive(clap::Args)]
pub(crate) struct Get {
    /// A file, or a directory, of which you get what you may read
    remote: GuestPath,
    /// Where to save it [default: standard output]
    local: Option<PathBuf>,
    /// Let the files of a directory replace different files of the same name
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    round: Round,
}

#[derive(clap::Args)]
pub(crate) struct Ls {
    /// A file or a directory
    #[arg(default_value = "/")]
    remote: GuestPath,
    #[command(flatten)]
    round: Round,
}

#[derive(clap::Args)]
pub(crate) struct Exec {
    /// The program's name in the policy
    program: Name,
    /// Save the receipt, and your salts for it as FILE.salts
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Receipt {
    /// The program's name in the policy
    program: Name,
    /// Where to save it; your salts go to FILE.salts
    file: PathBuf,
    #[command(flatten)]
    round: Round,
}

#[derive(clap::Args)]
pub(crate) struct Connect {
    /// A loopback address and a port, or the path of a Unix socket
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// Lead to this service, instead of the isolate's own requests
    #[arg(long, value_name = "NAME", conflicts_with = "again")]
    service: Option<Name>,
    /// Give inputs to an instance although another has had them
    #[arg(long)]
    again: bool,
}

#[derive(clap::Args)]
struct Round {
    /// The round [default: the latest that has an answer]
    #[arg(long = "round", value_name = "N")]
    number: Option<u32>,
}

pub(super) fn put(args: &Put, common: &Common) -> Result<(), Failure> {
    let ledger = Ledger::of_this_user()?.allow_again(args.again);
    let is_piped = args.local == Path::new("-");
    if is_piped && io::stdin().lock().fill_buf().is_ok_and(<[u8]>::is_empty) {
        let help = "check the command before the pipe; to give an empty input, put an empty file";
        return Err(Failure::other("standard input is empty, and an input is put once").help(help));
    }
    let mut client = connect(common)?;
    let remote = client.destination(&args.remote);
    let upload = match is_piped {
        true => Upload::stream("standard input".as_ref(), io::stdin(), None, remote)?,
        false => Upload::open(&args.local, remote)?,
    };
    let remote = upload.remote().clone();
    let stored =
        output::with_progress(upload.size(), |progress| client.put(upload, &ledger, progress));
    let stored = stored.map_err(|error| match error {
        Error::Refused(Refusal::Denied { .. }) => {
            Failure::from(error).help(what_may_be_put(&client))
        }
        other => other.into(),
    })?;

    let files = stored.opening.entries.iter().filter(|entry| !entry.path.is_directory());
    let (count, bytes) = (files.clone().count(), files.map(|entry| entry.size).sum::<u64>());
    let json = json!({"path": remote, "round": stored.round, "files": count, "bytes": bytes, "commitment": stored.opening.commitment()});
    let count = if remote.is_directory() {
        format!("{count} file{}, ", if count == 1 { "" } else { "s" })
    } else {
        String::new()
    };
    let round = in_round(&client, stored.round);
    output::report(
        common,
        &json,
        format_args!("put {remote} ({count}{}){round}", HumanBytes(bytes)),
    )
}

pub(super) fn get(args: &Get, common: &Common) -> Result<(), Failure> {
    let mut client = connect(common)?;
    let has_rounds = client.policy().rounds.get() > 1;
    let round = args.round.checked(&client)?;
    let download = client.get(&args.remote, round)?;
    let (size, round, failed) = (download.size(), download.round, download.failed.clone());
    if let Some(program) = &failed {
        output::note(format_args!("warning: {program} did not succeed, so this may be incomplete"));
    }
    if let Some(round) = round.filter(|_| has_rounds) {
        output::note(format_args!("from round {round}"));
    }

    match args.local.as_deref().filter(|local| *local != Path::new("-")) {
        Some(local) => {
            let saved =
                output::with_progress(size, |progress| download.save(local, args.force, progress))?;
            match common.json {
                true => output::print_json(
                    &json!({"path": args.remote, "saved": saved, "round": round, "failed": failed}),
                ),
                false => Ok(()),
            }
        }
        None if io::stdout().is_terminal() => {
            if size.is_none_or(|size| size > MAX_SHOWN) {
                return Err(Failure::usage("that is too much for a terminal")
                    .help("give LOCAL, or redirect the output"));
            }
            let mut content = Vec::new();
            output::with_progress(size, |progress| download.write_to(&mut content, progress))?;
            output::print(String::from_utf8_lossy(&content))
        }
        None => Ok(output::with_progress(size, |progress| {
            download.write_to(&mut raw_stdout()?, progress).map_err(Failure::from)
        })?),
    }
}

pub(super) fn ls(args: &Ls, common: &Common) -> Result<(), Failure> {
    let mut client = connect(common)?;
    let listing = client.list(&args.remote, args.round.checked(&client)?)?;
    if client.policy().rounds.get() > 1 {
        output::note(format_args!("from round {}", listing.round));
    }
    let mut text = String::new();
    for entry in &listing.entries {
        let size = if entry.path.is_directory() { "-".into() } else { entry.size.to_string() };
        let _ = writeln!(text, "{size:>12}  {}", entry.path);
    }
    output::report(common, &listing, text)
}

pub(super) fn status(common: &Common) -> Result<(), Failure> {
    let mut client = connect(common)?;
    let status = client.status()?;
    let (policy, isolate) = (client.policy(), client.isolate());
    let (instance, platform) = (isolate.subject().instance_key, isolate.claims().platform);

    let mut text = format!(
        "policy    {}\ninstance  {instance} on {platform}\nyou       {}\nround     {} of {}\n",
        policy.digest(),
        status.principal,
        status.round,
        policy.rounds
    );
    for input in &status.inputs {
        let state = if input.state == InputState::Present { "is in" } else { "is missing" };
        let _ = writeln!(text, "input     {} from {} {state}", input.path, input.writer);
    }
    for program in &status.programs {
        let state = match program.state {
            ProgramState::Missing => {
                &format!("is missing, from {}", policy.programs[&program.name].provider)
            }
            ProgramState::Waiting => "is waiting for its inputs",
            ProgramState::Ready => "is ready",
            ProgramState::Running => "is running",
            ProgramState::Serving => "is serving",
            ProgramState::Ended => "has ended",
        };
        let outcome = program.outcome.as_ref().map(|outcome| {
            format!(
                "; {}it {}",
                if policy.programs[&program.name].listen.is_some() {
                    "when it last failed, "
                } else {
                    ""
                },
                outcome.ending
            )
        });
        let _ = writeln!(text, "program   {} {state}{}", program.name, outcome.unwrap_or_default());
    }
    let json = json!({
        "policy": policy.digest(), "instance": instance, "platform": platform, "principal": status.principal,
        "round": status.round, "rounds": policy.rounds, "inputs": status.inputs, "programs": status.programs,
    });
    output::report(common, &json, text)
}

pub(super) fn exec(args: &Exec, common: &Common) -> Result<(), Failure> {
    args.receipt.as_deref().map(files::check_writable).transpose()?;
    let mut client = connect(common)?;
    let run = client.exec(known_command(client.policy(), &args.program)?)?;
    args.receipt.as_deref().map(|path| save(&run, path)).transpose()?;

    let (program, statement) = (&args.program, &run.receipt.statement);
    let outcome = run.salts.outcome.as_ref().map(|opening| &opening.outcome);
    let round = in_round(&client, statement.round);
    let text = match outcome {
        Some(it) if it.ending.is_success() => {
            format!(
                "{program} {}{round} ({} ms, {} of memory)",
                it.ending,
                it.milliseconds,
                HumanBytes(it.memory)
            )
        }
        Some(_) => String::new(),
        None => format!(
            "{program} has run{round}; only those who may read all of its outputs learn how it ended"
        ),
    };
    output::report(
        common,
        &json!({"program": program, "round": statement.round, "run": statement.run, "outcome": outcome}),
        text,
    )?;
    outcome.map_or(Ok(()), |outcome| require_success(program, &outcome.ending))
}

pub(super) fn receipt(args: &Receipt, common: &Common) -> Result<(), Failure> {
    let mut client = connect(common)?;
    let run =
        client.run(known_command(client.policy(), &args.program)?, args.round.checked(&client)?)?;
    save(&run, &args.file)?;
    match common.json {
        true => output::print_json(&json!({"receipt": args.file, "salts": salts_path(&args.file)})),
        false => Ok(()),
    }
}

pub(super) fn proxy(args: &Connect, common: &Common) -> Result<(), Failure> {
    let (address, policy, identity) = credentials(common)?;
    if let Some(name) = &args.service
        && known_program(&policy, name)?.is_some_and(|program| program.listen.is_none())
    {
        return Err(Failure::usage(format_args!("{name} is not a service"))
            .help("start it with `cloister exec`"));
    }
    let proxy = Proxy::open(
        &args.listen,
        address,
        policy,
        args.service.clone(),
        &identity,
        Ledger::of_this_user()?.allow_again(args.again),
    )?;
    warn_if_unprotected(proxy.isolate.claims().platform);
    output::listening(common, proxy.address(), json!({}))?;
    proxy.serve(output::warn)
}

pub(super) fn require_success(program: &Name, ending: &Ending) -> Result<(), Failure> {
    let help = match ending {
        Ending::Exit(0) => return Ok(()),
        Ending::MemoryLimit(_) => "a policy can raise `memory` under [limits]",
        Ending::FileLimit(_) => "a policy can raise `files` under [limits]",
        Ending::TimeLimit(_) => "a policy can raise `time` under [limits]",
        Ending::UpstreamFailed(_) => {
            "try the earlier program on samples, with `cloister rehearse` or `cloister run`"
        }
        _ => {
            "see its standard error, which `cloister rehearse` shows and a policy can keep with `stderr`"
        }
    };
    Err(Failure::other(format_args!("{program} {ending}")).help(help))
}

pub(super) fn salts_path(receipt: &Path) -> PathBuf {
    receipt.with_added_extension("salts")
}

pub(super) fn warn_if_unprotected(platform: Platform) {
    if platform == Platform::InsecureDev {
        output::note(
            "warning: the platform is insecure_dev, so nothing protects the data from the host",
        );
    }
}

fn credentials(common: &Common) -> Result<(&str, Policy, Identity), Failure> {
    let policy = files::policy(&common.policy)?;
    let identity = files::identity(common, &policy)?;
    let missing = || {
        Failure::usage("no isolate was given")
            .help("pass --isolate HOST:PORT, or set CLOISTER_ISOLATE")
    };
    Ok((common.isolate.as_deref().ok_or_else(missing)?.trim(), policy, identity))
}

fn connect(common: &Common) -> Result<Client, Failure> {
    let (address, policy, identity) = credentials(common)?;
    let client = Client::connect(address, policy, &identity)?;
    warn_if_unprotected(client.isolate().claims().platform);
    Ok(client)
}

/// The salts stay apart, so that the receipt can be shown to anyone.
fn save(run: &Run, path: &Path) -> Result<(), Failure> {
    let receipt = serde_json::to_string_pretty(&run.receipt).map_err(Failure::other)?;
    files::replace(path, &(receipt + "\n"), Audience::Anyone)?;
    if path.is_file() {
        let salts = serde_json::to_string(&run.salts).map_err(Failure::other)?;
        files::replace(&salts_path(path), &(salts + "\n"), Audience::OwnerAlone)?;
    }
    Ok(())
}

fn what_may_be_put(client: &Client) -> String {
    let (policy, me) = (client.policy(), client.principal());
    let inputs = policy.inputs().iter().filter(|(_, input)| Some(&input.writer) == me);
    let programs = policy.programs.iter().filter(|(_, program)| Some(&program.provider) == me);
    let paths = inputs
        .map(|(path, _)| path.clone())
        .chain(programs.map(|(name, _)| GuestPath::of_program(name)));
    match paths.map(|path| path.to_string()).collect::<Vec<_>>() {
        none if none.is_empty() => "the policy gives you nothing to put".into(),
        paths => format!("you may put {}", paths.join(", ")),
    }
}

fn known_command<'a>(policy: &Policy, name: &'a Name) -> Result<&'a Name, Failure> {
    match known_program(policy, name)?.and_then(|program| program.listen.as_ref()) {
        Some(_) => Err(Failure::usage(format_args!(
            "{name} is a service, which starts by itself and has no receipts"
        ))
        .help(format_args!("call it through `cloister connect --service {name}`"))),
        None => Ok(name),
    }
}

/// Fails only where it has a better guess.
fn known_program<'a>(policy: &'a Policy, name: &Name) -> Result<Option<&'a Program>, Failure> {
    let programs = &policy.programs;
    match suggest(name.as_str(), programs.keys().map(Name::as_str))
        .filter(|_| !programs.contains_key(name))
    {
        Some(meant) => Err(Failure::from(&Refusal::UnknownProgram { program: name.clone() })
            .help(format_args!("did you mean `{meant}`?"))),
        None => Ok(programs.get(name)),
    }
}

impl Round {
    fn checked(&self, client: &Client) -> Result<Option<u32>, Failure> {
        let last = client.policy().rounds.get();
        match self.number {
            Some(number) if !(1..=last).contains(&number) => {
                Err(Failure::usage(format_args!("there is no round {number}"))
                    .help(format_args!("the policy's rounds go from 1 to {last}")))
            }
            number => Ok(number),
        }
    }
}

fn in_round(client: &Client, round: u32) -> String {
    if client.policy().rounds.get() > 1 { format!(" in round {round}") } else { String::new() }
}

/// Standard output without its search for line ends.
#[cfg(unix)]
fn raw_stdout() -> io::Result<impl Write> {
    Ok(std::fs::File::from(std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?))
}

#[cfg(not(unix))]
fn raw_stdout() -> io::Result<impl Write> {
    Ok(io::stdout())
}

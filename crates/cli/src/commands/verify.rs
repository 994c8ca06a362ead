//! `cloister verify`.

use std::{fmt::Write, path::PathBuf, time::SystemTime};

use cloister_attest::Timestamp;
use cloister_client::{Audit, Ledger, Side};
use cloister_policy::Printable;
use cloister_wire::{GuestStatement, Receipt, Salts};
use serde_json::json;

use super::{
    evidence,
    principal::{salts_path, warn_if_unprotected},
};
use crate::{
    args::{Common, FilePair},
    failure::{Code, Failure},
    files, output,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Check a receipt against the policy, and your own files against the receipt
    Receipt(ReceiptArgs),
    /// Check a statement that a program has made, and show what it says
    Statement(StatementArgs),
    /// Check raw evidence from a platform, and show each check
    Evidence(evidence::Args),
}

#[derive(clap::Args)]
pub(crate) struct ReceiptArgs {
    /// The receipt
    file: PathBuf,
    /// Check that the run read this file or directory (repeatable)
    #[arg(long, value_name = "LOCAL[::REMOTE]")]
    input: Vec<FilePair>,
    /// Check that the run wrote this file or directory (repeatable)
    #[arg(long, value_name = "LOCAL[::REMOTE]")]
    output: Vec<FilePair>,
    /// Your salts for the receipt [default: FILE.salts]
    #[arg(long, value_name = "FILE")]
    salts: Option<PathBuf>,
    /// Judge the evidence as of this time, such as 2027-01-31T12:00:00Z [default: the run's]
    #[arg(long)]
    time: Option<Timestamp>,
}

#[derive(clap::Args)]
pub(crate) struct StatementArgs {
    /// The statement
    file: PathBuf,
    /// Judge the evidence as of this time, such as 2027-01-31T12:00:00Z [default: now]
    #[arg(long)]
    time: Option<Timestamp>,
}

pub(super) fn run(command: &Command, common: &Common) -> Result<(), Failure> {
    match command {
        Command::Receipt(args) => receipt(args, common),
        Command::Statement(args) => statement(args, common),
        Command::Evidence(args) => evidence::run(args, common),
    }
}

fn receipt(args: &ReceiptArgs, common: &Common) -> Result<(), Failure> {
    let policy = files::policy(&common.policy)?;
    let receipt: Receipt = files::json(&args.file, |error| {
        Failure::new(
            Code::Refused,
            format_args!("{} is not a receipt: {error}", args.file.display()),
        )
        .help("give the file that `cloister exec --receipt` or `cloister receipt` wrote")
    })?;
    let at = args.time.unwrap_or(receipt.statement.time);
    let verified = receipt.verify(&policy, at)?;
    let (statement, signer) = (verified.statement(), verified.signer());
    let (platform, instance) = (signer.claims().platform, signer.subject().instance_key);
    warn_if_unprotected(platform);

    let salts = match args
        .salts
        .clone()
        .or_else(|| Some(salts_path(&args.file)).filter(|path| path.exists()))
    {
        Some(path) => files::json(&path, |error| {
            Failure::usage(format_args!("{} holds no salts: {error}", path.display()))
                .help("fetch them again with `cloister receipt`")
        })?,
        None => Salts::default(),
    };
    let audit = Audit::new(&verified, &salts, Ledger::of_this_user().ok().as_ref());

    let mut text = format!(
        "the receipt is valid, as of {at}\npolicy    {}\ninstance  {instance} on {platform}\nprogram   {} {}\nrun       {} of round {}, at {}\n",
        statement.policy,
        statement.program,
        statement.program_digest,
        statement.run,
        statement.round,
        statement.time
    );
    if let Some(outcome) = audit.outcome() {
        let _ = writeln!(text, "outcome   it {}", outcome.ending);
    }
    let mut checked = Vec::new();
    for (side, label, commitments, pairs) in [
        (Side::Input, "input", &statement.inputs, &args.input),
        (Side::Output, "output", &statement.outputs, &args.output),
    ] {
        for commitment in commitments {
            let _ = writeln!(text, "{label:<9} {} from {}", commitment.path, commitment.from);
        }
        for FilePair { local, remote } in pairs {
            let remote = audit.check(side, local, remote.as_ref())?;
            let _ = writeln!(text, "checked   {} is the {label} {remote}", local.display());
            checked.push(json!({"side": label, "local": local, "remote": remote}));
        }
    }
    let json = json!({
        "verdict": "accept", "time": at, "platform": platform, "instance": instance,
        "statement": statement, "outcome": audit.outcome(), "checked": checked,
    });
    output::report(common, &json, text)
}

fn statement(args: &StatementArgs, common: &Common) -> Result<(), Failure> {
    let policy = files::policy(&common.policy)?;
    let statement: GuestStatement = files::json(&args.file, |error| {
        Failure::new(
            Code::Refused,
            format_args!("{} is not a statement: {error}", args.file.display()),
        )
        .help("give what the program read from /dev/cloister/attestation/sign")
    })?;
    let at = args.time.unwrap_or_else(|| SystemTime::now().into());
    let verified = statement.verify(&policy, at).map_err(|error| {
        Failure::new(Code::Refused, error)
            .help("do not rely on it; check --policy, and for an old statement --time")
    })?;
    warn_if_unprotected(verified.platform);

    let said = match str::from_utf8(&verified.data) {
        Ok(text) => format!("text      {}", Printable(text)),
        Err(_) => format!("bytes     {}", verified.data),
    };
    let text = format!(
        "the statement is valid, as of {at}\npolicy    {}\ninstance  {} on {}\nprogram   {} {}\n{said}",
        verified.policy,
        verified.instance,
        verified.platform,
        verified.program,
        verified.program_digest
    );
    output::report(common, &json!({"verdict": "accept", "time": at, "statement": verified}), text)
}

//! The command line. Each command's own flags stand beside its code.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use cloister_policy::{GuestPath, ValueError};

use crate::commands::{
    approve, authority, init, keygen, policy, principal, rehearse, run, serve, store, verify,
};

pub(crate) const DEFAULT_POLICY: &str = "cloister.toml";

/// Runs programs on machines that nobody trusts, over data from parties who do not trust each other
#[derive(Parser)]
#[command(name = "cloister", version, max_term_width = 100)]
#[command(after_help = "Exit codes: 0 success, 1 other failure, 2 bad usage or policy, \
    3 attestation or verification refused, 4 denied by the policy.")]
pub(crate) struct Cli {
    #[command(flatten)]
    pub(crate) common: Common,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub(crate) struct Common {
    /// The policy file
    #[arg(
        short,
        long,
        global = true,
        env = "CLOISTER_POLICY",
        default_value = DEFAULT_POLICY,
        value_name = "FILE"
    )]
    pub(crate) policy: PathBuf,
    /// Your private key
    #[arg(short, long, global = true, env = "CLOISTER_KEY", value_name = "FILE")]
    pub(crate) key: Option<PathBuf>,
    /// Your certificate chain, if the policy knows you by a CA [default: the key's .crt]
    #[arg(long, global = true, env = "CLOISTER_CERTIFICATE", value_name = "FILE")]
    pub(crate) certificate: Option<PathBuf>,
    /// Where the isolate listens
    #[arg(short, long, global = true, env = "CLOISTER_ISOLATE", value_name = "HOST:PORT")]
    pub(crate) isolate: Option<String>,
    /// Report in JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Play a three-party computation, and show what each party is refused
    Demo,
    /// Write a commented policy; with --lang, also keys and a working program
    Init(init::Args),
    /// Say what this machine can run, and why not
    Doctor,
    /// Make a key, and print the id that a policy knows it by
    Keygen(keygen::Args),
    /// Check, explain, compare and edit policies
    #[command(subcommand)]
    Policy(policy::Command),
    /// Play every role of the policy on this machine, on sample files
    Rehearse(rehearse::Args),
    /// Run a program for yourself, in the same sandbox but without an isolate
    Run(run::Args),
    /// Start an isolate that enforces the policy
    Serve(serve::Args),
    /// Give the isolate an input or a program
    Put(principal::Put),
    /// Run a program in the isolate, and wait for it
    Exec(principal::Exec),
    /// Fetch a file or a directory from the isolate
    Get(principal::Get),
    /// List the files that you put or may get
    Ls(principal::Ls),
    /// Show which inputs are in and which programs have run
    Status,
    /// Fetch the receipt of a run, whoever started it
    Receipt(principal::Receipt),
    /// Carry local clients to the isolate or one of its services, with fresh evidence for each connection
    Connect(principal::Connect),
    /// Consent to a new policy taking over the stores, or to a store going back to a backup
    Approve(approve::Args),
    /// Fill, list, copy out and check a store that has a key file
    #[command(subcommand)]
    Store(store::Command),
    /// Hold the keys of stores, and certify isolates for stock TLS clients
    Authority(authority::Args),
    /// Check a record offline
    #[command(subcommand)]
    Verify(verify::Command),
    /// Print a script that completes these commands in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// The isolate's entry point, which `serve` starts as a process of its own
    #[command(hide = true)]
    Isolate,
    /// The entry point of a process that runs one ONNX model
    #[cfg(feature = "onnx")]
    #[command(hide = true)]
    OnnxWorker,
}

/// A file on this machine and, after `::`, its path in the isolate.
#[derive(Clone)]
pub(crate) struct FilePair {
    pub(crate) local: PathBuf,
    pub(crate) remote: Option<GuestPath>,
}

impl std::str::FromStr for FilePair {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        Ok(match text.rsplit_once("::") {
            Some((local, remote)) => Self { local: local.into(), remote: Some(remote.parse()?) },
            None => Self { local: text.into(), remote: None },
        })
    }
}

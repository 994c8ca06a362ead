//! `cloister serve`.

use std::{fs, path::PathBuf, process::Command};

use cloister_channel::{Approval, Approvals, Consent};
use cloister_host::{Fetcher, Hosting, Options, StartError, doctor};
use cloister_platform::Device;
use cloister_policy::{Name, Period, Platform, Policy};
use cloister_wire::boot::Opened;
use serde_json::json;

use crate::{args::Common, failure::Failure, files, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The address to listen on; port 0 takes any that is free
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// The platform to run on [default: the strongest that is present and that the policy trusts]
    #[arg(long)]
    platform: Option<Platform>,
    /// The platform's device, socket or directory, if it is not in its usual place
    #[arg(long, value_name = "PATH")]
    device: Option<PathBuf>,
    /// The persistent handle of the TPM's attestation key [default: 0x81000003]
    #[arg(long, value_name = "HANDLE", value_parser = handle)]
    tpm_key: Option<u32>,
    /// Certificates or other collateral to send with the evidence (repeatable)
    #[arg(long, visible_alias = "cert", value_name = "FILE")]
    collateral: Vec<PathBuf>,
    /// Fetch collateral from this server rather than from Intel or AMD
    #[arg(long, value_name = "URL")]
    mirror: Option<String>,
    /// How often to fetch collateral again
    #[arg(long, value_name = "PERIOD", default_value = "24h")]
    refresh: Period,
    /// Fetch no collateral
    #[arg(long, conflicts_with = "mirror")]
    offline: bool,
    /// Where stores and fetched collateral are kept [default, without stores: the user's cache directory]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Where the policy's authority listens
    #[arg(long, value_name = "ADDR")]
    authority: Option<String>,
    /// Which of the policy's [isolates] to be
    #[arg(long = "as", value_name = "NAME")]
    name: Option<Name>,
    /// Where another of them listens, if programs call its services (repeatable)
    #[arg(long, value_name = "NAME=ADDR", value_parser = peer)]
    peer: Vec<(Name, String)>,
    /// What a principal's `cloister approve` wrote, or a directory of such files (repeatable)
    #[arg(long, value_name = "FILE", num_args = 1..)]
    approval: Vec<PathBuf>,
    /// Where the old policy's isolate listens, to take the keys of platform-sealed stores from it
    #[arg(long, value_name = "ADDR", requires = "approval")]
    predecessor: Option<String>,
    /// Write a request for a certificate with the policy's public names
    #[arg(long, value_name = "FILE")]
    csr: Option<PathBuf>,
    /// Serve the chain that a public CA gave for that request, whenever this file changes
    #[arg(long, value_name = "FILE", requires = "csr")]
    public_cert: Option<PathBuf>,
}

pub(super) fn run(args: Args, common: &Common) -> Result<(), Failure> {
    let (policy, text) = files::policy_and_text(&common.policy)?;
    let state = args
        .state
        .clone()
        .or_else(|| Some(dirs::cache_dir()?.join("cloister")))
        .unwrap_or_default();
    let fetcher = Fetcher {
        cache: state.join("collateral"),
        mirror: args.mirror,
        max_age: args.refresh.duration(),
    };
    let options = Options {
        listen: args.listen,
        platform: args.platform,
        device: Device { path: args.device, tpm_key: args.tpm_key },
        collateral: args.collateral,
        fetcher: (!args.offline).then_some(fetcher),
        authority: args.authority,
        isolate: args.name,
        peers: args.peer.into_iter().collect(),
        state: args.state,
        approvals: approvals(&args.approval, &policy)?,
        predecessor: args.predecessor,
        certificate_request: args.csr,
        public_certificate: args.public_cert,
    };
    let mut isolate = start(&policy, &text, options)?;
    output::note(format_args!("serving {} on {}", policy.digest(), isolate.platform));
    for (store, root) in &isolate.opened.roots {
        output::note(format_args!("opened {store} at {root}"));
    }
    if let Opened { programs: programs @ 1.., compiled, .. } = isolate.opened {
        output::note(format_args!("programs kept: {programs}, compiled again: {compiled}"));
    }
    if isolate.certified_until.is_some() {
        output::note(format_args!("certified as {}", policy.dns_name()));
    }
    if !isolate.memory_locked && doctor::may_swap() {
        output::warn(doctor::SWAP_ADVICE);
    }
    output::listening(
        common,
        isolate.address,
        json!({"policy": policy.digest(), "platform": isolate.platform, "roots": isolate.opened.roots}),
    )?;
    let status = isolate.supervise()?;
    Err(Failure::other(format_args!(
        "the isolate ended ({status}), and its files are gone, unless they are in a store"
    ))
    .help("if the machine ran out of memory, compare it with the policy's [limits]"))
}

/// An isolate that only this machine can reach.
pub(super) fn start_private(
    policy: &Policy,
    state: Option<PathBuf>,
) -> Result<Hosting, StartError> {
    let options = Options { listen: "127.0.0.1:0".into(), state, ..Options::default() };
    start(policy, &policy.to_toml(), options)
}

fn approvals(given: &[PathBuf], policy: &Policy) -> Result<Approvals, Failure> {
    let mut approvals = Vec::new();
    for path in given {
        let inside = fs::read_dir(path).map(|entries| entries.flatten().map(|entry| entry.path()));
        let files = inside.map_or_else(
            |_| vec![path.clone()],
            |all| all.filter(|it| it.extension().is_some_and(|it| it == "approval")).collect(),
        );
        for file in files {
            approvals.push(files::json::<Approval>(&file, |error| {
                Failure::usage(format_args!("{} is not an approval: {error}", file.display()))
                    .help("have what `cloister approve` wrote sent as an attachment, unchanged")
            })?);
        }
    }
    let concerns = |approval: &Approval| {
        let (Consent::Successor { new: digest, .. } | Consent::Root { policy: digest, .. }) =
            approval.consent();
        *digest == policy.digest()
    };
    if !given.is_empty() && !approvals.iter().any(concerns) {
        return Err(Failure::usage(format_args!(
            "none of the approvals is for this policy, {}",
            policy.digest()
        ))
        .help("serve the policy that was approved; any change to it needs new approvals"));
    }
    Ok(Approvals::new(approvals))
}

fn start(policy: &Policy, text: &str, options: Options) -> Result<Hosting, StartError> {
    let mut command = Command::new(
        std::env::current_exe().map_err(|error| StartError::Failed(error.to_string()))?,
    );
    command.arg("isolate");
    Hosting::start(command, policy, text, options, output::warn)
}

fn peer(text: &str) -> Result<(Name, String), String> {
    let (name, address) = text.split_once('=').ok_or("write a name, `=`, a host and a port")?;
    Ok((name.parse().map_err(|error| format!("{error}"))?, address.into()))
}

fn handle(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text.trim_start_matches("0x"), 16)
        .map_err(|_| "write it in hex, as in 0x81010002")
}

//! `cloister serve`.

use std::process::Command;

use cloister_host::{IsolateProcess, StartError, doctor};
use cloister_policy::{Platform, Policy};
use serde_json::json;

use crate::{args::Common, failure::Failure, files, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The address to listen on; port 0 takes any that is free
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// The platform to run on [default: one that is present and that the policy trusts]
    #[arg(long, value_parser = platform)]
    platform: Option<Platform>,
}

pub(super) fn run(args: &Args, common: &Common) -> Result<(), Failure> {
    let (policy, text) = files::policy_and_text(&common.policy)?;
    let mut isolate = start(&policy, &text, args.platform, &args.listen)?;
    output::note(format_args!("serving {} on {}", policy.digest(), isolate.platform));
    if !isolate.memory_locked && doctor::may_swap() {
        output::note(format_args!("warning: {}", doctor::SWAP_ADVICE));
    }
    // One line in either form, for whoever waits for it.
    match common.json {
        true => output::print(
            json!({"listening": isolate.address, "policy": policy.digest(), "platform": isolate.platform}),
        ),
        false => output::print(format_args!("listening on {}", isolate.address)),
    }?;
    let status = isolate.wait()?;
    Err(Failure::other(format_args!("the isolate ended ({status}), and its files are gone"))
        .help("if the machine ran out of memory, compare it with the policy's [limits]"))
}

pub(super) fn start(
    policy: &Policy,
    text: &str,
    platform: Option<Platform>,
    listen: &str,
) -> Result<IsolateProcess, StartError> {
    let mut command = Command::new(
        std::env::current_exe().map_err(|error| StartError::Failed(error.to_string()))?,
    );
    command.arg("isolate");
    IsolateProcess::start(command, policy, text, platform, listen)
}

/// An isolate that only this machine can reach.
pub(super) fn start_private(policy: &Policy) -> Result<IsolateProcess, StartError> {
    start(policy, &policy.to_toml(), None, "127.0.0.1:0")
}

fn platform(name: &str) -> Result<Platform, String> {
    let known = || format!("this release knows {}", Platform::ALL.map(Platform::name).join(", "));
    Platform::ALL.into_iter().find(|platform| platform.name() == name).ok_or_else(known)
}

//! `cloister policy`.

use std::path::{Path, PathBuf};

use cloister_channel::PeerKey;
use cloister_policy::{
    Credential, Digest, Name, Policy, Principal, diff::Difference, edit, explain::Explanation,
};
use serde_json::json;

use crate::{
    args::Common,
    failure::Failure,
    files::{self, Audience},
    output,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Check that the policy is valid
    Check(Source),
    /// Say in plain words who can learn what
    Explain(Source),
    /// Print the digest that the parties compare
    Digest(Source),
    /// Print the DNS name that the authority certifies the policy's isolates under
    Name(Source),
    /// Say what a new version changes
    #[command(allow_missing_positional = true)]
    Diff {
        /// The old version [default: --policy]
        old: Option<PathBuf>,
        /// The new version
        new: PathBuf,
    },
    /// Add a principal to the policy file, keeping its comments
    AddPrincipal {
        /// What the policy will call it
        name: Name,
        /// Its sha256: key id, or its .crt or .key file [default: NAME.crt]
        #[arg(value_name = "KEY")]
        credential: Option<String>,
        /// KEY is the certificate of a CA, and all that it certifies are this principal
        #[arg(long)]
        ca: bool,
        /// A second key that can approve in its place, as an id or a .crt or .key file
        #[arg(long, value_name = "KEY")]
        recovery: Option<String>,
        /// Change the key of a principal that is already there
        #[arg(long)]
        replace: bool,
    },
    /// Set a program's digest in the policy file, keeping its comments
    Pin {
        /// The program's name in the policy
        program: Name,
        /// Its module [default: PROGRAM.wasm]
        file: Option<PathBuf>,
    },
    /// Print the JSON Schema of policy files, for editors
    Schema,
}

#[derive(clap::Args)]
pub(crate) struct Source {
    /// The policy file [default: --policy]
    file: Option<PathBuf>,
}

pub(super) fn run(command: Command, common: &Common) -> Result<(), Failure> {
    let load = |file: Option<PathBuf>| files::policy(file.as_ref().unwrap_or(&common.policy));
    match command {
        Command::Check(Source { file }) => {
            let policy = load(file)?;
            let json = json!({"valid": true, "name": policy.name, "digest": policy.digest()});
            output::report(common, &json, format_args!("the policy is valid: {}", policy.digest()))
        }
        Command::Explain(Source { file }) => {
            let explanation = Explanation::of(&load(file)?);
            output::report(common, &explanation, &explanation)
        }
        Command::Digest(Source { file }) => {
            let policy = load(file)?;
            let json =
                json!({"digest": policy.digest(), "canonical_form": policy.canonical_form()});
            output::report(common, &json, policy.digest())
        }
        Command::Name(Source { file }) => {
            let name = load(file)?.dns_name();
            output::report(common, &json!({"name": name}), &name)
        }
        Command::Diff { old, new } => {
            let difference = Difference::between(&load(old)?, &files::policy(&new)?);
            output::report(common, &difference, &difference)
        }
        Command::AddPrincipal { name, credential, ca, recovery, replace } => {
            let given = credential.unwrap_or_else(|| format!("{name}.crt"));
            let credential = if ca { authority(&given)? } else { Credential::Key(key_id(&given)?) };
            let principal =
                Principal { credential, recovery: recovery.as_deref().map(key_id).transpose()? };
            change(&common.policy, |text| edit::add_principal(text, &name, &principal, replace))?;
            output::report(
                common,
                &json!({"name": name, "principal": principal}),
                format_args!("{name} is a principal"),
            )
        }
        Command::Pin { program, file } => {
            let digest = Digest::of(files::program(
                &file.unwrap_or_else(|| format!("{program}.wasm").into()),
            )?);
            change(&common.policy, |text| edit::pin(text, &program, digest))?;
            output::report(
                common,
                &json!({"program": program, "digest": digest}),
                format_args!("{program} is pinned to {digest}"),
            )
        }
        Command::Schema => output::print_json(&Policy::json_schema()),
    }
}

fn change(
    path: &Path,
    edit: impl FnOnce(&str) -> Result<String, cloister_policy::Error>,
) -> Result<(), Failure> {
    let edited =
        edit(&files::policy_text(path)?).map_err(|error| Failure::in_policy(path, &error))?;
    files::replace(path, &edited, Audience::Anyone)
}

fn authority(path: &str) -> Result<Credential, Failure> {
    let pem = files::pem(Path::new(path))?;
    pem.trim_start_matches('\u{feff}').parse().map(Credential::Ca).map_err(Failure::usage)
}

fn key_id(given: &str) -> Result<Digest, Failure> {
    if given.to_ascii_lowercase().starts_with("sha256:") {
        return given.trim().parse().map_err(Failure::usage);
    }
    match PeerKey::from_pem(&files::pem(Path::new(given))?) {
        Ok(certified) => Ok(certified.id()),
        Err(_) => Ok(files::key(Path::new(given), None)?.id()),
    }
}

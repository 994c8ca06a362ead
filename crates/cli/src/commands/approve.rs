//! `cloister approve`.

use std::path::{Path, PathBuf};

use cloister_channel::{Approval, Consent, Identity};
use cloister_policy::{GuestPath, KeySource, Name, Policy, diff::Difference};
use cloister_wire::Head;
use serde_json::{Value, json};

use crate::{
    args::Common,
    failure::{Code, Failure},
    files::{self, Audience},
    output,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The policy that is to take over from --policy
    #[arg(value_name = "NEW-POLICY", required_unless_present = "root", conflicts_with = "root")]
    successor: Option<PathBuf>,
    /// Instead, let a store go on from this root, which is not the one that the authority has
    #[arg(long, requires = "instead_of")]
    root: Option<Head>,
    /// The root that the authority has, as `serve` printed it
    #[arg(long, value_name = "ROOT", requires = "root")]
    instead_of: Option<Head>,
    /// That store [default: the policy's only one]
    #[arg(long, value_name = "PATH", requires = "root")]
    store: Option<GuestPath>,
    /// The file to write [default: PRINCIPAL.approval]
    #[arg(short, long, value_name = "FILE")]
    out: Option<PathBuf>,
}

/// An approval, who gives it, and what it means in words and in JSON.
struct Signed {
    approval: Approval,
    principal: Name,
    text: String,
    json: Value,
}

pub(super) fn run(args: Args, common: &Common) -> Result<(), Failure> {
    let (policy, identity) =
        (files::policy(&common.policy)?, files::key(files::key_path(common)?, None)?);
    let Signed { approval, principal, text, json } =
        match (&args.successor, args.root.zip(args.instead_of)) {
            (_, Some(roots)) => root(&policy, &identity, args.store, roots),
            (new, None) => successor(&policy, &identity, new.as_deref().unwrap_or(&common.policy)),
        }?;
    let file = args.out.unwrap_or_else(|| free_name(&principal));
    files::create(
        &file,
        &(serde_json::to_string_pretty(&approval).map_err(Failure::other)? + "\n"),
        Audience::Anyone,
    )?;
    output::report(
        common,
        &json!({"file": file, "principal": principal, "consent": approval.consent(), "effect": json}),
        text,
    )?;
    output::note(format_args!(
        "wrote {}; if {principal} agrees, send it to the host for `cloister serve --approval`",
        file.display()
    ));
    Ok(())
}

fn successor(old: &Policy, identity: &Identity, path: &Path) -> Result<Signed, Failure> {
    let new = files::policy(path)?;
    if let Some(obstacle) = new.obstacle_to_succeeding(old) {
        return Err(Failure::usage(obstacle).help("give the policy that is being served as --policy, and keep its [authority] and each store's `key` in the new one"));
    }
    let principal = speaker(&[old, &new], identity)?;
    let difference = Difference::between(old, &new);
    let mut text = difference.to_string();
    for path in old.stores.keys() {
        text += &match new.stores.contains_key(path) {
            true => format!(
                "The new policy gets all that is in {path}, and the old one loses it for good. What programs wrote there stays, whatever it was made from.\n"
            ),
            false => {
                format!("The new policy has no store {path}, so nothing will open it any more.\n")
            }
        };
    }
    let kept = old
        .inputs()
        .iter()
        .filter(|(path, _)| old.store_of(path).is_some() && new.store_of(path).is_some());
    for (path, input) in
        kept.filter(|(path, was)| new.inputs().get(path).is_none_or(|is| is.writer != was.writer))
    {
        text += &format!("What {} put at {path} is deleted.\n", input.writer);
    }
    let approval = Approval::of_successor(identity, old, &new).map_err(Failure::other)?;
    Ok(Signed { approval, principal, text, json: json!(difference) })
}

fn root(
    policy: &Policy,
    identity: &Identity,
    store: Option<GuestPath>,
    (root, instead_of): (Head, Head),
) -> Result<Signed, Failure> {
    let named = store.map(|store| store.to_directory());
    let mut stores = policy
        .stores_keyed_by(KeySource::Authority)
        .filter(|path| named.as_ref().is_none_or(|named| named == *path));
    let (Some(store), None) = (stores.next(), stores.next()) else {
        return Err(Failure::usage("that does not name one store whose key the authority holds")
            .help("give --store as `serve` printed it"));
    };
    let effect = match instead_of.sequence.checked_sub(root.sequence) {
        _ if root == Head::EMPTY => "It starts empty. Anything that it held is given up.".into(),
        _ if instead_of.sequence == 0 => "The authority does not know its latest root, so only the host says that this is it. Anything written since would be lost.".into(),
        Some(lost) => format!("That gives up the last {lost} commits or more, with all that they acknowledged."),
        None => "That is later than the root that the authority has, so only the host says that it is the latest.".into(),
    };
    let text = format!(
        "The store {store} is to go on from {root}\n  instead of {instead_of}\n{effect} A program whose run is lost with it can run again."
    );
    let (principal, store) = (speaker(&[policy], identity)?, store.clone());
    let approval = Approval::sign(
        identity,
        Consent::Root { policy: policy.digest(), store, root, instead_of },
    );
    Ok(Signed { approval: approval.map_err(Failure::other)?, principal, text, json: effect.into() })
}

fn speaker(policies: &[&Policy], identity: &Identity) -> Result<Name, Failure> {
    policies.iter().find_map(|policy| Approval::speakers(policy, identity.id()).next().cloned()).ok_or_else(|| {
        Failure::new(Code::Denied, format_args!("no principal approves with this key\n  key  {}", identity.id()))
            .help("use a principal's key or its recovery key; a fleet approves with the key of its CA")
    })
}

fn free_name(principal: &Name) -> PathBuf {
    let numbered = (2..).map(|number| format!("{principal}-{number}.approval"));
    let mut names =
        [format!("{principal}.approval")].into_iter().chain(numbered).map(PathBuf::from);
    names.find(|name| name.symlink_metadata().is_err()).unwrap_or_default()
}

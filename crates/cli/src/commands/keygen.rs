//! `cloister keygen`.

use std::path::{Path, PathBuf};

use cloister_channel::NewKey;
use cloister_policy::Digest;
use serde_json::json;

use crate::{
    args::Common,
    failure::Failure,
    files::{self, Audience},
    output,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Writes NAME.key, which you keep, and NAME.crt, which you may share
    name: PathBuf,
}

pub(super) fn run(args: &Args, common: &Common) -> Result<(), Failure> {
    let stem = match args.name.extension().is_some_and(|extension| extension == "key") {
        true => args.name.with_extension(""),
        false => args.name.clone(),
    };
    let ([key, certificate], id) = (paths(&stem), write(&stem)?);
    output::note(format_args!(
        "wrote {} (keep it secret) and {}",
        key.display(),
        certificate.display()
    ));
    output::report(common, &json!({"id": id, "key": key, "certificate": certificate}), id)
}

pub(super) fn paths(stem: &Path) -> [PathBuf; 2] {
    ["key", "crt"].map(|extension| stem.with_added_extension(extension))
}

pub(super) fn write(stem: &Path) -> Result<Digest, Failure> {
    let name = stem.file_name().ok_or_else(|| Failure::usage("the key needs a name"))?;
    let [key, certificate] = paths(stem);
    files::check_absent(&key).and_then(|()| files::check_absent(&certificate))?;
    let new = NewKey::generate(&name.to_string_lossy());
    files::create(&key, &new.key, Audience::OwnerAlone)?;
    files::create(&certificate, &new.certificate, Audience::Anyone)?;
    Ok(new.id)
}

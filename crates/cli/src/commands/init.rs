//! `cloister init`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use cloister_policy::{Principal, edit};
use serde_json::json;

use super::keygen;
use crate::{
    args::Common,
    failure::Failure,
    files::{self, Audience},
    output,
};

macro_rules! asset {
    ($path:literal) => {
        include_str!(concat!("../../assets/init/", $path))
    };
}

/// Marks the lines of the template that are in force only where `init` also writes what they name.
const EXAMPLE: &str = "#> ";
const PRINCIPALS: [&str; 3] = ["acme", "globex", "analyst"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The directory to write in [default: the policy's]
    directory: Option<PathBuf>,
    /// Also write keys, sample inputs, and a program in this language with a Makefile
    #[arg(long)]
    lang: Option<Language>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Rust,
    Go,
    C,
}

pub(super) fn run(args: &Args, common: &Common) -> Result<(), Failure> {
    let policy_path = args
        .directory
        .as_ref()
        .map_or(common.policy.clone(), |directory| directory.join(&common.policy));
    let directory = policy_path.parent().unwrap_or(Path::new(""));
    let (sources, principals) = match args.lang {
        Some(language) => (language.sources(), PRINCIPALS.as_slice()),
        None => (Vec::new(), [].as_slice()),
    };
    let keys = principals.iter().flat_map(|name| keygen::paths(&directory.join(name)));
    let sources: Vec<_> =
        sources.into_iter().map(|(name, content)| (directory.join(name), content)).collect();
    let written: Vec<_> = [policy_path.clone()]
        .into_iter()
        .chain(sources.iter().map(|(path, _)| path.clone()))
        .chain(keys)
        .collect();
    written.iter().try_for_each(|path| files::check_absent(path))?;

    written.iter().filter_map(|path| path.parent()).try_for_each(fs::create_dir_all)?;
    for (path, content) in &sources {
        files::create(path, content, Audience::Anyone)?;
    }
    let mut policy =
        asset!("cloister.toml").replace(EXAMPLE, if args.lang.is_some() { "" } else { "# " });
    for name in principals {
        let key = Principal::with_key(keygen::write(&directory.join(name))?);
        policy = edit::add_principal(&policy, &name.parse().map_err(Failure::other)?, &key, false)
            .map_err(Failure::other)?;
    }
    files::create(&policy_path, &policy, Audience::Anyone)?;

    let list: String = written.iter().map(|path| format!("wrote {}\n", path.display())).collect();
    output::report(common, &json!({"written": written}), list)?;
    output::note(match args.lang {
        Some(_) => {
            "next: `make rehearse` builds the program, pins it in the policy and plays every role"
        }
        None => {
            "next: `cloister keygen NAME` and `cloister policy add-principal NAME` for each party"
        }
    });
    Ok(())
}

impl Language {
    fn sources(self) -> Vec<(&'static str, String)> {
        let (build, own): (_, &[_]) = match self {
            Self::Rust => (
                asset!("rust/build.mk"),
                &[
                    ("Cargo.toml", asset!("rust/manifest.toml")),
                    ("src/main.rs", asset!("rust/main.rs")),
                ],
            ),
            Self::Go => (
                asset!("go/build.mk"),
                &[("go.mod", asset!("go/go.mod")), ("main.go", asset!("go/main.go"))],
            ),
            Self::C => (asset!("c/build.mk"), &[("main.c", asset!("c/main.c"))]),
        };
        let shared = [
            (".gitignore", asset!("gitignore")),
            ("samples/in/acme.csv", asset!("samples/acme.csv")),
            ("samples/in/globex.csv", asset!("samples/globex.csv")),
        ];
        let fixed = own.iter().chain(&shared).map(|(name, content)| (*name, content.to_string()));
        fixed.chain([("Makefile", format!("{}\n{build}", asset!("common.mk")))]).collect()
    }
}

//! `cloister store`.

use std::{fmt::Write, path::PathBuf};

use cloister_host::store::{self, Copied, Location, Options};
use cloister_policy::Printable;
use cloister_wire::Head;
use serde_json::json;

use crate::{
    args::Common,
    failure::{Code, Failure},
    output,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Copy a file or a directory's content in; the store and its key are made if both are new
    Import {
        #[command(flatten)]
        store: Which,
        /// What to copy
        local: PathBuf,
        /// Where it goes in the store
        #[arg(default_value = "/")]
        path: String,
    },
    /// Copy a file or a directory out
    Export {
        #[command(flatten)]
        store: Which,
        /// Where it goes, which must be new or an empty directory
        local: PathBuf,
        /// What to copy
        #[arg(default_value = "/")]
        path: String,
    },
    /// List its files
    Ls {
        #[command(flatten)]
        store: Which,
        /// A file or directory in it
        #[arg(default_value = "/")]
        path: String,
    },
    /// Remove a file or an empty directory
    Rm {
        #[command(flatten)]
        store: Which,
        /// What to remove
        path: String,
        /// Remove a directory with all that it holds
        #[arg(short, long)]
        recursive: bool,
    },
    /// Read and authenticate all of it, and print its root
    Check(Which),
    /// Go on from a backup, of the store or of its key file
    Accept {
        #[command(flatten)]
        store: Which,
        /// The root that the store is at
        #[arg(long)]
        root: Head,
    },
}

#[derive(clap::Args)]
pub(crate) struct Which {
    /// The store's directory
    store: PathBuf,
    /// Its key file
    #[arg(long, value_name = "FILE", env = "CLOISTER_STORE_KEY")]
    store_key: PathBuf,
}

pub(super) fn run(command: Command, common: &Common) -> Result<(), Failure> {
    let locate = |which: Which| Location { directory: which.store, key: which.store_key };
    match command {
        Command::Import { store, local, path } => {
            local
                .metadata()
                .map_err(|source| store::Error::Local { path: local.clone(), source })?;
            let location = locate(store);
            let (had_key, store) = (location.key.exists(), location.open(Options::default())?);
            if !had_key {
                announce(&location);
            }
            let copied = store::import(&store, &location, &local, &path);
            store.sync().map_err(|fault| location.fault(fault))?;
            let copied = copied
                .inspect_err(|_| output::note("the files before this one are in the store"))?;
            report(common, "imported", &copied)?;
            match copied.skipped.is_empty() {
                true => Ok(()),
                false => Err(Failure::other(format_args!(
                    "these were left out{}",
                    lines(&copied.skipped)
                ))
                .help("a store holds files, directories and relative links")),
            }
        }
        Command::Export { store, local, path } => {
            let copied = store::export(&locate(store).inspect(Options::default())?, &path, &local)?;
            report(common, "exported", &copied).and_then(|()| require_sound(&copied.damaged))
        }
        Command::Ls { store, path } => {
            let listed = store::list(&locate(store).inspect(Options::default())?, &path)?;
            let (mut text, mut entries) = (String::new(), Vec::new());
            for (path, size) in listed {
                let _ = writeln!(text, "{size:>12}  {}", Printable(&path));
                entries.extend(common.json.then(|| json!({"path": path, "size": size})));
            }
            output::report(common, &json!({"entries": entries}), text)
        }
        Command::Rm { store, path, recursive } => {
            let location = locate(store);
            drop(location.inspect(Options::default())?);
            let store = location.open(Options::default())?;
            let removed = store::remove(&store, &path, recursive);
            store.sync().map_err(|fault| location.fault(fault))?;
            removed.map_err(Failure::from).and_then(|count| {
                output::report(common, &json!({"removed": count}), format_args!("removed {count}"))
            })
        }
        Command::Check(store) => {
            let location = locate(store);
            let store = location.inspect(Options::default())?;
            let (found, root) =
                (store.check().map_err(|fault| location.fault(fault))?, store.head());
            let store::Census { files, directories, bytes, damaged } = found;
            let verdict = if damaged.is_empty() { "sound" } else { "damaged" };
            output::report(
                common,
                &json!({"verdict": verdict, "root": root, "files": files, "directories": directories, "bytes": bytes, "damaged": damaged}),
                format_args!(
                    "the store is {verdict}\nroot   {root}\nholds  {bytes} bytes in {files} files and {directories} directories"
                ),
            )?;
            require_sound(&damaged)
        }
        Command::Accept { store, root } => {
            let before = locate(store).accept(root)?;
            output::report(
                common,
                &json!({"root": root, "instead_of": before}),
                format_args!("the key file now has {root}\n  instead of {before}"),
            )
        }
    }
}

/// For a store that has just been made.
pub(super) fn announce(location: &Location) {
    let (directory, key) = (location.directory.display(), location.key.display());
    output::note(format_args!(
        "made the store {directory} and its key {key}; without that file, the store is lost"
    ));
}

fn report(common: &Common, done: &str, copied: &Copied) -> Result<(), Failure> {
    output::report(
        common,
        copied,
        format_args!("{done} {} bytes in {} files", copied.bytes, copied.files),
    )
}

fn require_sound(damaged: &[String]) -> Result<(), Failure> {
    let paths = lines(damaged);
    match damaged.len() {
        0 => Ok(()),
        count => Err(Failure::new(
            Code::Refused,
            format_args!("{count} of its paths were changed or lost, and cannot be read{paths}"),
        )
        .help("`cloister store export` saves the rest; or put a backup back")),
    }
}

fn lines(paths: &[String]) -> String {
    paths.iter().take(100).map(|path| format!("\n  {}", Printable(path))).collect()
}

//! A directory on the principal's own machine.

use std::path::{Path, PathBuf};

use cloister_policy::GuestPath;

use crate::Error;

/// A file or directory, with the path that it has in the isolate.
pub(crate) struct Item {
    pub(crate) local: PathBuf,
    pub(crate) remote: GuestPath,
    pub(crate) size: u64,
}

/// All that `directory` holds, as it would lie under `remote`, sorted.
pub(crate) fn scan(directory: &Path, remote: &GuestPath) -> Result<Vec<Item>, Error> {
    let mut items = Vec::new();
    for entry in walkdir::WalkDir::new(directory).min_depth(1) {
        let unreadable = |error: walkdir::Error| Error::Local {
            path: error.path().unwrap_or(directory).into(),
            source: error.into_io_error().unwrap_or(std::io::ErrorKind::Other.into()),
        };
        let entry = entry.map_err(unreadable)?;
        let unsendable = |reason: String| Error::Unsendable { path: entry.path().into(), reason };
        let (slash, size) = match entry.file_type() {
            kind if kind.is_dir() => ("/", 0),
            kind if kind.is_file() => ("", entry.metadata().map_err(unreadable)?.len()),
            // Following a link could send what its owner never meant to share.
            _ => {
                return Err(unsendable(
                    "it is a link or a special file; copy what it stands for, or remove it".into(),
                ));
            }
        };
        let relative = entry.path().strip_prefix(directory).unwrap_or(entry.path());
        let names: Option<Vec<_>> = relative.iter().map(|name| name.to_str()).collect();
        let names = names.ok_or_else(|| unsendable("its name is not UTF-8; rename it".into()))?;
        let remote = remote
            .join(&(names.join("/") + slash))
            .map_err(|error| unsendable(error.to_string()))?;
        items.push(Item { local: entry.into_path(), remote, size });
    }
    items.sort_by(|one, other| one.remote.cmp(&other.remote));
    Ok(items)
}

/// The SHA-256 of the file at `path`.
pub(crate) fn digest(path: &Path) -> Result<cloister_policy::Digest, Error> {
    let mut hasher = cloister_policy::Hasher::default();
    let file = std::fs::File::open(path).map_err(Error::at(path))?;
    std::io::copy(&mut std::io::BufReader::with_capacity(64 << 10, file), &mut hasher)
        .map_err(Error::at(path))?;
    Ok(hasher.finish())
}

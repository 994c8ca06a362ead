//! What a principal remembers between commands.
//!
//! A host can fake a crash, start the policy afresh and so get a second run on changed inputs. Only
//! the writers can notice that, by remembering which instance they gave each input to.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use cloister_attest::Subject;
use cloister_policy::{Digest, GuestPath, Hasher, Policy};
use cloister_wire::Opening;
use serde::{Serialize, de::DeserializeOwned};
use tempfile::NamedTempFile;

use crate::Error;

/// A directory that holds, for each input, the instance that took it and the salt that it got.
#[derive(Clone, Debug)]
pub struct Ledger {
    directory: PathBuf,
    again: bool,
}

impl Ledger {
    /// The one at `$CLOISTER_STATE`, or else in this user's directory for application state.
    pub fn of_this_user() -> Result<Self, Error> {
        let chosen =
            std::env::var_os("CLOISTER_STATE").filter(|path| !path.is_empty()).map(PathBuf::from);
        let usual = || Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("cloister"));
        Ok(Self::at(chosen.or_else(usual).ok_or(Error::NoHome)?))
    }

    /// The one in `directory`, which is made when it is first needed.
    pub fn at(directory: PathBuf) -> Self {
        Self { directory, again: false }
    }

    /// Whether an input may go to another instance than the one that took it before.
    #[must_use]
    pub fn allow_again(self, again: bool) -> Self {
        Self { again, ..self }
    }

    /// Records, durably, that `instance` is about to be given the input at `path`, if that is one.
    pub(crate) fn claim(
        &self,
        policy: &Policy,
        instance: &Subject,
        key: Digest,
        path: &GuestPath,
    ) -> Result<(), Error> {
        // A store that cannot be rolled back remembers the input, and the runs on it, across instances.
        let is_at_risk = policy.store_of(path).is_none_or(|(_, store)| store.insecure_rollback);
        let Some((input, _)) = path.covering(policy.inputs()).filter(|_| is_at_risk) else {
            return Ok(());
        };
        let name = Hasher::labelled("cloister ledger v1")
            .field(instance.policy)
            .field(key)
            .field(input.as_str());
        let (path, now) = (self.path("inputs", name.finish()), instance.instance_key);
        match write(&path, &now, self.again) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                match read(&path).map_err(Error::at(&path))? {
                    then if then == now => Ok(()),
                    then => Err(Error::GivenBefore { path: input.clone(), then, now }),
                }
            }
            written => written.map_err(Error::at(&path)),
        }
    }

    pub(crate) fn keep(&self, opening: &Opening) -> Result<(), Error> {
        let path = self.path("salts", opening.commitment());
        write(&path, opening, true).map_err(Error::at(&path))
    }

    pub(crate) fn opening(&self, commitment: Digest) -> Option<Opening> {
        read(&self.path("salts", commitment)).ok()
    }

    fn path(&self, shelf: &str, name: Digest) -> PathBuf {
        self.directory.join(shelf).join(hex::encode(name.0) + ".json")
    }
}

/// The file appears whole, and without `replace` only the first of two racing writers makes it.
fn write(path: &Path, value: &impl Serialize, replace: bool) -> io::Result<()> {
    let shelf = path.parent().unwrap_or(path);
    fs::create_dir_all(shelf)?;
    let mut file = NamedTempFile::new_in(shelf)?;
    file.write_all(&serde_json::to_vec(value)?)?;
    file.as_file().sync_all()?;
    if replace { file.persist(path) } else { file.persist_noclobber(path) }?;
    #[cfg(unix)]
    fs::File::open(shelf)?.sync_all()?;
    Ok(())
}

fn read<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

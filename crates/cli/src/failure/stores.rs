//! The next step when a store does not open.

use std::io::ErrorKind;

use cloister_host::store::{Error, Fault};
use cloister_wire::{
    Head,
    boot::{Remedy, Unopened},
};

use super::{Code, Failure};

impl From<Unopened> for Failure {
    fn from(Unopened { reason, remedy }: Unopened) -> Self {
        let (code, help): (_, String) = match remedy {
            Remedy::Disk => (Code::Other, "check --state and its disk, or put a backup back".into()),
            Remedy::Stop => (Code::Other, "stop the other isolate first; one that has platform-sealed stores hands them over with --predecessor".into()),
            Remedy::Authority => (Code::Other, "check --authority, and its audit log".into()),
            Remedy::Approvals => (
                Code::Refused,
                "a changed policy gets the old stores once each principal has run `cloister approve NEW-POLICY`, and all their files are given as --approval; a store that no approved policy has passed on must be moved away".into(),
            ),
            Remedy::Predecessor => (Code::Refused, "keep the old isolate running, give its address as --predecessor, and its stores as --state".into()),
            Remedy::Root { store, found, expected } => {
                // A policy's path is another party's text, and this line is for a shell.
                let store = format!("'{}'", store.as_str().replace('\'', r"'\''"));
                (Code::Refused, format!(
                    "give the latest state as --state; to go on from this one, each principal runs\n  \
                     cloister approve --store {store} --root {found} --instead-of {expected}\n\
                     and their files are given as --approval"
                ))
            }
        };
        Self::new(code, reason).help(help)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (code, help) = match &error {
            Error::Store { fault: Fault::Mismatch { found: Head::EMPTY, .. }, .. } => {
                (Code::Refused, "check the directory's name; a new store needs a new key file")
            }
            Error::Store { fault: Fault::Mismatch { found, .. }, .. } => {
                let help = format!(
                    "if you have put back a backup of the store or of its key file, run `cloister store accept` with --root {found}"
                );
                return Self::new(Code::Refused, error).help(help);
            }
            Error::Store { fault: Fault::WrongKey, .. } => {
                (Code::Refused, "give the key file that was made with this store")
            }
            Error::Store { fault: Fault::Damaged | Fault::NotAStore, .. }
            | Error::Inside { source: cloister_fs::Error::Store, .. } => (
                Code::Refused,
                "`cloister store check` says what is left, and `cloister store export` saves it",
            ),
            Error::Store { fault: Fault::Busy, .. } | Error::KeyBusy(_) => {
                (Code::Other, "a store has one writer at a time; wait for that process to end")
            }
            Error::Store { fault: Fault::Version(_), .. } => (Code::Other, "upgrade Cloister"),
            Error::Store { .. } | Error::Inside { source: cloister_fs::Error::NoSpace, .. } => {
                (Code::Other, "check the disk and its free space; all that was synced is kept")
            }
            Error::NoStore(_) => {
                (Code::Usage, "`cloister run --store` and `cloister store import` make one")
            }
            Error::Occupied(_) => (
                Code::Usage,
                "name a new directory, and copy files into it with `cloister store import`",
            ),
            Error::NoKey(_) | Error::BadKey(_) => (
                Code::Usage,
                "give the key file that was made with the store; for a new store, name a file that does not exist yet",
            ),
            Error::KeyInside(_) => {
                (Code::Usage, "keep the key where those who can see the store cannot")
            }
            Error::Local { source, .. } if source.kind() == ErrorKind::AlreadyExists => {
                (Code::Other, "nothing is replaced; name a new file or directory")
            }
            Error::Local { .. } => (Code::Other, "check the path and its permissions"),
            Error::Inside { .. } => (Code::Other, "see `cloister store ls`"),
        };
        Self::new(code, error).help(help)
    }
}

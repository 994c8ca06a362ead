//! The authority: it appraises an isolate against the isolate's own policy, and then certifies it
//! under a name that spells that policy's digest. A stock TLS client that checks the root and the
//! name has thereby checked the policy. On the same evidence it releases the keys of stores.

#![forbid(unsafe_code)]

mod admin;
mod audit;
mod backup;
mod custody;
mod files;
mod keys;
mod service;

use std::{
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

pub use admin::Status;
pub use backup::Backup;
use cloister_attest::Timestamp;
pub use keys::{State, WORKING_LIFETIME};
pub use service::{Authority, Settings};

/// Why the authority cannot do its work.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("{}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },

    #[error("{} is damaged", .0.display())]
    Damaged(PathBuf),

    #[error("{} does not belong to this authority's root", .0.display())]
    Foreign(PathBuf),

    #[error("{} is missing, and with it what the authority knew of stores", .0.display())]
    Lost(PathBuf),

    #[error("another authority is running on {}", .0.display())]
    Running(PathBuf),

    #[error("{} is not empty, and is left as it is", .0.display())]
    NotEmpty(PathBuf),

    #[error("the working key is not valid at {0}")]
    Expired(Timestamp),

    #[error("a certificate cannot be made: {0}")]
    Signing(#[from] rcgen::Error),
}

impl Error {
    fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::File { path: path.into(), source }
    }
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

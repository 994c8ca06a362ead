//! Why a principal's command fails.

use std::{
    io,
    path::{Path, PathBuf},
};

use cloister_attest::InstanceKey;
use cloister_policy::{Digest, GuestPath, Printable};
use cloister_wire::Refusal;

/// A failure on this machine, on the way, or in the isolate.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("cannot reach {}: {source}", Printable(address))]
    Unreachable { address: String, source: io::Error },

    #[error("cannot listen on {}: {source}", Printable(address))]
    Listen { address: String, source: io::Error },

    #[error(transparent)]
    Channel(#[from] cloister_channel::Error),

    #[error("the connection to the isolate broke: {0}")]
    Broken(String),

    #[error(transparent)]
    Refused(#[from] Refusal),

    #[error(
        "{path} was already given to another instance of this policy\n  then  {then}\n  now   {now}"
    )]
    GivenBefore { path: GuestPath, then: InstanceKey, now: InstanceKey },

    #[error(
        "{} is not the program that the policy pins at {path}\n  pinned  {expected}\n  file    {actual}",
        shown(file)
    )]
    WrongProgram { file: PathBuf, path: GuestPath, expected: Digest, actual: Digest },

    #[error("{}: {source}", shown(path))]
    Local { path: PathBuf, source: io::Error },

    #[error("{} cannot be sent: {reason}", shown(path))]
    Unsendable { path: PathBuf, reason: String },

    #[error("{0} cannot be saved under that name on this system")]
    Unsaveable(GuestPath),

    #[error("{} is in the way, and differs from what the isolate sent", shown(.0))]
    InTheWay(PathBuf),

    #[error("{0} is a directory")]
    IsDirectory(GuestPath),

    #[error("there is no home directory to remember inputs in")]
    NoHome,

    #[error("{} is not what the receipt commits to: {reason}", shown(path))]
    Mismatch { path: PathBuf, reason: String },
}

impl Error {
    /// For `map_err` on an operation on the local file at `path`.
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Local { path: path.into(), source }
    }

    pub(crate) fn broken(cause: impl std::error::Error) -> Self {
        let root =
            std::iter::successors(Some(&cause as &dyn std::error::Error), |error| error.source());
        let text = root.last().map(ToString::to_string).unwrap_or_default();
        // rustls goes on to point at its own manual.
        Self::Broken(text.split(": https://").next().unwrap_or_default().into())
    }
}

fn shown(path: &Path) -> String {
    Printable(&path.to_string_lossy()).to_string()
}

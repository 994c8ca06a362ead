//! Why a store fails.

use std::io::{self, ErrorKind};

use cloister_attest::Malformed;
use cloister_policy::Printable;
use cloister_wire::Head;

/// A failure, with no name or content in it, so that the host may be told.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    /// An ordinary answer to a file call, which has changed nothing.
    #[error(transparent)]
    Refused(#[from] cloister_fs::Error),

    #[error("it is in use by another process")]
    Busy,

    #[error("it is not a store, or its first block is damaged")]
    NotAStore,

    #[error("it has format version {0}, which this release cannot read")]
    Version(u32),

    #[error("it is under another key, or its roots are damaged")]
    WrongKey,

    #[error("it {}\n  found     {found}\n  expected  {expected}", divergence(expected, found))]
    Mismatch { expected: Head, found: Head },

    #[error("a part of it was changed, swapped or lost")]
    Damaged,

    #[error("its disk is full")]
    Full,

    #[error("its disk fails: {0}")]
    Disk(ErrorKind),

    #[error("its key holder cannot be reached: {}", Printable(.0))]
    Outage(String),

    #[error("it has passed to another isolate, or its key holder has forgotten it")]
    Fenced,
}

fn divergence(expected: &Head, found: &Head) -> &'static str {
    match found.sequence.cmp(&expected.sequence) {
        _ if expected.sequence == 0 => "is not known to its key holder",
        _ if *found == Head::EMPTY => "has been deleted",
        std::cmp::Ordering::Less => "has been rolled back, or its end is damaged",
        _ => "is not in the state that its key holder knows",
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                Self::Full
            }
            ErrorKind::UnexpectedEof => Self::Damaged,
            ErrorKind::WouldBlock => Self::Busy,
            other => Self::Disk(other),
        }
    }
}

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        Self::Damaged
    }
}

/// A guest is told only that I/O failed. The host chooses the details.
impl From<Error> for cloister_fs::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(error) => error,
            Error::Full => Self::NoSpace,
            _ => Self::Store,
        }
    }
}

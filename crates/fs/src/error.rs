//! Why a file operation fails.

use std::io;

/// The result of a file operation.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure, with no name or content in it, so that it is safe to pass on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("no such file or directory")]
    NotFound,
    #[error("the name is taken")]
    Exists,
    #[error("not a directory")]
    NotDirectory,
    #[error("is a directory")]
    IsDirectory,
    #[error("the directory is not empty")]
    NotEmpty,
    #[error("permission denied")]
    Denied,
    #[error("the operation is not permitted")]
    NotPermitted,
    #[error("the path leads out of what was granted")]
    Escape,
    #[error("a link or rename cannot cross grants")]
    CrossGrant,
    #[error("too many symbolic links")]
    Loop,
    #[error("the name is too long")]
    NameTooLong,
    #[error("invalid argument")]
    Invalid,
    #[error("the file is not open for that")]
    WrongMode,
    #[error("the file would be too large")]
    TooLarge,
    #[error("the quota of {limit} bytes is used up")]
    Quota { limit: u64 },
    #[error("no space is left")]
    NoSpace,
    #[error("the store has failed")]
    Store,
    #[error("{0}")]
    Io(io::ErrorKind),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind as Kind;
        match error.kind() {
            Kind::NotFound => Self::NotFound,
            Kind::AlreadyExists => Self::Exists,
            Kind::NotADirectory => Self::NotDirectory,
            Kind::IsADirectory => Self::IsDirectory,
            Kind::DirectoryNotEmpty => Self::NotEmpty,
            Kind::PermissionDenied | Kind::ReadOnlyFilesystem => Self::Denied,
            Kind::CrossesDevices => Self::CrossGrant,
            Kind::InvalidFilename => Self::NameTooLong,
            Kind::InvalidInput => Self::Invalid,
            Kind::FileTooLarge => Self::TooLarge,
            Kind::StorageFull | Kind::QuotaExceeded | Kind::OutOfMemory => Self::NoSpace,
            other => Self::Io(other),
        }
    }
}

//! The numbers and layouts of WASI preview 1, from its `typenames.witx`.

use std::io::ErrorKind;

use cloister_fs::{Error, Kind, Stat};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Errno {
    Acces = 2,
    Again = 6,
    Badf = 8,
    Busy = 10,
    Connaborted = 13,
    Connrefused = 14,
    Connreset = 15,
    Dquot = 19,
    Exist = 20,
    Fault = 21,
    Fbig = 22,
    Hostunreach = 23,
    Ilseq = 25,
    Inval = 28,
    Io = 29,
    Isdir = 31,
    Loop = 32,
    Mfile = 33,
    Nametoolong = 37,
    Noent = 44,
    Nomem = 48,
    Nospc = 51,
    Notconn = 53,
    Notdir = 54,
    Notempty = 55,
    Notsock = 57,
    Notsup = 58,
    Perm = 63,
    Pipe = 64,
    Spipe = 70,
    Timedout = 73,
    Xdev = 75,
    Notcapable = 76,
}

pub(super) const FDFLAG_APPEND: u32 = 1 << 0;
pub(super) const FDFLAG_NONBLOCK: u32 = 1 << 2;
/// `dsync`, `rsync` and `sync`.
pub(super) const FDFLAGS_SYNC: u32 = 1 << 1 | 1 << 3 | 1 << 4;
pub(super) const FDFLAGS_ALL: u32 = (1 << 5) - 1;

pub(super) const OFLAG_CREAT: u32 = 1 << 0;
pub(super) const OFLAG_DIRECTORY: u32 = 1 << 1;
pub(super) const OFLAG_EXCL: u32 = 1 << 2;
pub(super) const OFLAG_TRUNC: u32 = 1 << 3;

pub(super) const LOOKUP_SYMLINK_FOLLOW: u32 = 1;

pub(super) const FILETYPE_UNKNOWN: u8 = 0;
pub(super) const FILETYPE_CHARACTER_DEVICE: u8 = 2;
pub(super) const FILETYPE_SOCKET_STREAM: u8 = 6;

pub(super) fn filetype(kind: Kind) -> u8 {
    match kind {
        Kind::Other => FILETYPE_UNKNOWN,
        Kind::Directory => 3,
        Kind::File => 4,
        Kind::Symlink => 7,
    }
}

/// A `filestat`. Its one-byte file type is padded to a word like the rest.
pub(super) fn filestat(stat: &Stat) -> [u64; 8] {
    let Stat { kind, device, number, links, size, accessed, modified, changed } = *stat;
    [device, number, filetype(kind).into(), links, size, accessed, modified, changed]
}

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        match error {
            Error::NotFound => Self::Noent,
            Error::Exists => Self::Exist,
            Error::NotDirectory => Self::Notdir,
            Error::IsDirectory => Self::Isdir,
            Error::NotEmpty => Self::Notempty,
            Error::Denied => Self::Acces,
            Error::NotPermitted | Error::Escape => Self::Perm,
            Error::CrossGrant => Self::Xdev,
            Error::Loop => Self::Loop,
            Error::NameTooLong => Self::Nametoolong,
            Error::Invalid => Self::Inval,
            Error::WrongMode => Self::Badf,
            Error::TooLarge => Self::Fbig,
            Error::Quota { .. } => Self::Dquot,
            Error::NoSpace => Self::Nospc,
            Error::Io(ErrorKind::BrokenPipe) => Self::Pipe,
            Error::Io(ErrorKind::WouldBlock) => Self::Again,
            Error::Io(ErrorKind::ResourceBusy) => Self::Busy,
            Error::Io(ErrorKind::Unsupported) => Self::Notsup,
            Error::Io(ErrorKind::InvalidData) => Self::Ilseq,
            Error::Io(ErrorKind::OutOfMemory) => Self::Nomem,
            Error::Store | Error::Io(_) => Self::Io,
        }
    }
}

impl From<cloister_net::Error> for Errno {
    fn from(error: cloister_net::Error) -> Self {
        match error.into() {
            ErrorKind::PermissionDenied => Self::Acces,
            ErrorKind::ResourceBusy => Self::Mfile,
            ErrorKind::WouldBlock => Self::Again,
            ErrorKind::BrokenPipe => Self::Pipe,
            ErrorKind::ConnectionAborted => Self::Connaborted,
            ErrorKind::ConnectionRefused => Self::Connrefused,
            ErrorKind::ConnectionReset => Self::Connreset,
            ErrorKind::TimedOut => Self::Timedout,
            _ => Self::Hostunreach,
        }
    }
}

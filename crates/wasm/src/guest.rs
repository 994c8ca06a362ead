//! All that one run of a program is given.

use std::{
    io::{self, Read, Write},
    sync::Arc,
};

use cloister_fs::{Clock, Dir, Error, File, Quota, Result};
use cloister_net::{Listener, Network};
use cloister_policy::RandomAccess;

use crate::Halt;

/// The world as one run sees it.
pub struct Guest {
    /// The arguments, the program's name first.
    pub args: Vec<String>,
    /// The environment variables.
    pub env: Vec<(String, String)>,
    /// Standard input, output and error.
    pub streams: [Stream; 3],
    /// The directories that paths start from, under the names that the program knows them by.
    pub directories: Vec<(String, Dir)>,
    /// Its clock.
    pub clock: Arc<Clock>,
    /// Whether it may draw random bytes.
    pub random: RandomAccess,
    /// What its memories and tables count against.
    pub memory: Arc<Quota>,
    /// What it can connect to.
    pub network: Arc<Network>,
    /// Its callers, if it is a service that takes sockets.
    pub listener: Option<Arc<Listener>>,
    /// What stops it, if it was compiled to be interruptible.
    pub halt: Option<Halt>,
}

/// A standard stream.
pub enum Stream {
    /// A file, as after a shell's redirection.
    File(File),
    /// A pipe or terminal to read.
    Input {
        /// Where the bytes come from.
        source: Box<dyn Read + Send>,
        /// Whether the program should take it for a terminal.
        terminal: bool,
    },
    /// A pipe or terminal to write.
    Output {
        /// Where the bytes go.
        sink: Box<dyn Write + Send>,
        /// Whether the program should take it for a terminal.
        terminal: bool,
    },
}

impl Stream {
    /// An input that has already ended.
    pub fn empty() -> Self {
        Self::Input { source: Box::new(io::empty()), terminal: false }
    }

    /// An output that keeps nothing.
    pub fn discard() -> Self {
        Self::Output { sink: Box::new(io::sink()), terminal: false }
    }

    pub(crate) fn is_terminal(&self) -> bool {
        matches!(self, Self::Input { terminal: true, .. } | Self::Output { terminal: true, .. })
    }

    pub(crate) fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        match self {
            Self::File(file) => file.read(buffer),
            Self::Input { source, .. } => Ok(source.read(buffer)?),
            Self::Output { .. } => Err(Error::WrongMode),
        }
    }

    pub(crate) fn write(&mut self, data: &[u8]) -> Result<()> {
        match self {
            Self::File(file) => file.write(data),
            Self::Output { sink, .. } => Ok(sink.write_all(data)?),
            Self::Input { .. } => Err(Error::WrongMode),
        }
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        if let Self::Output { sink, .. } = self { Ok(sink.flush()?) } else { Ok(()) }
    }
}

//! All that one run of a program is given.

use std::{
    io::{self, Read, Write},
    sync::Arc,
};

use cloister_fs::{Clock, Dir, File};
use cloister_policy::{Bytes, RandomAccess};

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
    /// How much its memories and tables may hold together.
    pub memory: Bytes,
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
}

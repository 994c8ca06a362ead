//! A directory as one stream.
//!
//! Each record is a path behind its 2-byte length, an 8-byte size and that many bytes. A path of
//! length zero ends the stream. Numbers are big-endian. Unlike tar, the format has no way to name
//! a link, a device, an owner or a place outside the directory.

use cloister_policy::GuestPath;

/// The `Content-Type` of such a stream.
pub const MEDIA_TYPE: &str = "application/vnd.cloister.directory";

/// The bytes that end a stream.
pub const END: [u8; 2] = [0; 2];

/// Reads a stream in pieces of any size, and lets through only a well-formed tree under one root.
#[derive(Debug)]
pub struct Decoder {
    /// The root, and the earlier records that the latest one starts with.
    prefixes: Vec<GuestPath>,
    header: Vec<u8>,
    unread: u64,
    ended: bool,
}

/// A step through a stream.
#[derive(Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// A directory, whose parent came before it.
    Directory(GuestPath),
    /// A file of this size, whose parent came before it and whose bytes follow.
    File(GuestPath, u64),
    /// More of the latest file.
    Data(&'a [u8]),
}

/// What is wrong with a stream.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the directory stream holds an invalid path")]
    InvalidPath,
    #[error("{0} is repeated, out of order or not inside a directory that came before it")]
    Misplaced(GuestPath),
    #[error("{0} is both a file and a directory")]
    FileAndDirectory(GuestPath),
    #[error("the directory stream is cut short")]
    Truncated,
    #[error("the directory stream goes on after its end")]
    TrailingBytes,
}

/// Appends what precedes the content of `path`. Records must be sorted by path.
pub fn write_header(stream: &mut Vec<u8>, path: &GuestPath, size: u64) {
    let path = path.as_str();
    stream.extend((path.len() as u16).to_be_bytes());
    stream.extend(path.as_bytes());
    stream.extend(size.to_be_bytes());
}

/// The length of the stream that holds these paths and sizes.
pub fn len<'a>(records: impl Iterator<Item = (&'a GuestPath, u64)>) -> u64 {
    records.map(|(path, size)| 10 + path.as_str().len() as u64 + size).sum::<u64>()
        + END.len() as u64
}

impl Decoder {
    /// Expects what the directory `root` holds, without a record for `root` itself.
    pub fn new(root: &GuestPath) -> Self {
        Self { prefixes: vec![root.to_directory()], header: Vec::new(), unread: 0, ended: false }
    }

    /// Takes the next step off the front of `input`. `None` means that `input` is used up.
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Event<'a>>, Error> {
        if input.is_empty() {
            return Ok(None);
        }
        if self.ended {
            return Err(Error::TrailingBytes);
        }
        if self.unread > 0 {
            let data = take(input, usize::try_from(self.unread).unwrap_or(usize::MAX));
            self.unread -= data.len() as u64;
            return Ok(Some(Event::Data(data)));
        }

        if !self.fill_header(input, 2) {
            return Ok(None);
        }
        let path_end = match usize::from(u16::from_be_bytes([self.header[0], self.header[1]])) {
            0 => {
                self.ended = true;
                return self.next(input);
            }
            len => 2 + len,
        };
        if !self.fill_header(input, path_end + 8) {
            return Ok(None);
        }
        let path =
            str::from_utf8(&self.header[2..path_end]).ok().and_then(|path| path.parse().ok());
        let path: GuestPath = path.ok_or(Error::InvalidPath)?;
        self.unread = self.header.last_chunk().copied().map_or(0, u64::from_be_bytes);
        self.header.clear();

        self.place(&path)?;
        match (path.is_directory(), self.unread) {
            (true, 0) => Ok(Some(Event::Directory(path))),
            (true, _) => Err(Error::FileAndDirectory(path)),
            (false, size) => Ok(Some(Event::File(path, size))),
        }
    }

    /// Checks that the stream was whole.
    pub fn finish(&self) -> Result<(), Error> {
        self.ended.then_some(()).ok_or(Error::Truncated)
    }

    fn fill_header(&mut self, input: &mut &[u8], len: usize) -> bool {
        self.header.extend(take(input, len.saturating_sub(self.header.len())));
        self.header.len() >= len
    }

    /// In sorted order, a path's parent and any file of the same name are both among its prefixes.
    fn place(&mut self, path: &GuestPath) -> Result<(), Error> {
        let in_order = self.prefixes.last().is_some_and(|previous| previous < path);
        while self.prefixes.pop_if(|prefix| !path.as_str().starts_with(prefix.as_str())).is_some() {
        }

        let place = path.as_str().trim_end_matches('/');
        if self.prefixes.last().is_some_and(|file| path.is_directory() && file.as_str() == place) {
            return Err(Error::FileAndDirectory(path.clone()));
        }
        let parent = self.prefixes.iter().rfind(|prefix| prefix.is_directory());
        if !in_order || parent.is_none() || parent != path.ancestors().next_back().as_ref() {
            return Err(Error::Misplaced(path.clone()));
        }
        self.prefixes.push(path.clone());
        Ok(())
    }
}

fn take<'a>(input: &mut &'a [u8], at_most: usize) -> &'a [u8] {
    let (taken, rest) = input.split_at(at_most.min(input.len()));
    *input = rest;
    taken
}

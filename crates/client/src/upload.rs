//! What a put sends, read a chunk at a time.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use cloister_policy::GuestPath;
use cloister_wire::archive;

use crate::{
    Error,
    local::{self, Item},
};

const CHUNK: usize = 256 << 10;

/// A file, a stream or a directory, and where it goes.
pub struct Upload {
    local: PathBuf,
    remote: GuestPath,
    size: Option<u64>,
    reading: Option<Reading>,
    /// The records to come, if this is a directory whose end has not been sent.
    items: Option<std::vec::IntoIter<Item>>,
    /// Chunks to fill again once they have been sent, since fresh memory costs a fault a page.
    lent: VecDeque<Bytes>,
}

struct Reading {
    path: PathBuf,
    source: Box<dyn Read>,
    /// How many more bytes the isolate has been promised.
    left: Option<u64>,
}

impl Upload {
    /// A directory's content goes into `remote`. So does a file, if `remote` ends in a slash.
    pub fn open(local: &Path, remote: GuestPath) -> Result<Self, Error> {
        let metadata = local.metadata().map_err(Error::at(local))?;
        if metadata.is_dir() {
            let remote = remote.to_directory();
            let items = local::scan(local, &remote)?;
            let size = Some(archive::len(items.iter().map(|item| (&item.remote, item.size))));
            return Ok(Self {
                local: local.into(),
                remote,
                size,
                reading: None,
                items: Some(items.into_iter()),
                lent: VecDeque::new(),
            });
        }
        let remote = match local.file_name().filter(|_| remote.is_directory()) {
            Some(name) => {
                (name.to_str().and_then(|name| remote.join(name).ok())).ok_or_else(|| {
                    Error::Unsendable {
                        path: local.into(),
                        reason: "its name does not fit in a path; give REMOTE a file name".into(),
                    }
                })?
            }
            None => remote,
        };
        // A pipe has no length, and a file under /proc claims to be empty.
        let size = Some(metadata.len()).filter(|len| metadata.is_file() && *len > 0);
        Self::stream(local, File::open(local).map_err(Error::at(local))?, size, remote)
    }

    /// Sends `source` as the file `remote`. Errors call it `name`.
    pub fn stream(
        name: &Path,
        source: impl Read + 'static,
        size: Option<u64>,
        remote: GuestPath,
    ) -> Result<Self, Error> {
        if remote.is_directory() {
            return Err(Error::IsDirectory(remote));
        }
        let reading = Reading { path: name.into(), source: Box::new(source), left: size };
        Ok(Self {
            local: name.into(),
            remote,
            size,
            reading: Some(reading),
            items: None,
            lent: VecDeque::new(),
        })
    }

    /// Where it comes from.
    pub fn local(&self) -> &Path {
        &self.local
    }

    /// Where it goes.
    pub fn remote(&self) -> &GuestPath {
        &self.remote
    }

    /// How many bytes will be sent, if that is known.
    pub fn size(&self) -> Option<u64> {
        self.size
    }

    pub(crate) fn holds(&self, path: &GuestPath) -> bool {
        let items = self.items.as_ref().map_or(&[][..], |items| items.as_slice());
        path.covers(&self.remote) || items.binary_search_by(|item| item.remote.cmp(path)).is_ok()
    }

    pub(crate) fn next_chunk(&mut self) -> Result<Option<Bytes>, Error> {
        let sent = self.lent.pop_front_if(|chunk| chunk.is_unique());
        let mut chunk = sent.map_or_else(|| Vec::with_capacity(CHUNK), Vec::from);
        chunk.clear();
        while chunk.len() < CHUNK {
            if let Some(reading) = &mut self.reading {
                if !reading.fill(&mut chunk).map_err(Error::at(&reading.path))? {
                    self.reading = None;
                } else if reading.left.is_none() {
                    // A slow pipe must not hold back what it has given.
                    break;
                }
            } else if let Some(Item { local, remote, size }) =
                self.items.as_mut().and_then(Iterator::next)
            {
                archive::write_header(&mut chunk, &remote, size);
                if !remote.is_directory() {
                    let source = Box::new(File::open(&local).map_err(Error::at(&local))?);
                    self.reading = Some(Reading { path: local, source, left: Some(size) });
                }
            } else {
                chunk.extend(self.items.take().iter().flat_map(|_| archive::END));
                break;
            }
        }
        let chunk = Bytes::from(chunk);
        self.lent.push_back(chunk.clone());
        Ok(Some(chunk).filter(|chunk| !chunk.is_empty()))
    }
}

impl Reading {
    /// Adds to `chunk`, and says whether more may follow.
    fn fill(&mut self, chunk: &mut Vec<u8>) -> io::Result<bool> {
        let (start, room) = (chunk.len(), CHUNK.saturating_sub(chunk.len()) as u64);
        let Some(left) = &mut self.left else {
            chunk.resize(CHUNK, 0);
            let len = self.source.read(&mut chunk[start..])?;
            chunk.truncate(start + len);
            return Ok(len > 0);
        };
        let wanted = room.min(*left);
        chunk.resize(start + wanted as usize, 0);
        let changed = || io::Error::other("its size changed while it was being sent");
        self.source.read_exact(&mut chunk[start..]).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => changed(),
            _ => error,
        })?;
        *left -= wanted;
        // Checked before the last bytes go out, since they complete the put.
        if *left == 0 && self.source.read(&mut [0])? > 0 {
            return Err(changed());
        }
        Ok(*left > 0)
    }
}

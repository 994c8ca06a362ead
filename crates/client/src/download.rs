//! The answer to a get, and where it can go.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use cloister_policy::{GuestPath, Name};
use cloister_wire::{FAILED_HEADER, ROUND_HEADER, archive};
use hyper::{
    Response,
    body::{Body, Incoming},
    header::CONTENT_TYPE,
};

use crate::{
    Client, Error, Progress, connection,
    unpack::{self, Unpacker},
};

/// A file or directory that the isolate has begun to send.
pub struct Download<'a> {
    /// The round that it comes from.
    pub round: Option<u32>,
    /// A program that wrote some of it and did not succeed, where this principal may know.
    pub failed: Option<Name>,
    client: &'a mut Client,
    remote: GuestPath,
    body: Incoming,
}

impl<'a> Download<'a> {
    pub(crate) fn new(
        client: &'a mut Client,
        remote: &GuestPath,
        response: Response<Incoming>,
    ) -> Self {
        let header = |name: &str| response.headers().get(name)?.to_str().ok();
        let is_directory = header(CONTENT_TYPE.as_str()) == Some(archive::MEDIA_TYPE);
        Self {
            round: header(ROUND_HEADER).and_then(|round| round.parse().ok()),
            failed: header(FAILED_HEADER).and_then(|program| program.parse().ok()),
            remote: if is_directory { remote.to_directory() } else { remote.clone() },
            body: response.into_body(),
            client,
        }
    }

    /// How many bytes are to come.
    pub fn size(&self) -> Option<u64> {
        self.body.size_hint().exact()
    }

    /// Writes a file's bytes to `sink`.
    pub fn write_to(self, sink: &mut dyn Write, progress: &Progress<'_>) -> Result<(), Error> {
        self.copy(sink, "the output".as_ref(), progress)
    }

    /// Saves a file as `local`, or in it if it is a directory, and a directory's content in `local`.
    /// Nothing appears there until all has arrived, and only this user can read it.
    ///
    /// The program chose the names in a directory, so they replace other files only with `force`.
    pub fn save(
        self,
        local: &Path,
        force: bool,
        progress: &Progress<'_>,
    ) -> Result<PathBuf, Error> {
        if self.remote.is_directory() {
            let mut unpacker = Unpacker::new(&self.remote, local)?;
            self.each_chunk(progress, |chunk| unpacker.feed(chunk))?;
            return unpacker.finish(force).map(|()| local.into());
        }

        let mut target = local.to_owned();
        if local.is_dir() || local.to_string_lossy().ends_with(std::path::is_separator) {
            unpack::private_directory().recursive(true).create(local).map_err(Error::at(local))?;
            let name = self.remote.parts().next_back().and_then(unpack::local_name);
            target.push(name.ok_or_else(|| Error::Unsaveable(self.remote.clone()))?);
        } else if local.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            // A pipe or a device, such as /dev/null, is written and must not be replaced.
            let mut device = File::options().write(true).open(local).map_err(Error::at(local))?;
            return self.copy(&mut device, local, progress).map(|()| target);
        }
        let parent = target.parent().unwrap_or(Path::new("."));
        let mut partial = unpack::partial()
            .tempfile_in(parent)
            .map_err(|error| Error::at(&target)(error.kind().into()))?;
        self.copy(partial.as_file_mut(), &target, progress)?;
        partial.persist(&target).map_err(|error| Error::at(&target)(error.error))?;
        Ok(target)
    }

    fn copy(self, sink: &mut dyn Write, name: &Path, progress: &Progress<'_>) -> Result<(), Error> {
        if self.remote.is_directory() {
            return Err(Error::IsDirectory(self.remote));
        }
        let mut sink = BufWriter::with_capacity(128 << 10, sink);
        self.each_chunk(progress, |chunk| sink.write_all(chunk).map_err(Error::at(name)))?;
        sink.flush().map_err(Error::at(name))
    }

    fn each_chunk(
        mut self,
        progress: &Progress<'_>,
        mut take: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.client.runtime.block_on(async {
            while let Some(chunk) = connection::next_chunk(&mut self.body).await? {
                take(&chunk)?;
                (progress.0)(chunk.len() as u64);
            }
            Ok::<_, Error>(())
        })?;
        self.client.connection.mark_idle();
        Ok(())
    }
}

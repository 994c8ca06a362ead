//! Saves a directory whose names an untrusted program chose.
//!
//! It is unpacked in a fresh directory, where no link can lead elsewhere, and is moved into place
//! only once it is whole and nothing stands in its way.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    path::{Component, Path, PathBuf},
};

use cloister_policy::GuestPath;
use cloister_wire::archive::{Decoder, Event};
use tempfile::TempDir;

use crate::{Error, local};

pub(crate) struct Unpacker {
    decoder: Decoder,
    remote: GuestPath,
    local: PathBuf,
    staging: TempDir,
    open: Option<(PathBuf, File)>,
}

impl Unpacker {
    pub(crate) fn new(remote: &GuestPath, local: &Path) -> Result<Self, Error> {
        private_directory().recursive(true).create(local).map_err(Error::at(local))?;
        let staging = partial().tempdir_in(local).map_err(Error::at(local))?;
        Ok(Self {
            decoder: Decoder::new(remote),
            remote: remote.clone(),
            local: local.into(),
            staging,
            open: None,
        })
    }

    pub(crate) fn feed(&mut self, mut chunk: &[u8]) -> Result<(), Error> {
        while let Some(event) = self.decoder.next(&mut chunk).map_err(Error::broken)? {
            match event {
                Event::Directory(remote) => {
                    let path = self.staged(remote)?;
                    private_directory().create(&path).map_err(Error::at(&path))?;
                }
                Event::File(remote, _) => {
                    let path = self.staged(remote)?;
                    let mut options = File::options();
                    #[cfg(unix)]
                    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
                    let file = options
                        .write(true)
                        .create_new(true)
                        .open(&path)
                        .map_err(Error::at(&path))?;
                    self.open = Some((path, file));
                }
                Event::Data(data) => {
                    if let Some((path, file)) = &mut self.open {
                        file.write_all(data).map_err(Error::at(path))?;
                    }
                }
            }
        }
        Ok(())
    }

    pub(crate) fn finish(mut self, force: bool) -> Result<(), Error> {
        self.open = None;
        self.decoder.finish().map_err(Error::broken)?;
        let mut moves = Vec::new();
        plan(self.staging.path(), &self.local, force, &mut moves)?;
        moves.iter().try_for_each(|(from, to)| fs::rename(from, to).map_err(Error::at(to)))
    }

    fn staged(&self, remote: GuestPath) -> Result<PathBuf, Error> {
        let names = remote.parts().skip(self.remote.parts().count()).map(local_name);
        let relative: Option<PathBuf> = names.collect();
        Ok(self.staging.path().join(relative.ok_or_else(|| Error::Unsaveable(remote.clone()))?))
    }
}

/// The names and sizes of outputs are as private as their content.
#[cfg_attr(not(unix), expect(unused_mut))]
pub(crate) fn private_directory() -> fs::DirBuilder {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder
}

/// Names what is still being downloaded.
pub(crate) fn partial() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".cloister-partial-");
    builder
}

/// `name`, if it means a plain entry of a directory here. On Windows, `\` and `:` mean more, and
/// so do the names of devices.
pub(crate) fn local_name(name: &str) -> Option<&Path> {
    let path = Path::new(name);
    let stem = name.split('.').next().unwrap_or(name).trim_end().to_ascii_uppercase();
    let is_device = matches!(
        stem.trim_end_matches(char::is_numeric),
        "CON" | "PRN" | "AUX" | "NUL" | "COM" | "LPT"
    );
    let special = cfg!(windows) && (is_device || name.contains(':') || name.ends_with(['.', ' ']));
    (!special && path.components().eq([Component::Normal(path.as_os_str())])).then_some(path)
}

/// Lists the renames that merge `from` into `to`. It enters only real directories, never links.
fn plan(
    from: &Path,
    to: &Path,
    force: bool,
    moves: &mut Vec<(PathBuf, PathBuf)>,
) -> Result<(), Error> {
    for entry in fs::read_dir(from).map_err(Error::at(from))? {
        let name = entry.map_err(Error::at(from))?.file_name();
        let (new, target) = (from.join(&name), to.join(&name));
        match target.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => moves.push((new, target)),
            Err(error) => return Err(Error::at(&target)(error)),
            Ok(old) if old.is_dir() && new.is_dir() => plan(&new, &target, force, moves)?,
            Ok(old) if old.is_dir() || new.is_dir() => return Err(Error::InTheWay(target)),
            Ok(_) if force => moves.push((new, target)),
            Ok(old) if old.is_file() && local::digest(&new)? == local::digest(&target)? => {}
            Ok(_) => return Err(Error::InTheWay(target)),
        }
    }
    Ok(())
}

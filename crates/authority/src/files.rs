//! The files in an authority's directory.

use std::{fs, io::Write, path::Path};

use cloister_store::DiskFile;

use crate::Error;

pub(crate) fn read(path: &Path) -> Result<String, Error> {
    fs::read_to_string(path).map_err(Error::at(path))
}

/// The file appears whole and for good, and only its owner can read it.
pub(crate) fn write(path: &Path, content: impl AsRef<[u8]>, replace: bool) -> Result<(), Error> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(content.as_ref()).and_then(|()| file.as_file().sync_all())?;
        if replace { file.persist(path) } else { file.persist_noclobber(path) }?;
        DiskFile::flush_name(path)
    };
    write().map_err(Error::at(path))
}

pub(crate) fn make_directory(path: &Path) -> Result<(), Error> {
    fs::create_dir_all(path).and_then(|()| DiskFile::flush_name(path)).map_err(Error::at(path))
}

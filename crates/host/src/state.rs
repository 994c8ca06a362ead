//! The directory in which a host keeps an isolate's stores.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use cloister_policy::GuestPath;
use cloister_store::DiskFile;
use cloister_wire::StoreKey;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

/// What some system does not allow in a name, or gives a meaning.
const ESCAPED: &AsciiSet =
    &CONTROLS.add(b'%').add(b'\\').add(b':').add(b'?').add(b'"').add(b'<').add(b'>').add(b'|');

/// `/data/` is kept in `stores/data`.
pub(crate) fn store_file(state: &Path, store: &GuestPath) -> PathBuf {
    let parts = store.parts().map(|part| utf8_percent_encode(part, ESCAPED).to_string());
    DiskFile::of_store(&parts.fold(state.join("stores"), |path, part| path.join(part)))
}

/// The file that stands for a platform's secret on `insecure_dev`. It is made if need be.
pub(crate) fn insecure_secret(state: &Path) -> io::Result<PathBuf> {
    let path = state.join("insecure_dev.secret");
    if !path.try_exists()? {
        fs::create_dir_all(state)?;
        let mut file = tempfile::NamedTempFile::new_in(state)?;
        file.write_all(&StoreKey::random().0).and_then(|()| file.as_file().sync_all())?;
        file.persist_noclobber(&path)?;
        DiskFile::flush_name(&path).and_then(|()| DiskFile::flush_name(state))?;
    }
    Ok(path)
}

//! What a guest must not touch, even in a directory that it was given: the cache, through which it
//! could have a later run execute native code of its choosing, and stores with their key files.

use std::path::Path;

use cap_fs_ext::MetadataExt;
use cap_std::fs::Metadata;

type FileId = (u64, u64);

#[derive(Default)]
pub(super) struct Guard {
    hidden: Vec<FileId>,
    /// Whoever can replace one of these can replace what is hidden.
    ancestors: Vec<FileId>,
}

impl Guard {
    pub(super) fn hide(&mut self, path: &Path) {
        let given = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let real = given.canonicalize().unwrap_or_else(|_| given.clone());
        self.hidden.extend(id_of(&real));
        self.ancestors.extend(given.ancestors().chain(real.ancestors()).filter_map(id_of));
    }

    pub(super) fn hides(&self, metadata: &Metadata) -> bool {
        self.hidden.contains(&(metadata.dev(), metadata.ino()))
    }

    pub(super) fn pins(&self, metadata: &Metadata) -> bool {
        self.ancestors.contains(&(metadata.dev(), metadata.ino()))
    }
}

fn id_of(path: &Path) -> Option<FileId> {
    let parent =
        cap_std::fs::Dir::open_ambient_dir(path.parent()?, cap_std::ambient_authority()).ok()?;
    parent.symlink_metadata(path.file_name()?).ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

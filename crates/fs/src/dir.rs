//! The POSIX calls that take a path, relative to a directory that they cannot leave.

use std::ops::ControlFlow;

use crate::{
    Error, File, Kind, Mode, New, Node, Result,
    walk::{self, Follow, Place, locate},
};

/// An open directory.
#[derive(Clone)]
pub struct Dir(Node);

/// The flags of `open`.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs, reason = "as in POSIX")]
pub struct OpenOptions {
    pub mode: Mode,
    pub append: bool,
    pub create: bool,
    pub exclusive: bool,
    pub truncate: bool,
    pub directory: bool,
    pub no_follow: bool,
}

/// What `open` found.
#[allow(missing_docs, reason = "as in POSIX")]
pub enum Opened {
    File(File),
    Dir(Dir),
}

impl Dir {
    /// Takes `node` as a directory.
    pub fn new(node: Node) -> Result<Self> {
        match node.kind() {
            Kind::Directory => Ok(Self(node)),
            _ => Err(Error::NotDirectory),
        }
    }

    /// The directory itself.
    pub fn node(&self) -> &Node {
        &self.0
    }

    /// The names in it, in no set order.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        self.0.read_dir(0, &mut |entry| {
            names.push(entry.name.to_owned());
            ControlFlow::Continue(())
        })?;
        Ok(names)
    }

    /// The inode at `path`. `follow` says whether to follow a symbolic link at its end.
    pub fn find(&self, path: &str, follow: bool) -> Result<Node> {
        let follow = if follow || path.ends_with('/') { Follow::Always } else { Follow::Never };
        locate(&self.0, path, follow)?.existing().cloned()
    }

    /// `openat`.
    pub fn open(&self, path: &str, options: OpenOptions) -> Result<Opened> {
        let OpenOptions { mode, append, create, truncate, .. } = options;
        let exclusive = create && options.exclusive;
        if create && options.directory {
            return Err(Error::Invalid);
        }
        let follow = match create {
            true if exclusive || options.no_follow => Follow::Never,
            true => Follow::UnlessSlash,
            false if options.no_follow && !path.ends_with('/') => Follow::Never,
            false => Follow::Always,
        };
        let place = locate(&self.0, path, follow)?;
        if create && place.trailing_slash && place.name.is_some() {
            return Err(Error::IsDirectory);
        }
        if exclusive || (create && place.node.is_none()) {
            match place.vacant().and_then(|name| place.parent.create(name, New::File)) {
                // Someone else made it first, so it is opened like any other.
                Err(Error::Exists) if !exclusive => {
                    return self.open(path, OpenOptions { create: false, ..options });
                }
                created => return Ok(Opened::File(File::new(created?, mode, append))),
            }
        }

        let node = place.existing()?.clone();
        match node.kind() {
            Kind::Directory if mode.write || create || truncate => Err(Error::IsDirectory),
            Kind::Directory => Ok(Opened::Dir(Self(node.open(mode)?))),
            _ if options.directory => Err(Error::NotDirectory),
            Kind::Symlink => Err(Error::Loop),
            Kind::File | Kind::Other => {
                let node = node.open(Mode { write: mode.write || truncate, ..mode })?;
                if truncate {
                    node.set_len(0)?;
                }
                Ok(Opened::File(File::new(node, mode, append)))
            }
        }
    }

    /// `openat`, for what must not be a directory.
    pub fn open_file(&self, path: &str, options: OpenOptions) -> Result<File> {
        match self.open(path, options)? {
            Opened::File(file) => Ok(file),
            Opened::Dir(_) => Err(Error::IsDirectory),
        }
    }

    /// `mkdirat`.
    pub fn create_dir(&self, path: &str) -> Result<()> {
        let place = locate(&self.0, path, Follow::Never)?;
        place.parent.create(place.vacant()?, New::Directory).map(drop)
    }

    /// `symlinkat`. The target must be relative.
    pub fn symlink(&self, target: &str, path: &str) -> Result<()> {
        walk::check(target)?;
        let place = locate(&self.0, path, Follow::Never)?;
        place.parent.create(vacant_for_a_file(&place)?, New::Symlink(target)).map(drop)
    }

    /// `linkat`: gives `node` the name `path`.
    pub fn link(&self, node: Node, path: &str) -> Result<()> {
        let place = locate(&self.0, path, Follow::Never)?;
        let name = vacant_for_a_file(&place)?;
        match node.kind() {
            _ if node.grant() != place.parent.grant() => Err(Error::CrossGrant),
            Kind::Directory => Err(Error::NotPermitted),
            _ => place.parent.link(name, node),
        }
    }

    /// `unlinkat`.
    pub fn remove_file(&self, path: &str) -> Result<()> {
        let place = locate(&self.0, path, Follow::Never)?;
        match (place.existing()?.kind(), &place.name) {
            (Kind::Directory, _) | (_, None) => Err(Error::IsDirectory),
            (_, Some(name)) => place.parent.remove(name),
        }
    }

    /// `unlinkat` with `AT_REMOVEDIR`.
    pub fn remove_dir(&self, path: &str) -> Result<()> {
        let place = locate(&self.0, path, Follow::Never)?;
        match (place.existing()?.kind(), &place.name) {
            (_, None) => Err(Error::Invalid),
            (Kind::Directory, Some(name)) => place.parent.remove(name),
            _ => Err(Error::NotDirectory),
        }
    }

    /// `renameat`.
    pub fn rename(&self, path: &str, to: &Dir, new_path: &str) -> Result<()> {
        let (old, new) =
            (locate(&self.0, path, Follow::Never)?, locate(&to.0, new_path, Follow::Never)?);
        let (Some(name), Some(new_name)) = (&old.name, &new.name) else {
            return Err(Error::Invalid);
        };
        if old.existing()?.kind() != Kind::Directory && new.trailing_slash {
            return Err(Error::NotDirectory);
        }
        if old.parent.grant() != new.parent.grant() {
            return Err(Error::CrossGrant);
        }
        old.parent.rename(name, new.parent, new_name)
    }
}

fn vacant_for_a_file<'a>(place: &'a Place<'_>) -> Result<&'a str> {
    let name = place.vacant()?;
    if place.trailing_slash { Err(Error::NotFound) } else { Ok(name) }
}

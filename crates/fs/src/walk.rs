//! Follows a path without ever leaving the directory that it starts in, and a symbolic link
//! without leaving the grant that holds it.

use std::borrow::Cow;

use crate::{Error, Kind, Node, Result};

/// The longest path, or target of a link, in bytes.
pub const MAX_PATH_LEN: usize = 4096;
/// The longest name in a directory, in bytes.
pub const MAX_NAME_LEN: usize = 255;
const MAX_LINKS: u32 = 40;

/// Where a path ends.
pub(crate) struct Place<'p> {
    pub(crate) parent: Node,
    /// `None` if the path ends in `.` or `..`, which no call may make, move or remove.
    pub(crate) name: Option<Cow<'p, str>>,
    pub(crate) node: Option<Node>,
    pub(crate) trailing_slash: bool,
}

/// Whether a symbolic link at the very end of a path is followed.
#[derive(Clone, Copy)]
pub(crate) enum Follow {
    Never,
    Always,
    /// For making a file, which a trailing slash rules out wherever it leads.
    UnlessSlash,
}

struct Walk<'a> {
    start: &'a Node,
    entered: Vec<Node>,
    links: u32,
}

pub(crate) fn locate<'p>(start: &Node, path: &'p str, follow: Follow) -> Result<Place<'p>> {
    Walk { start, entered: Vec::new(), links: 0 }.locate(path, follow, false)
}

impl Place<'_> {
    /// What is there.
    pub(crate) fn existing(&self) -> Result<&Node> {
        let node = self.node.as_ref().ok_or(Error::NotFound)?;
        match self.trailing_slash && node.kind() != Kind::Directory {
            true => Err(Error::NotDirectory),
            false => Ok(node),
        }
    }

    /// The name, if nothing has it yet.
    pub(crate) fn vacant(&self) -> Result<&str> {
        self.name.as_deref().filter(|_| self.node.is_none()).ok_or(Error::Exists)
    }
}

impl Walk<'_> {
    fn locate<'p>(&mut self, path: &'p str, follow: Follow, in_link: bool) -> Result<Place<'p>> {
        check(path)?;
        let trailing_slash = path.ends_with('/');
        let path = path.trim_end_matches('/');
        let (directories, name) = path.rsplit_once('/').unwrap_or(("", path));
        self.descend(directories, in_link)?;
        if matches!(name, "." | "..") {
            self.descend(name, in_link)?;
            let here = self.here().clone();
            return Ok(Place {
                parent: here.clone(),
                name: None,
                node: Some(here),
                trailing_slash,
            });
        }

        let follows = match follow {
            Follow::Never => false,
            Follow::Always => true,
            Follow::UnlessSlash => !trailing_slash,
        };
        let node = match self.lookup(name, in_link) {
            Ok(link) if follows && link.kind() == Kind::Symlink => {
                let target = self.read_link(&link)?;
                let Place { parent, name, node, trailing_slash: slash } =
                    self.locate(&target, follow, true)?;
                let name = name.map(|name| name.into_owned().into());
                return Ok(Place { parent, name, node, trailing_slash: trailing_slash || slash });
            }
            Ok(node) => Some(node),
            Err(Error::NotFound) => None,
            Err(error) => return Err(error),
        };
        let parent = self.entered.pop().unwrap_or_else(|| self.start.clone());
        Ok(Place { parent, name: Some(name.into()), node, trailing_slash })
    }

    fn descend(&mut self, directories: &str, in_link: bool) -> Result<()> {
        for name in directories.split('/').filter(|name| !matches!(*name, "" | ".")) {
            if name == ".." {
                let left = self.entered.pop().ok_or(Error::Escape)?;
                self.confine(&left, in_link)?;
                continue;
            }
            let node = self.lookup(name, in_link)?;
            match node.kind() {
                Kind::Directory => self.entered.push(node),
                Kind::Symlink => {
                    let target = self.read_link(&node)?;
                    check(&target)?;
                    self.descend(&target, true)?;
                }
                Kind::File | Kind::Other => return Err(Error::NotDirectory),
            }
        }
        Ok(())
    }

    fn lookup(&self, name: &str, in_link: bool) -> Result<Node> {
        if name.len() > MAX_NAME_LEN {
            return Err(Error::NameTooLong);
        }
        let node = self.here().lookup(name)?;
        self.confine(&node, in_link)?;
        Ok(node)
    }

    fn confine(&self, neighbour: &Node, in_link: bool) -> Result<()> {
        match in_link && neighbour.grant() != self.here().grant() {
            true => Err(Error::Escape),
            false => Ok(()),
        }
    }

    fn read_link(&mut self, link: &Node) -> Result<String> {
        self.links += 1;
        match self.links > MAX_LINKS {
            true => Err(Error::Loop),
            false => link.read_link(),
        }
    }

    fn here(&self) -> &Node {
        self.entered.last().unwrap_or(self.start)
    }
}

/// What a path, or the target of a link, must keep to.
pub(crate) fn check(path: &str) -> Result<()> {
    match path {
        "" => Err(Error::NotFound),
        _ if path.len() > MAX_PATH_LEN => Err(Error::NameTooLong),
        _ if path.starts_with('/') => Err(Error::Escape),
        _ if path.contains('\0') => Err(Error::Invalid),
        _ => Ok(()),
    }
}

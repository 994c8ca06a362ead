//! A directory in memory, the same kind that a program has in an isolate.

use std::{path::Path, sync::Arc};

use cloister_fs::{Dir, Kind, Mode, New, Node, Result, Tree, View};

use super::{directory, guard::Guard};

/// A writable directory in `tree`, which starts as a copy of `source`.
pub(super) fn create(tree: &Arc<Tree>, source: Option<&Path>, guard: &Arc<Guard>) -> Result<Dir> {
    let root = View::scratch(tree)?.into_root()?;
    if let Some(source) = source {
        copy(directory::open(source, guard.clone(), None)?, root.node(), &mut vec![0; 256 << 10])?;
    }
    Ok(root)
}

fn copy(from: Node, to: &Node, buffer: &mut [u8]) -> Result<()> {
    let mut names = Dir::new(from.clone())?.names()?;
    names.sort();
    for name in names {
        let child = from.lookup(&name)?;
        match child.kind() {
            Kind::Directory => copy(child, &to.create(&name, New::Directory)?, buffer)?,
            Kind::Symlink => drop(to.create(&name, New::Symlink(&child.read_link()?))?),
            Kind::File => {
                let (source, file) = (child.open(Mode::READ)?, to.create(&name, New::File)?);
                let mut offset = 0;
                while let len @ 1.. = source.read_at(offset, buffer)? {
                    offset = file.append(&buffer[..len])?;
                }
            }
            Kind::Other => return Err(cloister_fs::Error::NotPermitted),
        }
    }
    Ok(())
}

//! Reads everything in a store.

use std::collections::HashSet;

use cloister_fs::Kind;

use super::{Files, PRIVATE_ROOT, PUBLIC_ROOT};
use crate::{Error, Result};

const BATCH: usize = 256;

/// What a store was found to hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// How many names of files and of links.
    pub files: u64,
    /// How many directories.
    pub directories: u64,
    /// The files' lengths, added up.
    pub bytes: u64,
    /// The paths that cannot be read. Those of the runtime's own records start with `records:`.
    pub damaged: Vec<String>,
}

impl Files<'_> {
    pub(crate) fn census(&mut self) -> Result<Census> {
        let mut census = Census::default();
        let mut pending =
            vec![(PRIVATE_ROOT, String::from("records:/")), (PUBLIC_ROOT, String::from("/"))];
        let mut seen = HashSet::new();
        while let Some((directory, path)) = pending.pop() {
            if !seen.insert(directory) {
                return Err(Error::Damaged);
            }
            match self.count_directory(directory, &path, &mut census, &mut pending) {
                Err(Error::Damaged) => census.damaged.push(path),
                other => other?,
            }
        }
        if census.damaged.is_empty() {
            self.0.volume.audit_tree()?;
        }
        Ok(census)
    }

    fn count_directory(
        &mut self,
        directory: u64,
        path: &str,
        census: &mut Census,
        pending: &mut Vec<(u64, String)>,
    ) -> Result<()> {
        let mut cursor = 0;
        loop {
            let entries = self.entries(directory, cursor, BATCH)?;
            for (entry, next) in &entries {
                let path = format!("{path}{}", entry.name);
                match self.count_entry(directory, &entry.name, census) {
                    Ok(inner) => pending.extend(inner.map(|inner| (inner, path + "/"))),
                    Err(Error::Damaged) => census.damaged.push(path),
                    Err(other) => return Err(other),
                }
                cursor = *next;
            }
            if entries.len() < BATCH {
                return Ok(());
            }
        }
    }

    /// Returns the inode if it is a directory.
    fn count_entry(
        &mut self,
        directory: u64,
        name: &str,
        census: &mut Census,
    ) -> Result<Option<u64>> {
        let link = self.find((directory, name))?.ok_or(Error::Damaged)?;
        let attributes = self.attributes(link.inode)?;
        match attributes.kind {
            kind if kind != link.kind || attributes.links == 0 => Err(Error::Damaged),
            Kind::Directory if attributes.parent != directory => Err(Error::Damaged),
            Kind::Directory => {
                census.directories += 1;
                Ok(Some(link.inode))
            }
            _ => {
                self.0.volume.audit_file(link.inode)?;
                census.files += 1;
                census.bytes = census.bytes.saturating_add(attributes.size);
                Ok(None)
            }
        }
    }
}

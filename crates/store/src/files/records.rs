//! How inodes and names are laid out as entries of the volume.

use cloister_attest::Reader;
use cloister_fs::Kind;

use crate::{Error, Result};

/// What a key names, after the number of the inode that it belongs to. 3 is a block of content.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Attributes = 0,
    /// A directory's entry, by its name.
    Name = 1,
    /// The same entry by its order of arrival, which keeps cursors valid while names come and go.
    Arrival = 2,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Attributes {
    pub(super) kind: Kind,
    /// The number that guests see. The real one would tell how many files others have made.
    pub(super) alias: u64,
    pub(super) links: u64,
    /// For a directory, how many names have ever arrived in it.
    pub(super) size: u64,
    /// For a directory, the one that holds it.
    pub(super) parent: u64,
    pub(super) accessed: u64,
    pub(super) modified: u64,
    pub(super) changed: u64,
}

/// What a name stands for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Link {
    pub(super) kind: Kind,
    pub(super) inode: u64,
    pub(super) arrival: u64,
}

/// An entry as a listing shows it.
#[derive(Clone, Debug)]
pub(super) struct Arrival {
    pub(super) kind: Kind,
    pub(super) alias: u64,
    pub(super) name: String,
}

pub(super) fn prefix(inode: u64, part: Part) -> [u8; 9] {
    let mut key = [part as u8; 9];
    key[..8].copy_from_slice(&inode.to_be_bytes());
    key
}

pub(super) fn key(inode: u64, part: Part, rest: &[u8]) -> Vec<u8> {
    [&prefix(inode, part), rest].concat()
}

impl Attributes {
    pub(super) fn new(kind: Kind, alias: u64, parent: u64, now: u64) -> Self {
        Self { kind, alias, links: 1, size: 0, parent, accessed: now, modified: now, changed: now }
    }

    pub(super) fn touch(&mut self, now: u64) {
        (self.modified, self.changed) = (now, now);
    }

    pub(super) fn parse(value: &[u8]) -> Result<Self> {
        let (kind, [alias, links, size, parent, accessed, modified, changed], _) = decode(value)?;
        Ok(Self { kind, alias, links, size, parent, accessed, modified, changed })
    }

    pub(super) fn to_bytes(self) -> Vec<u8> {
        let Self { kind, alias, links, size, parent, accessed, modified, changed } = self;
        encode(kind, &[alias, links, size, parent, accessed, modified, changed], "")
    }
}

impl Link {
    pub(super) fn parse(value: &[u8]) -> Result<Self> {
        let (kind, [inode, arrival], _) = decode(value)?;
        Ok(Self { kind, inode, arrival })
    }

    pub(super) fn to_bytes(self) -> Vec<u8> {
        encode(self.kind, &[self.inode, self.arrival], "")
    }
}

impl Arrival {
    /// Whoever has the key can write any name, and `export` makes a path of it.
    pub(super) fn parse(value: &[u8]) -> Result<Self> {
        let (kind, [alias], name) = decode(value)?;
        let is_plain =
            |name: &&str| !matches!(*name, "" | "." | "..") && !name.contains(['/', '\0']);
        let name = str::from_utf8(name).ok().filter(is_plain).ok_or(Error::Damaged)?;
        Ok(Self { kind, alias, name: name.into() })
    }

    pub(super) fn encode(attributes: &Attributes, name: &str) -> Vec<u8> {
        encode(attributes.kind, &[attributes.alias], name)
    }
}

fn encode(kind: Kind, numbers: &[u64], name: &str) -> Vec<u8> {
    let mut value = Vec::with_capacity(1 + 8 * numbers.len() + name.len());
    value.push(match kind {
        Kind::File | Kind::Other => 1,
        Kind::Directory => 2,
        Kind::Symlink => 3,
    });
    numbers.iter().for_each(|number| value.extend(number.to_le_bytes()));
    value.extend(name.as_bytes());
    value
}

fn decode<const N: usize>(value: &[u8]) -> Result<(Kind, [u64; N], &[u8])> {
    let (mut reader, mut numbers) = (Reader(value), [0; N]);
    let kind = match reader.u8()? {
        1 => Kind::File,
        2 => Kind::Directory,
        3 => Kind::Symlink,
        _ => return Err(Error::Damaged),
    };
    for number in &mut numbers {
        *number = reader.u64_le()?;
    }
    Ok((kind, numbers, reader.0))
}

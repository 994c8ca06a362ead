//! The calls on directories.

use cloister_attest::Reader;
use cloister_fs::{Error as Refusal, Kind, MAX_NAME_LEN, New};
use cloister_policy::Digest;

use super::{
    Files, LEDGER,
    records::{Arrival, Attributes, Link, Part, key, prefix},
};
use crate::{Result, volume::Change};

/// A name in a directory.
pub(super) type Place<'a> = (u64, &'a str);

impl Files<'_> {
    pub(super) fn find(&mut self, (directory, name): Place<'_>) -> Result<Option<Link>> {
        self.0
            .volume
            .get(&key(directory, Part::Name, name.as_bytes()))?
            .map(Link::parse)
            .transpose()
    }

    /// Up to `limit` entries from `cursor` on, each with the cursor after it.
    pub(super) fn entries(
        &mut self,
        directory: u64,
        cursor: u64,
        limit: usize,
    ) -> Result<Vec<(Arrival, u64)>> {
        let entries = self.list(prefix(directory, Part::Arrival), &cursor.to_be_bytes(), limit)?;
        let parse = |(arrival, value): &(Vec<u8>, Vec<u8>)| {
            Ok((
                Arrival::parse(value)?,
                u64::from_be_bytes(*Reader(arrival).array()?).saturating_add(1),
            ))
        };
        entries.iter().map(parse).collect()
    }

    pub(super) fn create(&mut self, place: Place<'_>, new: New<'_>, now: u64) -> Result<u64> {
        let parent = self.admit_new(place)?;
        let Digest([a, b, c, d, e, f, g, h, ..]) =
            Digest::of([parent.alias.to_le_bytes(), parent.size.to_le_bytes()].as_flattened());
        let mut attributes =
            Attributes::new(new.kind(), u64::from_le_bytes([a, b, c, d, e, f, g, h]), place.0, now);
        let inode = self.new_number()?;
        if let New::Symlink(target) = new {
            self.apply(Change::Write { file: inode, offset: 0, data: target.as_bytes() })?;
            attributes.size = target.len() as u64;
        }
        self.attach(place, inode, attributes, now).map(|()| inode)
    }

    pub(super) fn link(&mut self, place: Place<'_>, inode: u64, now: u64) -> Result<()> {
        self.admit_new(place)?;
        match self.attributes(inode)? {
            Attributes { kind: Kind::Directory, .. } => Err(Refusal::NotPermitted.into()),
            Attributes { links: 0, .. } => Err(Refusal::NotFound.into()),
            old => self.attach(
                place,
                inode,
                Attributes { links: old.links.saturating_add(1), ..old },
                now,
            ),
        }
    }

    /// Returns the inode that had the name.
    pub(super) fn remove(&mut self, place: Place<'_>, now: u64) -> Result<u64> {
        let link = self.find(place)?.ok_or(Refusal::NotFound)?;
        if self.has_children(link)? {
            return Err(Refusal::NotEmpty.into());
        }
        self.detach(place, link, now)?;
        self.unlink(link.inode, now).map(|()| link.inode)
    }

    /// Returns the inode that has moved.
    pub(super) fn rename(&mut self, from: Place<'_>, to: Place<'_>, now: u64) -> Result<u64> {
        let (moved, replaced) = (self.find(from)?.ok_or(Refusal::NotFound)?, self.find(to)?);
        self.admit(to)?;
        if self.holds(moved, to.0)? {
            return Err(Refusal::Invalid.into());
        }
        if let Some(replaced) = replaced {
            match (moved.kind == Kind::Directory, replaced.kind == Kind::Directory) {
                _ if moved.inode == replaced.inode => return Ok(moved.inode),
                _ if self.holds(replaced, from.0)? => Err(Refusal::NotEmpty),
                (false, true) => Err(Refusal::IsDirectory),
                (true, false) => Err(Refusal::NotDirectory),
                _ if self.has_children(replaced)? => Err(Refusal::NotEmpty),
                _ => Ok(()),
            }?;
            self.unlink(replaced.inode, now)?;
        }
        self.detach(from, moved, now)?;
        let attributes = Attributes { parent: to.0, ..self.attributes(moved.inode)? };
        self.attach(to, moved.inode, attributes, now).map(|()| moved.inode)
    }

    fn admit(&mut self, (directory, name): Place<'_>) -> Result<Attributes> {
        match self.attributes(directory)? {
            _ if name.len() > MAX_NAME_LEN => Err(Refusal::NameTooLong.into()),
            Attributes { links: 0, .. } => Err(Refusal::NotFound.into()),
            attributes => Ok(attributes),
        }
    }

    fn admit_new(&mut self, place: Place<'_>) -> Result<Attributes> {
        match self.find(place)? {
            Some(_) => Err(Refusal::Exists.into()),
            None => self.admit(place),
        }
    }

    /// Gives `inode` the name. A name that is replaced keeps its place in listings.
    fn attach(
        &mut self,
        place: Place<'_>,
        inode: u64,
        attributes: Attributes,
        now: u64,
    ) -> Result<()> {
        let (directory, name) = place;
        let mut parent = self.attributes(directory)?;
        let arrival = self.find(place)?.map_or(parent.size, |replaced| replaced.arrival);
        parent.size = parent.size.saturating_add(1);
        parent.touch(now);
        self.save(directory, parent)?;
        self.save(inode, Attributes { changed: now, ..attributes })?;
        let link = Link { kind: attributes.kind, inode, arrival };
        self.apply(Change::Put {
            key: &key(directory, Part::Name, name.as_bytes()),
            value: &link.to_bytes(),
        })?;
        self.apply(Change::Put {
            key: &key(directory, Part::Arrival, &arrival.to_be_bytes()),
            value: &Arrival::encode(&attributes, name),
        })
    }

    fn detach(&mut self, (directory, name): Place<'_>, link: Link, now: u64) -> Result<()> {
        let mut parent = self.attributes(directory)?;
        parent.touch(now);
        self.save(directory, parent)?;
        self.apply(Change::Delete { key: &key(directory, Part::Name, name.as_bytes()) })?;
        self.apply(Change::Delete {
            key: &key(directory, Part::Arrival, &link.arrival.to_be_bytes()),
        })
    }

    pub(super) fn has_children(&mut self, link: Link) -> Result<bool> {
        Ok(link.kind == Kind::Directory && !self.entries(link.inode, 0, 1)?.is_empty())
    }

    /// Whether `outer` is the directory `inner`, or lies above it.
    fn holds(&mut self, outer: Link, mut inner: u64) -> Result<bool> {
        while outer.kind == Kind::Directory && inner != LEDGER && inner != outer.inode {
            inner = self.attributes(inner)?.parent;
        }
        Ok(inner == outer.inode)
    }
}

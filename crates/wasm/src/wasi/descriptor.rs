//! The guest's table of open files.
//!
//! A descriptor starts with every right that suits its kind, because programs ask for fewer than
//! they use. Rights that a program then drops are enforced. They protect it only from itself: what
//! it may touch is settled by the directories that it was given.

use std::{collections::BTreeSet, sync::Arc};

use cloister_fs::{Dir, File, Node};
use cloister_net::{Listener, Socket};

use super::{
    abi::{self, Errno},
    right,
};
use crate::Stream;

const MAX_OPEN: usize = 1 << 16;

pub(super) struct Descriptors {
    slots: Vec<Option<Descriptor>>,
    free: BTreeSet<u32>,
}

pub(super) struct Descriptor {
    pub(super) target: Target,
    pub(super) flags: u32,
    pub(super) rights: u64,
    pub(super) inheriting: u64,
}

pub(super) enum Target {
    Stream(Stream),
    Dir { dir: Dir, preopened_as: Option<String> },
    Socket(Socket),
    Listener(Arc<Listener>),
}

impl Descriptors {
    pub(super) fn new(streams: [Stream; 3], directories: Vec<(String, Dir)>) -> Self {
        let directories = directories
            .into_iter()
            .map(|(name, dir)| Target::Dir { dir, preopened_as: Some(name) });
        let targets = streams.into_iter().map(Target::Stream).chain(directories);
        Self {
            slots: targets.map(|target| Some(Descriptor::new(target))).collect(),
            free: [].into(),
        }
    }

    pub(super) fn get(&mut self, fd: u32) -> Result<&mut Descriptor, Errno> {
        self.slots.get_mut(fd as usize).and_then(Option::as_mut).ok_or(Errno::Badf)
    }

    pub(super) fn dir(&self, fd: u32, needed: u64) -> Result<&Dir, Errno> {
        let descriptor = self.slots.get(fd as usize).and_then(Option::as_ref).ok_or(Errno::Badf)?;
        match &descriptor.target {
            Target::Dir { dir, .. } => descriptor.require(needed).map(|()| dir),
            _ => Err(Errno::Notdir),
        }
    }

    /// The number that [`insert`](Self::insert) would take, unless that is past the limit.
    pub(super) fn check_room(&self) -> Result<u32, Errno> {
        self.free
            .first()
            .copied()
            .or((self.slots.len() < MAX_OPEN).then_some(self.slots.len() as u32))
            .ok_or(Errno::Mfile)
    }

    /// Takes the lowest free number, as POSIX does.
    pub(super) fn insert(&mut self, descriptor: Descriptor) -> u32 {
        let fd = self.free.pop_first().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        self.slots[fd as usize] = Some(descriptor);
        fd
    }

    pub(super) fn remove(&mut self, fd: u32) -> Result<Descriptor, Errno> {
        let descriptor =
            self.slots.get_mut(fd as usize).and_then(Option::take).ok_or(Errno::Badf)?;
        self.free.insert(fd);
        Ok(descriptor)
    }
}

impl Descriptor {
    pub(super) fn new(target: Target) -> Self {
        let unless = |allowed: bool, right: u64| if allowed { 0 } else { right };
        let (rights, inheriting, flags) = match &target {
            Target::Dir { .. } => (right::DIRECTORY, right::ALL, 0),
            Target::Socket(_) | Target::Listener(_) => {
                (right::STREAM | right::FD_READ | right::FD_WRITE, 0, 0)
            }
            Target::Stream(Stream::Input { .. }) => (right::STREAM | right::FD_READ, 0, 0),
            Target::Stream(Stream::Output { .. }) => (right::STREAM | right::FD_WRITE, 0, 0),
            Target::Stream(Stream::File(file)) => {
                let mode = file.mode();
                let lacking =
                    unless(mode.read, right::FD_READ) | unless(mode.write, right::FD_WRITE);
                (right::FILE & !lacking, 0, unless(!file.append, abi::FDFLAG_APPEND.into()) as u32)
            }
        };
        Self { target, flags, rights, inheriting }
    }

    pub(super) fn require(&self, needed: u64) -> Result<(), Errno> {
        match needed & !self.rights {
            0 => Ok(()),
            // What POSIX says of a descriptor that is open the other way.
            lacking if lacking & (right::FD_READ | right::FD_WRITE) != 0 => Err(Errno::Badf),
            _ => Err(Errno::Notcapable),
        }
    }

    pub(super) fn stream(&mut self, needed: u64) -> Result<&mut Stream, Errno> {
        let allowed = self.require(needed);
        match &mut self.target {
            Target::Stream(stream) => allowed.map(|()| stream),
            Target::Dir { .. } => Err(Errno::Badf),
            Target::Socket(_) | Target::Listener(_) => Err(Errno::Spipe),
        }
    }

    pub(super) fn file(&mut self, needed: u64) -> Result<&mut File, Errno> {
        let allowed = self.require(needed);
        match self.stream(0)? {
            Stream::File(file) => allowed.map(|()| file),
            Stream::Input { .. } | Stream::Output { .. } => Err(Errno::Spipe),
        }
    }

    /// The inode behind it, which a pipe or terminal does not have.
    pub(super) fn node(&self) -> Option<&Node> {
        match &self.target {
            Target::Dir { dir, .. } => Some(dir.node()),
            Target::Stream(Stream::File(file)) => Some(file.node()),
            _ => None,
        }
    }

    pub(super) fn filetype(&self) -> u8 {
        match &self.target {
            Target::Stream(stream) if stream.is_terminal() => abi::FILETYPE_CHARACTER_DEVICE,
            Target::Socket(_) | Target::Listener(_) => abi::FILETYPE_SOCKET_STREAM,
            _ => self.node().map_or(abi::FILETYPE_UNKNOWN, |node| abi::filetype(node.kind())),
        }
    }
}

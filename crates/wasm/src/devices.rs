//! The files through which a guest gets at what preview 1 has no call for.

use std::sync::Arc;

use cloister_fs::{Error, Inode, Kind, Mode, Node, Result, Stat, View};
use cloister_net::Callers;

/// Where they are, and the native modules too.
pub const DEVICES: &str = "/dev/cloister/";

/// The directory `connect`, or with a `HOST:PORT` a file in it. Opening one gives a socket.
pub(crate) struct Dial(pub(crate) Option<String>);

/// The directory `callers`, or the file in it that says who is behind one connection.
enum Who {
    Directory(Arc<Callers>),
    File(String),
}

/// Puts into the directory `at` of `view` those that a program with these grants has a use for.
pub fn mount_devices(
    view: &mut View,
    at: &str,
    connects: bool,
    callers: Option<&Arc<Callers>>,
) -> Result<()> {
    if connects {
        view.mount(&format!("{at}connect/"), Arc::new(Dial(None)))?;
    }
    callers.map_or(Ok(()), |it| {
        view.mount(&format!("{at}callers/"), Arc::new(Who::Directory(it.clone())))
    })
}

impl Inode for Dial {
    fn kind(&self) -> Kind {
        if self.0.is_some() { Kind::Other } else { Kind::Directory }
    }

    fn grant(&self) -> u64 {
        u64::MAX
    }

    fn stat(&self) -> Result<Stat> {
        Ok(Stat { kind: self.kind(), ..Stat::of_device() })
    }

    fn open(self: Arc<Self>, _: Mode) -> Result<Node> {
        Ok(self)
    }

    fn set_len(&self, _: u64) -> Result<()> {
        Ok(())
    }

    fn lookup(&self, name: &str) -> Result<Node> {
        Ok(Arc::new(Self(Some(name.into()))))
    }

    fn read_dir(
        &self,
        _: u64,
        _: &mut dyn FnMut(cloister_fs::DirEntry<'_>) -> std::ops::ControlFlow<()>,
    ) -> Result<()> {
        Ok(())
    }
}

impl Inode for Who {
    fn kind(&self) -> Kind {
        if matches!(self, Self::File(_)) { Kind::Other } else { Kind::Directory }
    }

    fn grant(&self) -> u64 {
        u64::MAX
    }

    fn stat(&self) -> Result<Stat> {
        Ok(Stat { kind: self.kind(), ..Stat::of_device() })
    }

    fn open(self: Arc<Self>, _: Mode) -> Result<Node> {
        Ok(self)
    }

    fn lookup(&self, name: &str) -> Result<Node> {
        let Self::Directory(callers) = self else { return Err(Error::NotDirectory) };
        let caller =
            name.parse().ok().and_then(|number| callers.get(number)).ok_or(Error::NotFound)?;
        Ok(Arc::new(Self::File(caller.facts().into_iter().map(|(_, fact)| fact + "\n").collect())))
    }

    fn read_dir(
        &self,
        _: u64,
        _: &mut dyn FnMut(cloister_fs::DirEntry<'_>) -> std::ops::ControlFlow<()>,
    ) -> Result<()> {
        Ok(())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let Self::File(text) = self else { return Err(Error::IsDirectory) };
        Ok(std::io::Read::read(
            &mut text.as_bytes().get(offset as usize..).unwrap_or_default(),
            buffer,
        )?)
    }
}

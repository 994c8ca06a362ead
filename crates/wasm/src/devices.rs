//! The files through which a guest gets at what preview 1 has no call for.

use std::sync::Arc;

use cloister_fs::{Inode, Kind, Mode, Node, Result, Stat, View};
use cloister_net::Listener;

/// Where they are, and the native modules too.
pub const DEVICES: &str = "/dev/cloister/";

/// The directory `connect`, or with a `HOST:PORT` a file in it. Opening one gives a socket.
pub(crate) struct Dial(pub(crate) Option<String>);

/// The file `caller`. An open one has what was true when it was opened.
struct Caller {
    listener: Arc<Listener>,
    text: String,
}

/// Puts into the directory `at` of `view` those that a program with these grants has a use for.
pub fn mount_devices(
    view: &mut View,
    at: &str,
    connects: bool,
    listener: Option<&Arc<Listener>>,
) -> Result<()> {
    if connects {
        view.mount(&format!("{at}connect/"), Arc::new(Dial(None)))?;
    }
    listener.map_or(Ok(()), |it| {
        view.mount(
            &format!("{at}caller"),
            Arc::new(Caller { listener: it.clone(), text: String::new() }),
        )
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

impl Inode for Caller {
    fn kind(&self) -> Kind {
        Kind::Other
    }

    fn grant(&self) -> u64 {
        u64::MAX
    }

    fn stat(&self) -> Result<Stat> {
        Ok(Stat::of_device())
    }

    fn open(self: Arc<Self>, _: Mode) -> Result<Node> {
        let facts = self.listener.latest().into_iter().flat_map(|caller| caller.facts());
        Ok(Arc::new(Self {
            listener: self.listener.clone(),
            text: facts.map(|(_, fact)| fact + "\n").collect(),
        }))
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        Ok(std::io::Read::read(
            &mut self.text.as_bytes().get(offset as usize..).unwrap_or_default(),
            buffer,
        )?)
    }
}

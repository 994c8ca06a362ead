//! An open file: an inode, a position and what it was opened for.

use std::io::SeekFrom;

use crate::{Error, Mode, Node, Result};

/// The largest offset, as for a 64-bit `off_t`.
const MAX_OFFSET: u64 = i64::MAX as u64;

/// An open file. A clone has a position of its own.
#[derive(Clone)]
pub struct File {
    node: Node,
    mode: Mode,
    position: u64,
    /// Whether [`write`](Self::write) goes to the end of the file.
    pub append: bool,
}

impl File {
    pub(crate) fn new(node: Node, mode: Mode, append: bool) -> Self {
        Self { node, mode, position: 0, append }
    }

    /// The inode that it reads and writes.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// What it was opened for.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// `read`.
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let len = self.read_at(self.position, buffer)?;
        self.position += len as u64;
        Ok(len)
    }

    /// `write`, of all of `data`.
    pub fn write(&mut self, data: &[u8]) -> Result<()> {
        if self.append && !data.is_empty() {
            self.position = self.writable()?.append(data)?;
        } else {
            self.write_at(self.position, data)?;
            self.position += data.len() as u64;
        }
        Ok(())
    }

    /// `pread`.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        if !self.mode.read {
            return Err(Error::WrongMode);
        }
        self.node.read_at(within_range(offset, buffer.len())?, buffer)
    }

    /// `pwrite`, of all of `data`.
    pub fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.writable()?.write_at(within_range(offset, data.len())?, data)
    }

    /// `lseek`.
    pub fn seek(&mut self, to: SeekFrom) -> Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(delta) => self.position.checked_add_signed(delta),
            SeekFrom::End(delta) => self.node.stat()?.size.checked_add_signed(delta),
        };
        self.position = within_range(position.ok_or(Error::Invalid)?, 0)?;
        Ok(self.position)
    }

    /// `ftruncate`.
    pub fn set_len(&self, len: u64) -> Result<()> {
        self.writable()?.set_len(within_range(len, 0)?)
    }

    /// `posix_fallocate`: makes the file at least `len` long.
    pub fn allocate(&self, len: u64) -> Result<()> {
        match len > self.writable()?.stat()?.size {
            true => self.set_len(len),
            false => Ok(()),
        }
    }

    fn writable(&self) -> Result<&Node> {
        self.mode.write.then_some(&self.node).ok_or(Error::WrongMode)
    }
}

fn within_range(offset: u64, len: usize) -> Result<u64> {
    (offset.saturating_add(len as u64) <= MAX_OFFSET).then_some(offset).ok_or(Error::Invalid)
}

/// All of a file.
pub fn read_all(file: &Node) -> Result<Vec<u8>> {
    let (mut content, len) = (Vec::new(), file.stat()?.size as usize);
    content.try_reserve_exact(len).map_err(|_| Error::NoSpace)?;
    content.resize(len, 0);
    file.read_at(0, &mut content).map(|_| content)
}

//! The calls on an open descriptor.

use std::{io::SeekFrom, ops::ControlFlow};

use cloister_fs::{DirEntry, Kind, Times};

use super::{
    Memory, Result, Wasi,
    abi::{self, Errno},
    descriptor::Target,
    right,
};
use crate::Stream;

/// Cookies 0 and 1 stand for `.` and `..`.
const DOTS: u64 = 2;

impl Wasi {
    pub(super) fn fd_read(
        &mut self,
        memory: &mut Memory<'_>,
        fd: u32,
        vectors: u32,
        count: u32,
        out: u32,
    ) -> Result {
        let stream = match self.descriptors.get(fd)?.stream(right::FD_READ) {
            Err(Errno::Spipe) => return self.receive(memory, fd, vectors, count, out),
            stream => stream?,
        };
        let total = memory.for_each_buffer(vectors, count, |buffer, so_far| match stream {
            // A second read could block although there is something to return.
            Stream::Input { .. } if so_far > 0 => Ok(0),
            _ => Ok(stream.read(buffer)?),
        })?;
        Ok(memory.write_u32(out, total)?)
    }

    pub(super) fn fd_write(
        &mut self,
        memory: &mut Memory<'_>,
        fd: u32,
        vectors: u32,
        count: u32,
        out: u32,
    ) -> Result {
        let stream = match self.descriptors.get(fd)?.stream(right::FD_WRITE) {
            Err(Errno::Spipe) => return self.sock_send(memory, fd, vectors, count, 0, out),
            stream => stream?,
        };
        let total = memory.for_each_buffer(vectors, count, |data, _| {
            Ok(stream.write(data).map(|()| data.len())?)
        })?;
        stream.flush()?;
        self.finish_write(memory, fd, total, out)
    }

    pub(super) fn fd_pread(
        &mut self,
        memory: &mut Memory<'_>,
        fd: u32,
        vectors: u32,
        count: u32,
        offset: u64,
        out: u32,
    ) -> Result {
        let file = self.descriptors.get(fd)?.file(right::FD_READ | right::FD_SEEK)?;
        let total = memory.for_each_buffer(vectors, count, |buffer, so_far| {
            Ok(file.read_at(offset.saturating_add(so_far), buffer)?)
        })?;
        Ok(memory.write_u32(out, total)?)
    }

    pub(super) fn fd_pwrite(
        &mut self,
        memory: &mut Memory<'_>,
        fd: u32,
        vectors: u32,
        count: u32,
        offset: u64,
        out: u32,
    ) -> Result {
        let file = self.descriptors.get(fd)?.file(right::FD_WRITE | right::FD_SEEK)?;
        let total = memory.for_each_buffer(vectors, count, |data, so_far| {
            file.write_at(offset.saturating_add(so_far), data)?;
            Ok(data.len())
        })?;
        self.finish_write(memory, fd, total, out)
    }

    pub(super) fn fd_seek(
        &mut self,
        memory: &mut Memory<'_>,
        fd: u32,
        offset: i64,
        whence: u32,
        out: u32,
    ) -> Result {
        let (to, needed) = match whence {
            0 => (SeekFrom::Start(offset as u64), right::FD_SEEK),
            1 if offset == 0 => (SeekFrom::Current(0), right::FD_TELL),
            1 => (SeekFrom::Current(offset), right::FD_SEEK),
            2 => (SeekFrom::End(offset), right::FD_SEEK),
            _ => return Err(Errno::Inval.into()),
        };
        let position = self.descriptors.get(fd)?.file(needed)?.seek(to)?;
        Ok(memory.write_words(out, [position])?)
    }

    pub(super) fn fd_tell(&mut self, memory: &mut Memory<'_>, fd: u32, out: u32) -> Result {
        self.fd_seek(memory, fd, 0, 1, out)
    }

    pub(super) fn fd_advise(
        &mut self,
        _: &mut Memory<'_>,
        fd: u32,
        _offset: u64,
        _len: u64,
        advice: u32,
    ) -> Result {
        self.descriptors.get(fd)?.file(right::FD_ADVISE)?;
        if advice > 5 { Err(Errno::Inval.into()) } else { Ok(()) }
    }

    pub(super) fn fd_allocate(
        &mut self,
        _: &mut Memory<'_>,
        fd: u32,
        offset: u64,
        len: u64,
    ) -> Result {
        let file = self.descriptors.get(fd)?.file(right::FD_ALLOCATE)?;
        Ok(file.allocate(offset.checked_add(len).ok_or(Errno::Fbig)?)?)
    }

    pub(super) fn fd_sync(&mut self, _: &mut Memory<'_>, fd: u32) -> Result {
        self.sync(fd, right::FD_SYNC)
    }

    pub(super) fn fd_datasync(&mut self, _: &mut Memory<'_>, fd: u32) -> Result {
        self.sync(fd, right::FD_DATASYNC)
    }

    pub(super) fn fd_close(&mut self, _: &mut Memory<'_>, fd: u32) -> Result {
        Ok(self.descriptors.remove(fd).map(drop)?)
    }

    pub(super) fn fd_renumber(&mut self, _: &mut Memory<'_>, fd: u32, to: u32) -> Result {
        self.descriptors.get(to)?;
        if fd != to {
            *self.descriptors.get(to)? = self.descriptors.remove(fd)?;
            if let Some((callers, caller)) = self
                .bounds
                .listener
                .as_ref()
                .and_then(|it| Some((&it.callers, it.callers.take(fd)?)))
            {
                callers.note(to, &caller);
            }
        }
        Ok(())
    }

    pub(super) fn fd_fdstat_get(&mut self, memory: &mut Memory<'_>, fd: u32, out: u32) -> Result {
        let descriptor = self.descriptors.get(fd)?;
        let type_and_flags = u64::from(descriptor.filetype()) | u64::from(descriptor.flags) << 16;
        Ok(memory.write_words(out, [type_and_flags, descriptor.rights, descriptor.inheriting])?)
    }

    pub(super) fn fd_fdstat_set_flags(
        &mut self,
        _: &mut Memory<'_>,
        fd: u32,
        flags: u32,
    ) -> Result {
        let descriptor = self.descriptors.get(fd)?;
        descriptor.require(right::FD_FDSTAT_SET_FLAGS)?;
        if flags & !abi::FDFLAGS_ALL != 0 {
            return Err(Errno::Inval.into());
        }
        descriptor.flags = flags;
        if let Ok(file) = descriptor.file(0) {
            file.append = flags & abi::FDFLAG_APPEND != 0;
        }
        Ok(())
    }

    pub(super) fn fd_fdstat_set_rights(
        &mut self,
        _: &mut Memory<'_>,
        fd: u32,
        base: u64,
        inheriting: u64,
    ) -> Result {
        let descriptor = self.descriptors.get(fd)?;
        if base & !descriptor.rights != 0 || inheriting & !descriptor.inheriting != 0 {
            return Err(Errno::Notcapable.into());
        }
        (descriptor.rights, descriptor.inheriting) = (base, inheriting);
        Ok(())
    }

    pub(super) fn fd_filestat_get(&mut self, memory: &mut Memory<'_>, fd: u32, out: u32) -> Result {
        let descriptor = self.descriptors.get(fd)?;
        descriptor.require(right::FD_FILESTAT_GET)?;
        let filestat = match descriptor.node() {
            Some(node) => abi::filestat(&node.stat()?),
            None => [0, 0, descriptor.filetype().into(), 0, 0, 0, 0, 0],
        };
        Ok(memory.write_words(out, filestat)?)
    }

    pub(super) fn fd_filestat_set_size(
        &mut self,
        _: &mut Memory<'_>,
        fd: u32,
        size: u64,
    ) -> Result {
        Ok(self.descriptors.get(fd)?.file(right::FD_FILESTAT_SET_SIZE)?.set_len(size)?)
    }

    pub(super) fn fd_filestat_set_times(
        &mut self,
        _: &mut Memory<'_>,
        fd: u32,
        accessed: u64,
        modified: u64,
        flags: u32,
    ) -> Result {
        let times = self.times(accessed, modified, flags)?;
        let descriptor = self.descriptors.get(fd)?;
        descriptor.require(right::FD_FILESTAT_SET_TIMES)?;
        Ok(descriptor.node().ok_or(Errno::Badf)?.set_times(times)?)
    }

    pub(super) fn fd_prestat_get(&mut self, memory: &mut Memory<'_>, fd: u32, out: u32) -> Result {
        // The tag of a directory is 0, and the length of its name follows.
        Ok(memory.write_words(out, [(self.preopened_name(fd)?.len() as u64) << 32])?)
    }

    pub(super) fn fd_prestat_dir_name(
        &mut self,
        memory: &mut Memory<'_>,
        fd: u32,
        buffer: u32,
        len: u32,
    ) -> Result {
        let name = self.preopened_name(fd)?;
        if name.len() > len as usize {
            return Err(Errno::Nametoolong.into());
        }
        Ok(memory.write(buffer, name.as_bytes())?)
    }

    pub(super) fn fd_readdir(
        &mut self,
        memory: &mut Memory<'_>,
        fd: u32,
        buffer: u32,
        len: u32,
        cookie: u64,
        out: u32,
    ) -> Result {
        let node = self.descriptors.dir(fd, right::FD_READDIR)?.node();
        let mut room = memory.bytes_mut(buffer, len)?;
        // The last entry is cut off where the buffer ends, and a full buffer means that more follow.
        let mut emit = |DirEntry { name, kind, number, next }: DirEntry<'_>| {
            let header = [next, number, name.len() as u64 | u64::from(abi::filetype(kind)) << 32];
            for part in [header.map(u64::to_le_bytes).as_flattened(), name.as_bytes()] {
                let fitting = part.len().min(room.len());
                let (target, rest) = std::mem::take(&mut room).split_at_mut(fitting);
                target.copy_from_slice(&part[..fitting]);
                room = rest;
            }
            if room.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        for (name, next) in [(".", 1), ("..", 2)].into_iter().filter(|(_, next)| cookie < *next) {
            let _ =
                emit(DirEntry { name, kind: Kind::Directory, number: node.stat()?.number, next });
        }
        node.read_dir(cookie.saturating_sub(DOTS), &mut |entry| {
            emit(DirEntry { next: entry.next + DOTS, ..entry })
        })?;
        let used = len - room.len() as u32;
        Ok(memory.write_u32(out, used)?)
    }

    /// Reads `fstflags`: for each of the two times, one bit to set it and one to set it to now.
    pub(super) fn times(&self, accessed: u64, modified: u64, flags: u32) -> Result<Times> {
        let choose = |given, bits| match bits {
            0b00 => Ok(None),
            0b01 => Ok(Some(given)),
            0b10 => Ok(Some(self.clock.now().unwrap_or(0))),
            _ => Err(Errno::Inval),
        };
        Ok(Times {
            accessed: choose(accessed, flags & 0b11)?,
            modified: choose(modified, flags >> 2)?,
        })
    }

    fn finish_write(&mut self, memory: &mut Memory<'_>, fd: u32, total: u32, out: u32) -> Result {
        let descriptor = self.descriptors.get(fd)?;
        if descriptor.flags & abi::FDFLAGS_SYNC != 0 {
            descriptor.node().map(|node| node.sync()).transpose()?;
        }
        Ok(memory.write_u32(out, total)?)
    }

    fn sync(&mut self, fd: u32, needed: u64) -> Result {
        let descriptor = self.descriptors.get(fd)?;
        let node = descriptor.node().ok_or(Errno::Inval)?;
        descriptor.require(needed)?;
        Ok(node.sync()?)
    }

    fn preopened_name(&mut self, fd: u32) -> Result<&str> {
        match &self.descriptors.get(fd)?.target {
            Target::Dir { preopened_as: Some(name), .. } => Ok(name),
            _ => Err(Errno::Badf.into()),
        }
    }
}

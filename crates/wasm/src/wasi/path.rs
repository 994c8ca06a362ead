//! The calls on a path below an open directory.

#![allow(clippy::too_many_arguments, reason = "the specification sets them")]

use std::any::Any;

use cloister_fs::{Mode, OpenOptions, Opened};

use super::{
    Memory, Result, Wasi, abi,
    descriptor::{Descriptor, Target},
    right,
};
use crate::{Stream, devices::Dial};

impl Wasi {
    pub(super) fn path_open(
        &mut self,
        memory: &mut Memory<'_>,
        fd: u32,
        lookup: u32,
        path: u32,
        len: u32,
        open: u32,
        base: u64,
        _inheriting: u64,
        flags: u32,
        out: u32,
    ) -> Result {
        let options = OpenOptions {
            mode: Mode { read: base & right::FD_READ != 0, write: base & right::FD_WRITE != 0 },
            append: flags & abi::FDFLAG_APPEND != 0,
            create: open & abi::OFLAG_CREAT != 0,
            exclusive: open & abi::OFLAG_EXCL != 0,
            truncate: open & abi::OFLAG_TRUNC != 0,
            directory: open & abi::OFLAG_DIRECTORY != 0,
            no_follow: !follows(lookup),
        };
        let needed = right::PATH_OPEN
            | if options.create { right::PATH_CREATE_FILE } else { 0 }
            | if options.truncate { right::PATH_FILESTAT_SET_SIZE } else { 0 };
        // Whatever can fail does so before a file is made or emptied.
        memory.bytes(out, 4)?;
        self.descriptors.check_room()?;

        let opened = self.descriptors.dir(fd, needed)?.open(memory.string(path, len)?, options)?;
        let mut descriptor = Descriptor::new(match opened {
            Opened::File(file) => match (file.node().as_ref() as &dyn Any).downcast_ref() {
                Some(Dial(Some(address))) => Target::Socket(self.dial(address)?),
                _ => Target::Stream(Stream::File(file)),
            },
            Opened::Dir(dir) => Target::Dir { dir, preopened_as: None },
        });
        let inherited = self.descriptors.get(fd)?.inheriting;
        descriptor.rights &= inherited;
        descriptor.inheriting &= inherited;
        descriptor.flags = flags & abi::FDFLAGS_ALL;
        Ok(memory.write_u32(out, self.descriptors.insert(descriptor))?)
    }

    pub(super) fn path_create_directory(
        &mut self,
        memory: &mut Memory<'_>,
        fd: u32,
        path: u32,
        len: u32,
    ) -> Result {
        let dir = self.descriptors.dir(fd, right::PATH_CREATE_DIRECTORY)?;
        Ok(dir.create_dir(memory.string(path, len)?)?)
    }

    pub(super) fn path_remove_directory(
        &mut self,
        memory: &mut Memory<'_>,
        fd: u32,
        path: u32,
        len: u32,
    ) -> Result {
        let dir = self.descriptors.dir(fd, right::PATH_REMOVE_DIRECTORY)?;
        Ok(dir.remove_dir(memory.string(path, len)?)?)
    }

    pub(super) fn path_unlink_file(
        &mut self,
        memory: &mut Memory<'_>,
        fd: u32,
        path: u32,
        len: u32,
    ) -> Result {
        let dir = self.descriptors.dir(fd, right::PATH_UNLINK_FILE)?;
        Ok(dir.remove_file(memory.string(path, len)?)?)
    }

    pub(super) fn path_filestat_get(
        &mut self,
        memory: &mut Memory<'_>,
        fd: u32,
        lookup: u32,
        path: u32,
        len: u32,
        out: u32,
    ) -> Result {
        let dir = self.descriptors.dir(fd, right::PATH_FILESTAT_GET)?;
        let stat = dir.find(memory.string(path, len)?, follows(lookup))?.stat()?;
        Ok(memory.write_words(out, abi::filestat(&stat))?)
    }

    pub(super) fn path_filestat_set_times(
        &mut self,
        memory: &mut Memory<'_>,
        fd: u32,
        lookup: u32,
        path: u32,
        len: u32,
        accessed: u64,
        modified: u64,
        flags: u32,
    ) -> Result {
        let times = self.times(accessed, modified, flags)?;
        let dir = self.descriptors.dir(fd, right::PATH_FILESTAT_SET_TIMES)?;
        Ok(dir.find(memory.string(path, len)?, follows(lookup))?.set_times(times)?)
    }

    pub(super) fn path_link(
        &mut self,
        memory: &mut Memory<'_>,
        fd: u32,
        lookup: u32,
        path: u32,
        len: u32,
        new_fd: u32,
        new_path: u32,
        new_len: u32,
    ) -> Result {
        let from = self.descriptors.dir(fd, right::PATH_LINK_SOURCE)?;
        let to = self.descriptors.dir(new_fd, right::PATH_LINK_TARGET)?;
        let node = from.find(memory.string(path, len)?, follows(lookup))?;
        Ok(to.link(node, memory.string(new_path, new_len)?)?)
    }

    pub(super) fn path_rename(
        &mut self,
        memory: &mut Memory<'_>,
        fd: u32,
        path: u32,
        len: u32,
        new_fd: u32,
        new_path: u32,
        new_len: u32,
    ) -> Result {
        let from = self.descriptors.dir(fd, right::PATH_RENAME_SOURCE)?;
        let to = self.descriptors.dir(new_fd, right::PATH_RENAME_TARGET)?;
        Ok(from.rename(memory.string(path, len)?, to, memory.string(new_path, new_len)?)?)
    }

    pub(super) fn path_symlink(
        &mut self,
        memory: &mut Memory<'_>,
        target: u32,
        target_len: u32,
        fd: u32,
        path: u32,
        len: u32,
    ) -> Result {
        let dir = self.descriptors.dir(fd, right::PATH_SYMLINK)?;
        Ok(dir.symlink(memory.string(target, target_len)?, memory.string(path, len)?)?)
    }

    pub(super) fn path_readlink(
        &mut self,
        memory: &mut Memory<'_>,
        fd: u32,
        path: u32,
        len: u32,
        buffer: u32,
        buffer_len: u32,
        out: u32,
    ) -> Result {
        let dir = self.descriptors.dir(fd, right::PATH_READLINK)?;
        let target = dir.find(memory.string(path, len)?, false)?.read_link()?;
        let fitting = &target.as_bytes()[..target.len().min(buffer_len as usize)];
        memory.write(buffer, fitting)?;
        Ok(memory.write_u32(out, fitting.len() as u32)?)
    }
}

fn follows(lookup: u32) -> bool {
    lookup & abi::LOOKUP_SYMLINK_FOLLOW != 0
}

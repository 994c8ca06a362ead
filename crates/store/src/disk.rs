//! Where a store's ciphertext lies.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

/// One run of bytes that the host keeps, and may do anything to.
pub trait Disk: Send + Sync {
    /// Fills `buffer`.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;

    /// Writes `data`. Until the next flush, a crash may lose any part of it.
    fn write_at(&self, offset: u64, data: &[u8]) -> io::Result<()>;

    /// Makes every earlier write and change of size survive a crash.
    fn flush(&self) -> io::Result<()>;

    /// Its length.
    fn size(&self) -> io::Result<u64>;

    /// Sets the length, and reserves the space, so that writes within it do not run out.
    fn resize(&self, size: u64) -> io::Result<()>;

    /// Lets another process have it.
    fn release(&self) {}
}

/// A file of this machine, which no other process uses in a way that conflicts.
#[derive(Debug)]
pub struct DiskFile(File);

/// What a file is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// For reading, beside other readers.
    Read,
    /// For writing, alone.
    Write,
    /// The same, and made if it is not there, with the directories that lead to it.
    Create,
}

impl DiskFile {
    /// The one file of the store in `directory`.
    pub fn of_store(directory: &Path) -> PathBuf {
        directory.join("sealed.blocks")
    }

    /// Fails with `WouldBlock` if the file is in use.
    pub fn open(path: &Path, access: Access) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(access != Access::Read);
        if access == Access::Create && !path.exists() {
            let path = std::path::absolute(path)?;
            let new = path.ancestors().take_while(|path| !path.exists()).count();
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
            options.create(true).open(&path)?;
            path.ancestors().take(new).try_for_each(Self::flush_name)?;
        }
        let file = options.open(path)?;
        if access == Access::Read { file.try_lock_shared() } else { file.try_lock() }?;
        Ok(Self(file))
    }

    /// Makes the name `path` survive a crash. Windows has no such call, and no need of one.
    pub fn flush_name(path: &Path) -> io::Result<()> {
        match std::path::absolute(path)?.parent().filter(|_| cfg!(unix)) {
            Some(directory) => File::open(directory)?.sync_all(),
            None => Ok(()),
        }
    }
}

impl Disk for DiskFile {
    #[cfg(unix)]
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(&self.0, buffer, offset)
    }

    #[cfg(unix)]
    fn write_at(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::write_all_at(&self.0, data, offset)
    }

    #[cfg(windows)]
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let len = std::os::windows::fs::FileExt::seek_read(&self.0, buffer, offset)?;
        (len == buffer.len()).then_some(()).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    #[cfg(windows)]
    fn write_at(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        let len = std::os::windows::fs::FileExt::seek_write(&self.0, data, offset)?;
        (len == data.len()).then_some(()).ok_or(io::ErrorKind::StorageFull.into())
    }

    fn flush(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if let old = self.size()?
            && old < size
        {
            use rustix::{fs::FallocateFlags, io::Errno};
            match rustix::fs::fallocate(&self.0, FallocateFlags::empty(), old, size - old) {
                Ok(()) | Err(Errno::OPNOTSUPP) => {}
                // A reservation that fails keeps what it got, which would leave the disk at zero.
                Err(error) => return self.0.set_len(old).and(Err(error.into())),
            }
        }
        self.0.set_len(size)
    }

    fn release(&self) {
        // If this fails, the lock ends with the process.
        let _ = self.0.unlock();
    }
}

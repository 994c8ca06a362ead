//! `wasi:filesystem`.

use std::{
    collections::VecDeque,
    io::{ErrorKind, SeekFrom},
    ops::ControlFlow,
    sync::Arc,
};

use cloister_fs::{Dir, Error, File, Kind, Mode, Node, OpenOptions, Opened, Stat, Times};
use parking_lot::Mutex;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::p2::bindings::filesystem::types::{
    Advice, DescriptorFlags as Flags, DescriptorStat, DescriptorType, DirectoryEntry, ErrorCode,
    MetadataHashValue, NewTimestamp, OpenFlags, PathFlags,
};
use wasmtime_wasi_io::streams::{DynInputStream, DynOutputStream};

use super::{
    State,
    linking::{Failure, Interface, fallible},
    process::datetime,
    streams::{MAX_TRANSFER, Ready},
};
use crate::{Stream, bounds::Stop};

/// How many entries of a directory are fetched at a time.
const BATCH: usize = 64;

struct Descriptor {
    opened: Opened,
    flags: Flags,
}

struct Listing {
    node: Node,
    cursor: u64,
    fetched: VecDeque<DirectoryEntry>,
}

type Fd = Resource<Descriptor>;
type Result<T = ()> = std::result::Result<T, Failure<ErrorCode>>;

pub(super) fn define(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    let mut types = Interface::new(linker, "filesystem/types")?;
    types.resource::<Descriptor>("descriptor")?;
    types.resource::<Listing>("directory-entry-stream")?;
    fallible!(types, "[method]descriptor.":
        read_via_stream, write_via_stream, append_via_stream, advise, sync, get_flags, get_type, set_size, set_times, read, write,
        read_directory, create_directory_at, stat, stat_at, set_times_at, link_at, open_at, readlink_at, remove_directory_at,
        rename_at, symlink_at, unlink_file_at, metadata_hash, metadata_hash_at,
    );
    fallible!(types, "[method]directory-entry-stream.": read_directory_entry);
    types.fallible("[method]descriptor.sync-data", sync)?;
    types.function("[method]descriptor.is-same-object", |state, (one, other): (Fd, Fd)| {
        let [one, other] = [one, other]
            .map(|fd| metadata_hash(state, (fd,)).ok().map(|hash| (hash.upper, hash.lower)));
        Ok(one.is_some() && one == other)
    })?;
    types.function("filesystem-error-code", |state, (error,): (Resource<wasmtime::Error>,)| {
        Ok(state.table.get(&error)?.downcast_ref().copied().map(code))
    })?;
    Interface::new(linker, "filesystem/preopens")?.function("get-directories", |state, (): ()| {
        let open = |(name, dir): &(String, Dir)| {
            let descriptor = Descriptor {
                opened: Opened::Dir(dir.clone()),
                flags: Flags::READ | Flags::MUTATE_DIRECTORY,
            };
            Ok((state.table.push(descriptor)?, name.clone()))
        };
        state.directories.iter().map(open).collect::<wasmtime::Result<Vec<_>>>()
    })
}

/// Other handlers go on while this one waits for the disk, and can share its commit.
pub(super) fn sync_node(node: &Node) -> cloister_fs::Result<()> {
    tokio::task::block_in_place(|| node.sync())
}

fn read_via_stream(state: &mut State, (fd, offset): (Fd, u64)) -> Result<Resource<DynInputStream>> {
    let stream = state.stream(&fd, Some(offset))?;
    Ok(state.table.push(Box::new(stream) as _)?)
}

fn write_via_stream(
    state: &mut State,
    (fd, offset): (Fd, u64),
) -> Result<Resource<DynOutputStream>> {
    let stream = state.stream(&fd, Some(offset))?;
    Ok(state.table.push(Box::new(stream) as _)?)
}

fn append_via_stream(state: &mut State, (fd,): (Fd,)) -> Result<Resource<DynOutputStream>> {
    let stream = state.stream(&fd, None)?;
    Ok(state.table.push(Box::new(stream) as _)?)
}

fn advise(state: &mut State, (fd, _, _, _): (Fd, u64, u64, Advice)) -> Result {
    state.file(&fd).map(drop)
}

fn sync(state: &mut State, (fd,): (Fd,)) -> Result {
    Ok(sync_node(state.node(&fd)?)?)
}

fn get_flags(state: &mut State, (fd,): (Fd,)) -> Result<Flags> {
    Ok(state.table.get(&fd)?.flags)
}

fn get_type(state: &mut State, (fd,): (Fd,)) -> Result<DescriptorType> {
    Ok(type_of(state.node(&fd)?.kind()))
}

fn set_size(state: &mut State, (fd, size): (Fd, u64)) -> Result {
    Ok(state.file(&fd)?.set_len(size)?)
}

fn set_times(
    state: &mut State,
    (fd, accessed, modified): (Fd, NewTimestamp, NewTimestamp),
) -> Result {
    Ok(state.node(&fd)?.set_times(state.times(accessed, modified)?)?)
}

fn read(state: &mut State, (fd, len, offset): (Fd, u64, u64)) -> Result<(Vec<u8>, bool)> {
    let mut buffer = vec![0; len.min(MAX_TRANSFER as u64) as usize];
    let read = state.file(&fd)?.read_at(offset, &mut buffer)?;
    let has_ended = read < buffer.len();
    buffer.truncate(read);
    Ok((buffer, has_ended))
}

fn write(state: &mut State, (fd, data, offset): (Fd, Vec<u8>, u64)) -> Result<u64> {
    state.file(&fd)?.write_at(offset, &data)?;
    state.synced_node(&fd)?.as_ref().map_or(Ok(()), sync_node)?;
    Ok(data.len() as u64)
}

fn read_directory(state: &mut State, (fd,): (Fd,)) -> Result<Resource<Listing>> {
    let node = state.dir(&fd)?.node().clone().open(Mode::READ)?;
    Ok(state.table.push(Listing { node, cursor: 0, fetched: VecDeque::new() })?)
}

fn read_directory_entry(
    state: &mut State,
    (listing,): (Resource<Listing>,),
) -> Result<Option<DirectoryEntry>> {
    let Listing { node, cursor, fetched } = state.table.get_mut(&listing)?;
    if fetched.is_empty() {
        node.read_dir(*cursor, &mut |entry| {
            fetched
                .push_back(DirectoryEntry { type_: type_of(entry.kind), name: entry.name.into() });
            *cursor = entry.next;
            if fetched.len() < BATCH { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
    }
    Ok(fetched.pop_front())
}

fn create_directory_at(state: &mut State, (fd, path): (Fd, String)) -> Result {
    Ok(state.dir(&fd)?.create_dir(&path)?)
}

fn stat(state: &mut State, (fd,): (Fd,)) -> Result<DescriptorStat> {
    Ok(describe(&state.node(&fd)?.stat()?))
}

fn stat_at(
    state: &mut State,
    (fd, lookup, path): (Fd, PathFlags, String),
) -> Result<DescriptorStat> {
    Ok(describe(&state.find(&fd, lookup, &path)?.stat()?))
}

fn set_times_at(
    state: &mut State,
    (fd, lookup, path, accessed, modified): (Fd, PathFlags, String, NewTimestamp, NewTimestamp),
) -> Result {
    Ok(state.find(&fd, lookup, &path)?.set_times(state.times(accessed, modified)?)?)
}

fn link_at(
    state: &mut State,
    (fd, lookup, path, to, new_path): (Fd, PathFlags, String, Fd, String),
) -> Result {
    Ok(state.dir(&to)?.link(state.find(&fd, lookup, &path)?, &new_path)?)
}

fn open_at(
    state: &mut State,
    (fd, lookup, path, open, flags): (Fd, PathFlags, String, OpenFlags, Flags),
) -> Result<Fd> {
    let options = OpenOptions {
        mode: Mode { read: flags.contains(Flags::READ), write: flags.contains(Flags::WRITE) },
        append: false,
        create: open.contains(OpenFlags::CREATE),
        exclusive: open.contains(OpenFlags::EXCLUSIVE),
        truncate: open.contains(OpenFlags::TRUNCATE),
        directory: open.contains(OpenFlags::DIRECTORY),
        no_follow: !lookup.contains(PathFlags::SYMLINK_FOLLOW),
    };
    let opened = state.dir(&fd)?.open(&path, options)?;
    let flags =
        if matches!(opened, Opened::Dir(_)) { flags | Flags::MUTATE_DIRECTORY } else { flags };
    Ok(state.table.push(Descriptor { opened, flags })?)
}

fn readlink_at(state: &mut State, (fd, path): (Fd, String)) -> Result<String> {
    Ok(state.dir(&fd)?.find(&path, false)?.read_link()?)
}

fn remove_directory_at(state: &mut State, (fd, path): (Fd, String)) -> Result {
    Ok(state.dir(&fd)?.remove_dir(&path)?)
}

fn rename_at(state: &mut State, (fd, path, to, new_path): (Fd, String, Fd, String)) -> Result {
    Ok(state.dir(&fd)?.rename(&path, state.dir(&to)?, &new_path)?)
}

fn symlink_at(state: &mut State, (fd, target, path): (Fd, String, String)) -> Result {
    Ok(state.dir(&fd)?.symlink(&target, &path)?)
}

fn unlink_file_at(state: &mut State, (fd, path): (Fd, String)) -> Result {
    Ok(state.dir(&fd)?.remove_file(&path)?)
}

fn metadata_hash(state: &mut State, (fd,): (Fd,)) -> Result<MetadataHashValue> {
    Ok(identity(&state.node(&fd)?.stat()?))
}

fn metadata_hash_at(
    state: &mut State,
    (fd, lookup, path): (Fd, PathFlags, String),
) -> Result<MetadataHashValue> {
    Ok(identity(&state.find(&fd, lookup, &path)?.stat()?))
}

impl State {
    fn node(&self, fd: &Fd) -> Result<&Node> {
        Ok(match &self.table.get(fd)?.opened {
            Opened::File(file) => file.node(),
            Opened::Dir(dir) => dir.node(),
        })
    }

    fn file(&self, fd: &Fd) -> Result<&File> {
        match &self.table.get(fd)?.opened {
            Opened::File(file) => Ok(file),
            Opened::Dir(_) => Err(Error::WrongMode.into()),
        }
    }

    fn dir(&self, fd: &Fd) -> Result<&Dir> {
        match &self.table.get(fd)?.opened {
            Opened::Dir(dir) => Ok(dir),
            Opened::File(_) => Err(Error::NotDirectory.into()),
        }
    }

    fn find(&self, fd: &Fd, lookup: PathFlags, path: &str) -> Result<Node> {
        Ok(self.dir(fd)?.find(path, lookup.contains(PathFlags::SYMLINK_FOLLOW))?)
    }

    /// Its inode, if it was opened for every write to be synced.
    fn synced_node(&self, fd: &Fd) -> Result<Option<Node>> {
        let syncs = self
            .table
            .get(fd)?
            .flags
            .intersects(Flags::FILE_INTEGRITY_SYNC | Flags::DATA_INTEGRITY_SYNC);
        self.node(fd).map(|node| syncs.then(|| node.clone()))
    }

    /// Without an offset, it appends.
    fn stream(&self, fd: &Fd, offset: Option<u64>) -> Result<Ready> {
        let mut file = self.file(fd)?.clone();
        file.append = offset.is_none();
        file.seek(SeekFrom::Start(offset.unwrap_or(0)))?;
        Ok(Ready(Arc::new(Mutex::new(Stream::File(file))), self.synced_node(fd)?))
    }

    fn times(&self, accessed: NewTimestamp, modified: NewTimestamp) -> Result<Times> {
        let choose = |time| match time {
            NewTimestamp::NoChange => Ok(None),
            NewTimestamp::Now => Ok(Some(self.clock.now().unwrap_or(0))),
            NewTimestamp::Timestamp(at) => {
                let nanoseconds = at
                    .seconds
                    .checked_mul(1_000_000_000)
                    .and_then(|it| it.checked_add(at.nanoseconds.into()));
                nanoseconds.map(Some).ok_or(Failure::Code(ErrorCode::Overflow))
            }
        };
        Ok(Times { accessed: choose(accessed)?, modified: choose(modified)? })
    }
}

fn type_of(kind: Kind) -> DescriptorType {
    match kind {
        Kind::File => DescriptorType::RegularFile,
        Kind::Directory => DescriptorType::Directory,
        Kind::Symlink => DescriptorType::SymbolicLink,
        Kind::Other => DescriptorType::Unknown,
    }
}

fn describe(stat: &Stat) -> DescriptorStat {
    DescriptorStat {
        type_: type_of(stat.kind),
        link_count: stat.links,
        size: stat.size,
        data_access_timestamp: Some(datetime(stat.accessed)),
        data_modification_timestamp: Some(datetime(stat.modified)),
        status_change_timestamp: Some(datetime(stat.changed)),
    }
}

/// A C library takes the lower half for the inode's number, and has one device for all.
fn identity(stat: &Stat) -> MetadataHashValue {
    MetadataHashValue {
        lower: stat.number ^ stat.device.wrapping_mul(0x9e37_79b9_7f4a_7c15),
        upper: stat.device,
    }
}

fn code(error: Error) -> ErrorCode {
    match error {
        Error::NotFound => ErrorCode::NoEntry,
        Error::Exists => ErrorCode::Exist,
        Error::NotDirectory => ErrorCode::NotDirectory,
        Error::IsDirectory => ErrorCode::IsDirectory,
        Error::NotEmpty => ErrorCode::NotEmpty,
        Error::Denied => ErrorCode::Access,
        Error::NotPermitted | Error::Escape => ErrorCode::NotPermitted,
        Error::CrossGrant => ErrorCode::CrossDevice,
        Error::Loop => ErrorCode::Loop,
        Error::NameTooLong => ErrorCode::NameTooLong,
        Error::Invalid => ErrorCode::Invalid,
        Error::WrongMode => ErrorCode::BadDescriptor,
        Error::TooLarge => ErrorCode::FileTooLarge,
        Error::Quota { .. } => ErrorCode::Quota,
        Error::NoSpace => ErrorCode::InsufficientSpace,
        Error::Io(ErrorKind::BrokenPipe) => ErrorCode::Pipe,
        Error::Io(ErrorKind::InvalidData) => ErrorCode::IllegalByteSequence,
        Error::Io(ErrorKind::OutOfMemory) => ErrorCode::InsufficientMemory,
        Error::Store | Error::Io(_) => ErrorCode::Io,
    }
}

impl From<Error> for Failure<ErrorCode> {
    fn from(error: Error) -> Self {
        Stop::of(error).map_or(Self::Code(code(error)), |stop| Self::Trap(stop.into()))
    }
}

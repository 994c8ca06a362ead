//! Copies files into and out of a store, with their links and times.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read, Seek, Write},
    path::{Component, Path},
    sync::Arc,
    time::{Duration, SystemTime},
};

use cloister_fs::{Clock, Dir, Kind, New, Node, Times};
use cloister_store::{Grants, Store};
use serde::Serialize;

use super::{Error, Location, real};

const CHUNK: usize = 1 << 20;
/// Among the records, where a file is written before it takes the place of another.
const PARTIAL: &str = "import";

/// What was copied.
#[derive(Debug, Default, Serialize)]
pub struct Copied {
    /// How many files and links.
    pub files: u64,
    /// Their lengths, added up.
    pub bytes: u64,
    /// The paths in the store that could not be read.
    pub damaged: Vec<String>,
    /// The paths on this machine that a store cannot hold.
    pub skipped: Vec<String>,
}

/// Every path at or under `path`, sorted, with its length. A directory's ends in a slash.
pub fn list(store: &Arc<Store>, path: &str) -> Result<Vec<(String, u64)>, Error> {
    let mut listed = Vec::<(String, u64)>::new();
    walk(store, path, &mut |path, _, node| {
        let stat = node.and_then(|node| node.stat()).map_err(inside(path))?;
        listed.push((path.into(), stat.size));
        Ok(())
    })?;
    listed.retain(|(listed, _)| {
        listed.trim_matches('/') != path.trim_matches('/') || !listed.ends_with('/')
    });
    listed.sort();
    Ok(listed)
}

/// Copies a directory's content into the directory `path`, or a file into it or as it. A file of the
/// same name is replaced, whole or not at all.
pub fn import(
    store: &Arc<Store>,
    location: &Location,
    local: &Path,
    path: &str,
) -> Result<Copied, Error> {
    let (root, records) = (root(store), store.records());
    let is_directory = local.metadata().map_err(Error::at(local))?.is_dir();
    let mut target = format!("/{}", path.trim_matches('/'));
    if !is_directory && (path.ends_with('/') || root.find(&format!(".{target}/"), true).is_ok()) {
        target = format!("{}/{}", target.trim_end_matches('/'), name_of(local)?);
    }
    let own = [real(&location.file()), real(&location.key)];
    let (mut copied, mut buffer) = (Copied::default(), vec![0; CHUNK]);
    for (slash, _) in target.match_indices('/').skip(1) {
        make_directory(&root, &target[..slash])?;
    }
    let mut pending = vec![(real(local), target)];
    while let Some((local, path)) = pending.pop() {
        let metadata = local.symlink_metadata().map_err(Error::at(&local))?;
        if metadata.is_dir() {
            make_directory(&root, &path)?;
            let entries = fs::read_dir(&local)
                .and_then(|all| all.map(|it| Ok(it?.path())).collect::<io::Result<Vec<_>>>());
            let mut entries = entries.map_err(Error::at(&local))?;
            entries.sort();
            for entry in entries.into_iter().rev().filter(|entry| !own.contains(entry)) {
                let path = format!("{}/{}", path.trim_end_matches('/'), name_of(&entry)?);
                pending.push((entry, path));
            }
            continue;
        }
        if !metadata.is_file()
            && !fs::read_link(&local).is_ok_and(|it| it.is_relative() && it.to_str().is_some())
        {
            copied.skipped.push(local.display().to_string());
            continue;
        }
        let staged = stage(&records, (&local, &metadata), &path, &mut buffer);
        let placed = staged.and_then(|len| {
            Dir::new(records.clone())
                .and_then(|it| it.rename(PARTIAL, &root, &path[1..]))
                .map(|()| len)
                .map_err(inside(&path))
        });
        copied.bytes += placed.inspect_err(|_| _ = records.remove(PARTIAL))?;
        copied.files += 1;
    }
    Ok(copied)
}

/// Copies what is at `path` to `local`, which must be new or an empty directory. It goes on past
/// what is damaged.
pub fn export(store: &Arc<Store>, path: &str, local: &Path) -> Result<Copied, Error> {
    let (mut copied, mut buffer) = (Copied::default(), vec![0; CHUNK]);
    walk(store, path, &mut |path, relative, node| {
        let relative = match relative {
            "" if local.is_dir() => path.rsplit('/').next().unwrap_or_default(),
            relative => relative,
        };
        let target = if relative.is_empty() { local.into() } else { local.join(relative) };
        if !Path::new(relative).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(Error::at(&target)(ErrorKind::InvalidFilename.into()));
        }
        match node.map_err(inside(path)).and_then(|node| save(&node, path, &target, &mut buffer)) {
            Ok(None) => {}
            Ok(Some(len)) => (copied.files, copied.bytes) = (copied.files + 1, copied.bytes + len),
            Err(Error::Inside { path, .. }) => copied.damaged.push(path),
            Err(other) => return Err(other),
        }
        Ok(())
    })?;
    Ok(copied)
}

/// Removes what is at `path`, and all that it holds if `recursive`. Returns how many names that was.
pub fn remove(store: &Arc<Store>, path: &str, recursive: bool) -> Result<usize, Error> {
    let (root, top) = (root(store), format!("/{}", path.trim_matches('/')));
    let is_directory =
        root.find(&format!(".{top}"), false).map_err(inside(&top))?.kind() == Kind::Directory;
    let mut doomed = vec![if is_directory { format!("{top}/") } else { top }];
    if is_directory && recursive {
        doomed.extend(list(store, path)?.into_iter().map(|(path, _)| path));
    }
    doomed.retain(|path| path != "//" || !recursive);
    let remove = |path: &String| {
        let remove = if path.ends_with('/') { Dir::remove_dir } else { Dir::remove_file };
        remove(&root, &format!(".{path}")).map_err(inside(path))
    };
    doomed.iter().rev().try_for_each(remove).map(|()| doomed.len())
}

/// Is shown a path in the store, the same from where the walk began, and what is there.
type Visit<'a> = dyn FnMut(&str, &str, cloister_fs::Result<Node>) -> Result<(), Error> + 'a;

/// Follows no link below `start`, and visits a directory before what it holds.
fn walk(store: &Arc<Store>, start: &str, visit: &mut Visit<'_>) -> Result<(), Error> {
    let start = format!("/{}", start.trim_matches('/'));
    let top = root(store).find(&format!(".{start}"), true).map_err(inside(&start))?;
    let (start, mut pending) = (start.trim_end_matches('/'), vec![(String::new(), Ok(top))]);
    while let Some((below, node)) = pending.pop() {
        let relative = below.trim_start_matches('/');
        let Ok(dir) = node.clone().and_then(Dir::new) else {
            visit(&format!("{start}{below}"), relative, node)?;
            continue;
        };
        let names = dir.names();
        visit(
            &format!("{start}{below}/"),
            relative,
            names.as_ref().map_err(|error| *error).and(node),
        )?;
        pending.extend(
            names
                .iter()
                .flatten()
                .rev()
                .map(|name| (format!("{below}/{name}"), dir.node().lookup(name))),
        );
    }
    Ok(())
}

/// Returns its length.
fn stage(
    records: &Node,
    (local, metadata): (&Path, &fs::Metadata),
    path: &str,
    buffer: &mut [u8],
) -> Result<u64, Error> {
    let _ = records.remove(PARTIAL);
    if metadata.is_symlink() {
        let target = fs::read_link(local).map_err(Error::at(local))?;
        return records
            .create(PARTIAL, New::Symlink(&target.to_string_lossy()))
            .map(|_| 0)
            .map_err(inside(path));
    }
    let (mut source, mut len) = (File::open(local).map_err(Error::at(local))?, 0);
    let file = records.create(PARTIAL, New::File).map_err(inside(path))?;
    while let read @ 1.. = source.read(buffer).map_err(Error::at(local))? {
        let (offset, data) = (len, &buffer[..read]);
        len += read as u64;
        // Only the file's own holes are kept, or the store's size would tell how many zeros it has.
        let is_hole = is_sparse(metadata) && is_blank(data);
        if is_hole { file.set_len(len) } else { file.write_at(offset, data) }
            .map_err(inside(path))?;
    }
    let modified =
        metadata.modified().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    let modified = modified.map(|time| time.as_nanos() as u64);
    file.set_times(Times { accessed: modified, modified }).map(|()| len).map_err(inside(path))
}

/// Returns its length, unless it is a directory. Only this user can read what it makes.
#[cfg_attr(not(unix), expect(unused_mut))]
fn save(node: &Node, path: &str, target: &Path, buffer: &mut [u8]) -> Result<Option<u64>, Error> {
    let stat = node.stat().map_err(inside(path))?;
    match stat.kind {
        Kind::Directory
            if fs::read_dir(target).is_ok_and(|mut entries| entries.next().is_none()) =>
        {
            Ok(None)
        }
        Kind::Directory => {
            let mut builder = fs::DirBuilder::new();
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
            builder.create(target).map(|()| None).map_err(Error::at(target))
        }
        Kind::Symlink => {
            #[cfg(unix)]
            use std::os::unix::fs::symlink;
            #[cfg(windows)]
            use std::os::windows::fs::symlink_file as symlink;
            symlink(node.read_link().map_err(inside(path))?, target)
                .map(|()| Some(0))
                .map_err(Error::at(target))
        }
        _ => {
            let mut file = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(target))
                .map_err(Error::at(target))?;
            for offset in (0..stat.size).step_by(buffer.len()) {
                let len = node.read_at(offset, buffer).map_err(inside(path))?;
                // A hole stays a hole.
                let written = match is_blank(&buffer[..len]) {
                    true => file.seek_relative(len as i64),
                    false => file.write_all(&buffer[..len]),
                };
                written.map_err(Error::at(target))?;
            }
            let modified = SystemTime::UNIX_EPOCH + Duration::from_nanos(stat.modified);
            let finished = file
                .as_file()
                .set_len(stat.size)
                .and_then(|()| file.as_file().set_modified(modified));
            finished
                .and_then(|()| Ok(file.persist_noclobber(target)?))
                .map(|_| Some(stat.size))
                .map_err(Error::at(target))
        }
    }
}

#[cfg(unix)]
fn is_sparse(metadata: &fs::Metadata) -> bool {
    std::os::unix::fs::MetadataExt::blocks(metadata) * 512 < metadata.len()
}

#[cfg(not(unix))]
fn is_sparse(_: &fs::Metadata) -> bool {
    false
}

fn is_blank(data: &[u8]) -> bool {
    data.iter().all(|byte| *byte == 0)
}

fn root(store: &Arc<Store>) -> Dir {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let files = store.files(Grants::all(), 0, Arc::new(Clock::new(now, Duration::from_nanos(1))));
    Dir::new(files).expect("a store's root is a directory")
}

fn make_directory(root: &Dir, path: &str) -> Result<(), Error> {
    match root.find(&format!(".{path}/"), true) {
        Err(cloister_fs::Error::NotFound) => root.create_dir(&path[1..]),
        found => found.map(drop),
    }
    .map_err(inside(path))
}

fn name_of(local: &Path) -> Result<&str, Error> {
    local
        .file_name()
        .and_then(|name| name.to_str())
        .ok_or_else(|| Error::at(local)(io::Error::other("its name is not UTF-8")))
}

fn inside(path: &str) -> impl FnOnce(cloister_fs::Error) -> Error {
    move |source| Error::Inside { path: path.into(), source }
}

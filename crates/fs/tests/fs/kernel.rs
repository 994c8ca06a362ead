//! The same random calls on the tree and on the kernel's own file system must give the same answers.

use std::{
    fs,
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
};

use cloister_fs::{Dir, Error, File, Kind, Mode, OpenOptions, Opened, Quota};
use proptest::prelude::*;
use rustix::{fs::OFlags, io::Errno};

#[derive(Clone, Debug)]
enum Call {
    Open(String, [bool; 6], u8),
    MakeDir(String),
    RemoveDir(String),
    Unlink(String),
    Rename(String, String),
    Link(String, String),
    Symlink(String, String),
    Stat(String, bool),
    OnFile(prop::sample::Index, FileCall),
}

#[derive(Clone, Debug)]
enum FileCall {
    Write(usize, u8),
    WriteAt(u64, usize, u8),
    Read(usize),
    ReadAt(u64, usize),
    Seek(i64),
    Truncate(u64),
    Stat,
    Close,
}

/// A number or some bytes, or an error.
type Answer = Result<Vec<u64>, Errno>;

struct Pair<'a> {
    ours: Dir,
    theirs: &'a Path,
    open: Vec<(File, fs::File)>,
}

fn calls() -> impl Strategy<Value = Call> {
    // Few names, so that calls meet. Nothing can lead above the root, where the two would differ.
    let path = || prop_oneof![6 => "[abc]", 5 => "[ab]/[abc]", 1 => "[ab]/[ab]/[ab]", 1 => "[abc]/", 1 => "[ab]/\\./[abc]"];
    // Offsets on both sides of the boundaries between blocks.
    let offset = || {
        (0u64..4, -3000i64..3000)
            .prop_map(|(block, near)| (block << 21).saturating_add_signed(near))
    };
    let on_file = prop_oneof![
        (1usize..5000, any::<u8>()).prop_map(|(len, byte)| FileCall::Write(len, byte)),
        (offset(), 1usize..5000, any::<u8>())
            .prop_map(|(at, len, byte)| FileCall::WriteAt(at, len, byte)),
        (1usize..5000).prop_map(FileCall::Read),
        (offset(), 1usize..5000).prop_map(|(at, len)| FileCall::ReadAt(at, len)),
        (-5000i64..5000).prop_map(FileCall::Seek),
        offset().prop_map(FileCall::Truncate),
        Just(FileCall::Stat),
        Just(FileCall::Close),
    ];
    prop_oneof![
        4 => (path(), proptest::array::uniform6(prop::bool::weighted(0.2)), 0u8..6).prop_map(|(path, flags, mode)| Call::Open(path, flags, mode)),
        3 => path().prop_map(Call::MakeDir),
        1 => path().prop_map(Call::RemoveDir),
        1 => path().prop_map(Call::Unlink),
        3 => (path(), path()).prop_map(|(from, to)| Call::Rename(from, to)),
        1 => (path(), path()).prop_map(|(from, to)| Call::Link(from, to)),
        1 => (path(), path()).prop_map(|(target, path)| Call::Symlink(target, path)),
        1 => (path(), any::<bool>()).prop_map(|(path, follow)| Call::Stat(path, follow)),
        1 => "[ab]/\\.\\./[abc]".prop_map(|path| Call::Stat(path, true)),
        8 => (any::<prop::sample::Index>(), on_file).prop_map(|(index, call)| Call::OnFile(index, call)),
    ]
}

fn errno(error: Error) -> Errno {
    match error {
        Error::NotFound => Errno::NOENT,
        Error::Exists => Errno::EXIST,
        Error::NotDirectory => Errno::NOTDIR,
        Error::IsDirectory => Errno::ISDIR,
        Error::NotEmpty => Errno::NOTEMPTY,
        Error::NotPermitted => Errno::PERM,
        Error::Loop => Errno::LOOP,
        Error::Invalid => Errno::INVAL,
        Error::WrongMode => Errno::BADF,
        other => panic!("{other}"),
    }
}

fn both<A, B>(
    ours: Result<A, Error>,
    theirs: io::Result<B>,
    a: impl FnOnce(A) -> Vec<u64>,
    b: impl FnOnce(B) -> Vec<u64>,
) -> [Answer; 2] {
    [
        ours.map(a).map_err(errno),
        theirs.map(b).map_err(|error| Errno::from_io_error(&error).unwrap()),
    ]
}

fn done<A, B>(ours: Result<A, Error>, theirs: io::Result<B>) -> [Answer; 2] {
    both(ours, theirs, |_| Vec::new(), |_| Vec::new())
}

/// File systems differ in the sizes and link counts of directories.
fn stats(ours: Result<cloister_fs::Stat, Error>, theirs: io::Result<fs::Metadata>) -> [Answer; 2] {
    both(
        ours,
        theirs,
        |it| {
            if it.kind == Kind::Directory {
                vec![]
            } else {
                vec![(it.kind == Kind::File).into(), it.size, it.links]
            }
        },
        |it| if it.is_dir() { vec![] } else { vec![it.is_file().into(), it.len(), it.nlink()] },
    )
}

impl Pair<'_> {
    fn make(&mut self, call: &Call) -> [Answer; 2] {
        let (ours, at) = (&self.ours, |path: &str| self.theirs.join(path));
        match call {
            Call::Open(
                path,
                [append, keep_absent, exclusive, truncate, directory, no_follow],
                mode,
            ) => {
                let (mode, access) = match mode {
                    0 => (Mode::READ, OFlags::RDONLY),
                    1 => (Mode::WRITE, OFlags::WRONLY),
                    _ => (Mode { read: true, write: true }, OFlags::RDWR),
                };
                let options = OpenOptions {
                    mode,
                    append: *append,
                    create: !keep_absent,
                    exclusive: *exclusive,
                    truncate: *truncate,
                    directory: *directory,
                    no_follow: *no_follow,
                };
                let flags = [*append, !keep_absent, *exclusive, *truncate, *directory, *no_follow]
                    .into_iter();
                let flags = flags.zip([
                    OFlags::APPEND,
                    OFlags::CREATE,
                    OFlags::EXCL,
                    OFlags::TRUNC,
                    OFlags::DIRECTORY,
                    OFlags::NOFOLLOW,
                ]);
                let flags = flags.filter(|(set, _)| *set).fold(access, |all, (_, flag)| all | flag);
                match (ours.open(path, options), rustix::fs::open(at(path), flags, 0o644.into())) {
                    (Ok(Opened::File(ours)), Ok(theirs)) => {
                        self.open.push((ours, theirs.into()));
                        done(Ok(()), Ok(()))
                    }
                    (ours, theirs) => done(ours, theirs.map_err(Into::into)),
                }
            }
            Call::MakeDir(path) => done(ours.create_dir(path), fs::create_dir(at(path))),
            Call::RemoveDir(path) => done(ours.remove_dir(path), fs::remove_dir(at(path))),
            Call::Unlink(path) => done(ours.remove_file(path), fs::remove_file(at(path))),
            // Several errors can apply here, and kernels differ in which they report.
            Call::Rename(from, to) if from.ends_with('/') || to.ends_with('/') => {
                done(ours.rename(from, ours, to), fs::rename(at(from), at(to)))
                    .map(|answer| answer.map_err(|_| Errno::INVAL))
            }
            Call::Rename(from, to) => {
                done(ours.rename(from, ours, to), fs::rename(at(from), at(to)))
            }
            Call::Link(from, to) => done(
                ours.find(from, false).and_then(|node| ours.link(node, to)),
                fs::hard_link(at(from), at(to)),
            ),
            Call::Symlink(target, path) => {
                done(ours.symlink(target, path), std::os::unix::fs::symlink(target, at(path)))
            }
            Call::Stat(path, follow) => {
                let theirs =
                    if *follow { fs::metadata(at(path)) } else { fs::symlink_metadata(at(path)) };
                stats(ours.find(path, *follow).and_then(|node| node.stat()), theirs)
            }
            Call::OnFile(..) if self.open.is_empty() => done(Ok(()), Ok(())),
            Call::OnFile(index, call) => self.on_file(index.index(self.open.len()), call),
        }
    }

    fn on_file(&mut self, index: usize, call: &FileCall) -> [Answer; 2] {
        let (ours, theirs) = &mut self.open[index];
        let (mut a, mut b) = ([1; 5000], [2; 5000]);
        let (got, expected) = match *call {
            FileCall::Read(len) => (ours.read(&mut a[..len]), theirs.read(&mut b[..len])),
            FileCall::ReadAt(at, len) => {
                (ours.read_at(at, &mut a[..len]), theirs.read_at(&mut b[..len], at))
            }
            FileCall::Write(len, byte) => {
                return done(ours.write(&vec![byte; len]), theirs.write_all(&vec![byte; len]));
            }
            // Linux appends even here, against POSIX.
            FileCall::WriteAt(..) if ours.append => return done(Ok(()), Ok(())),
            FileCall::WriteAt(at, len, byte) => {
                return done(
                    ours.write_at(at, &vec![byte; len]),
                    theirs.write_all_at(&vec![byte; len], at),
                );
            }
            FileCall::Seek(by) => {
                return both(
                    ours.seek(SeekFrom::End(by)),
                    theirs.seek(SeekFrom::End(by)),
                    |at| vec![at],
                    |at| vec![at],
                );
            }
            // POSIX allows either error for a file that is not open for writing.
            FileCall::Truncate(len) => {
                return done(ours.set_len(len).map_err(|_| Error::Invalid), theirs.set_len(len));
            }
            FileCall::Stat => return stats(ours.node().stat(), theirs.metadata()),
            FileCall::Close => return done(Ok(self.open.swap_remove(index)), Ok(())),
        };
        let widen = |bytes: &[u8]| bytes.iter().copied().map(u64::from).collect();
        both(got, expected, |len| widen(&a[..len]), |len| widen(&b[..len]))
    }
}

fn assert_same_tree(ours: &Dir, theirs: &Path) {
    let mut names = ours.names().unwrap();
    let mut expected: Vec<_> = fs::read_dir(theirs)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    expected.sort();
    assert_eq!(names, expected);
    for name in names {
        let (node, path) = (ours.find(&name, false).unwrap(), theirs.join(&name));
        match node.kind() {
            Kind::Directory => assert_same_tree(&Dir::new(node).unwrap(), &path),
            Kind::Symlink => {
                assert_eq!(Path::new(&node.read_link().unwrap()), fs::read_link(path).unwrap())
            }
            _ => assert!(
                crate::read(ours, &name).unwrap() == fs::read(path).unwrap(),
                "{name} differs"
            ),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: ProptestConfig::default().cases * 8, ..ProptestConfig::default() })]

    #[test]
    fn the_tree_behaves_as_the_kernel_does(calls in proptest::collection::vec(calls(), 1..150)) {
        let (directory, quota) = (tempfile::tempdir().unwrap(), Quota::new(u64::MAX));
        let mut pair = Pair { ours: crate::scratch(&quota), theirs: directory.path(), open: Vec::new() };
        for call in &calls {
            let [ours, theirs] = pair.make(call);
            prop_assert_eq!(ours, theirs, "{:?}", call);
        }
        assert_same_tree(&pair.ours, pair.theirs);
        drop(pair);
        prop_assert_eq!(quota.used(), 0);
    }
}

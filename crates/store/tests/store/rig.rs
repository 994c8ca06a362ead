//! A disk and a key holder that can be made to fail, and helpers for files.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind},
    sync::Arc,
    time::Duration,
};

use cloister_fs::{Clock, Dir, File, Kind, Mode, OpenOptions};
use cloister_policy::Digest;
use cloister_store::{Disk, Error, Grants, Lease, Options, Store};
use cloister_wire::{Head, StoreKey};
use parking_lot::Mutex;

pub(crate) const BLOCK: usize = 4096;
/// Where the log ends and the blocks of the volume start.
pub(crate) const LOG_END: usize = 4 << 20;
/// So small that nodes and blocks leave it all the time.
pub(crate) const TINY: u64 = 64 << 10;

/// Every path, with a digest of what is there.
pub(crate) type Snapshot = BTreeMap<String, Digest>;

/// One machine: a disk, and a key holder beside it.
#[derive(Default)]
pub(crate) struct Rig(pub(crate) Mutex<Machine>);

#[derive(Clone, Default)]
pub(crate) struct Machine {
    /// What reads see.
    pub(crate) image: Image,
    /// What the last flush made safe, and what has happened since.
    pub(crate) flushed: Image,
    pub(crate) unflushed: Vec<Event>,
    pub(crate) head: Option<Head>,
    pub(crate) size_limit: Option<usize>,
    pub(crate) outage: Outage,
    pub(crate) flush_fails: bool,
    pub(crate) flush_time: Duration,
    pub(crate) advances: usize,
    pub(crate) reads: usize,
    /// If set, gets a copy of the machine after every write, flush and advance.
    pub(crate) history: Option<Vec<Machine>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Outage {
    #[default]
    None,
    RequestLost,
    AnswerLost,
}

/// Copies share their blocks, so that one can be kept of every moment.
#[derive(Clone, Default)]
pub(crate) struct Image(pub(crate) Vec<Arc<[u8; BLOCK]>>);

#[derive(Clone)]
pub(crate) enum Event {
    Write(usize, Arc<[u8; BLOCK]>),
    Resize(usize),
}

pub(crate) struct Random(pub(crate) u64);

impl Rig {
    pub(crate) fn new() -> Arc<Self> {
        Arc::default()
    }

    pub(crate) fn of(machine: Machine) -> Arc<Self> {
        Arc::new(Self(Mutex::new(machine)))
    }

    pub(crate) fn copy(&self) -> Arc<Self> {
        Self::of(self.0.lock().clone())
    }

    pub(crate) fn lease(&self) -> Lease {
        Lease {
            key: StoreKey([1; 32]),
            earlier: Vec::new(),
            head: self.0.lock().head.or(Some(Head::EMPTY)),
        }
    }

    pub(crate) fn open(self: &Arc<Self>, cache: u64) -> Result<Arc<Store>, Error> {
        self.open_with(&self.lease(), cache)
    }

    pub(crate) fn open_with(
        self: &Arc<Self>,
        lease: &Lease,
        cache: u64,
    ) -> Result<Arc<Store>, Error> {
        let rig = self.clone();
        let holder = Box::new(move |head| rig.0.lock().advance(head));
        Store::open(self.clone(), lease, holder, Options { cache, write_back: None })
    }

    pub(crate) fn inspect(self: &Arc<Self>) -> Result<Arc<Store>, Error> {
        Store::inspect(self.clone(), &self.lease(), Options { cache: TINY, write_back: None })
    }
}

impl Machine {
    /// Each write since the last flush is kept, lost or torn, whatever became of the others.
    pub(crate) fn after_power_loss(&self, random: &mut Random) -> Self {
        let (mut image, luck) = (self.flushed.clone(), random.below(4));
        for event in &self.unflushed {
            match (event, random.below(4) <= luck) {
                (Event::Resize(blocks), true) => image.resize(*blocks),
                (Event::Write(index, block), true) if *index < image.0.len() => {
                    image.0[*index] = block.clone()
                }
                (Event::Write(index, block), false)
                    if *index < image.0.len() && random.below(2) == 0 =>
                {
                    for (old, new) in
                        Arc::make_mut(&mut image.0[*index]).chunks_mut(512).zip(block.chunks(512))
                    {
                        match random.below(3) {
                            0 => old.copy_from_slice(new),
                            1 => old.copy_from_slice(&random.bytes(512)),
                            _ => {}
                        }
                    }
                }
                _ => {}
            }
        }
        Self { flushed: image.clone(), image, head: self.head, ..Self::default() }
    }

    fn advance(&mut self, head: Head) -> Result<(), Error> {
        if self.outage != Outage::RequestLost {
            (self.head, self.advances) = (Some(head), self.advances + 1);
            self.remember();
        }
        if self.outage == Outage::None { Ok(()) } else { Err(Error::Outage("no answer".into())) }
    }

    fn remember(&mut self) {
        if let Some(mut history) = self.history.take() {
            history.push(self.clone());
            self.history = Some(history);
        }
    }
}

impl Image {
    fn resize(&mut self, blocks: usize) {
        self.0.resize(blocks, Arc::new([0; BLOCK]));
    }
}

impl Disk for Rig {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut machine = self.0.lock();
        machine.reads += 1;
        for (index, start, part) in cloister_fs::pieces::<BLOCK>(offset, buffer.len()) {
            let block = machine.image.0.get(index).ok_or(ErrorKind::UnexpectedEof)?;
            cloister_fs::copy_padded(&block[..], start, &mut buffer[part]);
        }
        Ok(())
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        let mut machine = self.0.lock();
        assert!(offset.is_multiple_of(BLOCK as u64) && data.len().is_multiple_of(BLOCK));
        for (index, block) in (offset as usize / BLOCK..).zip(data.as_chunks().0) {
            let block = Arc::new(*block);
            machine.image.0[index] = Arc::clone(&block);
            machine.unflushed.push(Event::Write(index, block));
        }
        // The thousand blank blocks of a new log would all show the same.
        if data.iter().any(|byte| *byte != 0) {
            machine.remember();
        }
        Ok(())
    }

    fn flush(&self) -> io::Result<()> {
        let time = self.0.lock().flush_time;
        std::thread::sleep(time);
        let mut machine = self.0.lock();
        if machine.flush_fails {
            return Err(ErrorKind::Other.into());
        }
        (machine.flushed, machine.unflushed) = (machine.image.clone(), Vec::new());
        machine.remember();
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok((self.0.lock().image.0.len() * BLOCK) as u64)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        let mut machine = self.0.lock();
        if machine.size_limit.is_some_and(|limit| size as usize > limit) {
            return Err(ErrorKind::StorageFull.into());
        }
        machine.image.resize(size as usize / BLOCK);
        machine.unflushed.push(Event::Resize(size as usize / BLOCK));
        machine.remember();
        Ok(())
    }
}

impl Random {
    /// SplitMix64.
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % bound
    }

    pub(crate) fn bytes(&mut self, len: usize) -> Vec<u8> {
        let words: Vec<_> =
            (0..len.div_ceil(8)).map(|_| self.below(usize::MAX).to_le_bytes()).collect();
        words.as_flattened()[..len].into()
    }
}

pub(crate) fn root(store: &Arc<Store>) -> Dir {
    Dir::new(store.files(Grants::all(), 1, Arc::new(Clock::denied()))).unwrap()
}

pub(crate) fn create(dir: &Dir, path: &str) -> cloister_fs::Result<File> {
    dir.open_file(
        path,
        OpenOptions {
            mode: Mode { read: true, write: true },
            create: true,
            ..OpenOptions::default()
        },
    )
}

pub(crate) fn write(dir: &Dir, path: &str, content: &[u8]) {
    create(dir, path).unwrap().write(content).unwrap();
}

pub(crate) fn read(dir: &Dir, path: &str) -> cloister_fs::Result<Vec<u8>> {
    let mut file =
        dir.open_file(path, OpenOptions { mode: Mode::READ, ..OpenOptions::default() })?;
    let mut content = vec![0; file.node().stat()?.size as usize];
    file.read(&mut content).map(|_| content)
}

pub(crate) fn snapshot(root: &Dir) -> cloister_fs::Result<Snapshot> {
    let (mut all, mut pending) = (Snapshot::new(), vec![(String::new(), root.clone())]);
    while let Some((path, dir)) = pending.pop() {
        for name in dir.names()? {
            let (node, path) = (dir.find(&name, false)?, format!("{path}/{name}"));
            let stat = node.stat()?;
            let content = match stat.kind {
                Kind::Directory => {
                    pending.push((path.clone(), Dir::new(node)?));
                    Vec::new()
                }
                Kind::Symlink => node.read_link()?.into(),
                _ => read(&dir, &name)?,
            };
            all.insert(
                path,
                Digest::of([&[stat.kind as u8, stat.links as u8], &content[..]].concat()),
            );
        }
    }
    Ok(all)
}

//! An open store.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use cloister_fs::{Clock, Node};
use cloister_wire::{Head, StoreKey};
use parking_lot::Mutex;

use crate::{
    Census, Disk, Error, Grants, KeyHolder, Lease, Result,
    commit::{Goal, Queue},
    files::{self, Attributes, Files, Handle},
    log,
    recovery::{self, Recovered},
    seal::Cipher,
    volume::{Demand, Volume},
};

/// A store that is open, for writing by this process alone or for reading.
///
/// A writer that meets damage or a failing disk stops for good, since a program that went on could
/// be steered by which of its reads fail. A reader goes on, so that the rest can be saved.
pub struct Store {
    disk: Arc<dyn Disk>,
    state: Mutex<State>,
    /// `None` for a reader.
    commits: Option<Queue>,
}

/// How a store is opened.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The memory for its index and for changed blocks, in bytes.
    pub cache: u64,
    /// How often changes are committed that nobody has synced.
    pub write_back: Option<Duration>,
}

pub(crate) struct State {
    pub(crate) volume: Volume,
    pub(crate) head: Head,
    pub(crate) failure: Option<Error>,
    pub(crate) handles: HashMap<u64, Handles>,
    /// Inodes that have lost their last name and their last handle.
    pub(crate) doomed: Vec<u64>,
    /// The files that were synced lately, and before that.
    pub(crate) synced: [HashSet<u64>; 2],
    /// The inode that was used last, which the next call most likely uses too.
    pub(crate) recent: Option<(u64, Attributes)>,
    /// Who made each directory that may be a lock.
    pub(crate) locks: HashMap<u64, Weak<()>>,
    is_writer: bool,
}

/// The handles of one inode.
#[derive(Default)]
pub(crate) struct Handles {
    pub(crate) count: u64,
    pub(crate) is_orphan: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { cache: 64 << 20, write_back: Some(Duration::from_secs(5)) }
    }
}

impl Store {
    /// Opens the store on `disk` for writing, or makes it if neither `disk` nor `lease` knows of one.
    pub fn open(
        disk: Arc<dyn Disk>,
        lease: &Lease,
        holder: Box<dyn KeyHolder>,
        options: Options,
    ) -> Result<Arc<Self>> {
        let mut recovered = recovery::recover(&disk, lease, options.cache)?;
        if recovered.is_none() {
            log::format(&*disk, &lease.key)?;
            recovered = recovery::recover(&disk, lease, options.cache)?;
        }
        let Recovered { mut volume, position, has_old_root } = recovered.ok_or(Error::Damaged)?;
        // What was read may have come from the cache of a process that never flushed it.
        disk.flush()?;
        volume.allow_writing()?;
        if volume.cipher().keys().last() != Some(&lease.key) {
            volume.cipher().add_key(lease.key.clone());
        }

        let (state, is_confirmed) =
            (State::new(volume, position.head, true), lease.head == Some(position.head));
        let commits = Some(Queue::new(disk.clone(), holder, position, is_confirmed));
        let store = Arc::new(Self { disk, state, commits });
        // A commit of its own shuts out any that an earlier process wrote and the host held back.
        // After an upgrade, both roots are rewritten, so that the old key opens neither.
        let goals: &[Goal] = if has_old_root { &[Goal::Checkpoint; 2] } else { &[Goal::Commit] };
        goals.iter().try_for_each(|goal| store.reach(*goal))?;
        store.state.lock().doomed = store.read(|files| files.orphans())?;

        if let Some(period) = options.write_back {
            let store = Arc::downgrade(&store);
            thread::Builder::new()
                .name("write-back".into())
                .spawn(move || write_back(&store, period))?;
        }
        Ok(store)
    }

    /// Opens the store on `disk` without writing anything.
    pub fn inspect(disk: Arc<dyn Disk>, lease: &Lease, options: Options) -> Result<Arc<Self>> {
        let (volume, head) = match recovery::recover(&disk, lease, options.cache)? {
            Some(Recovered { volume, position, .. }) => (volume, position.head),
            None => (Volume::empty(disk.clone(), &lease.key, options.cache), Head::EMPTY),
        };
        Ok(Arc::new(Self { disk, state: State::new(volume, head, false), commits: None }))
    }

    /// Whether `disk` holds a store, under whatever key.
    pub fn exists(disk: &dyn Disk) -> Result<bool> {
        log::is_formatted(disk)
    }

    /// Whether `disk` holds a store that `key` opens.
    pub fn opens_with(disk: &dyn Disk, key: &StoreKey) -> bool {
        let mut cipher = Cipher::of_one_key(key);
        (0..log::ROOTS.len())
            .any(|slot| matches!(log::read_root(disk, &mut cipher, slot), Ok(Some(_))))
    }

    /// The directory of the files that programs see, with `grants` in it. `device` should differ
    /// between the file systems that one program sees, and `clock` gives the files' times.
    pub fn files(self: &Arc<Self>, grants: Grants, device: u64, clock: Arc<Clock>) -> Node {
        Handle::root(self, files::PUBLIC_ROOT, grants, device, clock)
    }

    /// A second directory, which cannot be reached from the first, for the runtime's own records.
    /// It can exchange files with one that [`files`](Self::files) gave for all, on device 0.
    pub fn records(self: &Arc<Self>) -> Node {
        Handle::root(self, files::PRIVATE_ROOT, Grants::all(), 0, Arc::new(Clock::denied()))
    }

    /// Returns once all changes so far are on the disk and the key holder has their head.
    pub fn sync(&self) -> Result<()> {
        self.reap()?;
        let version = self.state.lock().check()?.volume.version;
        self.reach(Goal::Durable(version))
    }

    /// Asks the key holder whether the store is still this process's, so that what is read is current.
    pub fn confirm(&self) -> Result<()> {
        self.reach(Goal::Confirmation)
    }

    /// Commits what it can and lets go of the disk. Any later call fails.
    pub fn close(&self) {
        // What cannot be committed was never acknowledged.
        let _ = self.sync();
        self.state.lock().failure = Some(Error::Fenced);
        self.commits.iter().for_each(Queue::wait_until_idle);
        self.disk.release();
    }

    /// The head of the last commit.
    pub fn head(&self) -> Head {
        self.state.lock().head
    }

    /// Why it has stopped for good, if it has.
    pub fn failure(&self) -> Option<Error> {
        self.state.lock().failure.clone()
    }

    /// Reads and authenticates everything in it.
    pub fn check(&self) -> Result<Census> {
        self.read(|files| files.census())
    }

    pub(crate) fn read<T>(&self, call: impl FnOnce(&mut Files<'_>) -> Result<T>) -> Result<T> {
        self.state.lock().run(call)
    }

    /// `call` must refuse, if at all, before it changes anything. A commit has all of it or none.
    pub(crate) fn change<T>(
        &self,
        demand: Demand,
        call: impl FnOnce(&mut Files<'_>) -> Result<T>,
    ) -> Result<T> {
        self.reap()?;
        self.change_alone(demand, call)
    }

    /// Forgets one handle. It never waits for the disk, so it may happen anywhere.
    pub(crate) fn release(&self, inode: u64) {
        let state = &mut *self.state.lock();
        if let Entry::Occupied(mut handles) = state.handles.entry(inode) {
            handles.get_mut().count -= 1;
            if handles.get().count == 0 && handles.remove().is_orphan {
                state.doomed.push(inode);
            }
        }
    }

    fn change_alone<T>(
        &self,
        demand: Demand,
        call: impl FnOnce(&mut Files<'_>) -> Result<T>,
    ) -> Result<T> {
        if self.commits.is_none() {
            return Err(cloister_fs::Error::Denied.into());
        }
        let mut again = false;
        loop {
            let mut state = self.state.lock();
            match state.check()?.volume.make_room(demand, again) {
                Ok(true) => return state.run(call),
                Ok(false) => drop(state),
                Err(Error::Full) => return Err(Error::Full),
                Err(error) => return state.note(Err(error)),
            }
            self.reach(Goal::Checkpoint)?;
            again = true;
        }
    }

    fn reap(&self) -> Result<()> {
        loop {
            if self.state.lock().doomed.is_empty() {
                return Ok(());
            }
            match self.change_alone(Demand::Remove, |files| files.reap_one()) {
                // Failing to free space must not keep what there is from being committed.
                Err(Error::Full) => return Ok(()),
                other => other?,
            }
        }
    }

    fn reach(&self, goal: Goal) -> Result<()> {
        self.commits.as_ref().map_or(Ok(()), |commits| commits.reach(goal, &self.state))
    }
}

impl State {
    fn new(volume: Volume, head: Head, is_writer: bool) -> Mutex<Self> {
        Mutex::new(Self {
            volume,
            head,
            failure: None,
            handles: HashMap::new(),
            doomed: Vec::new(),
            synced: Default::default(),
            recent: None,
            locks: HashMap::new(),
            is_writer,
        })
    }

    pub(crate) fn check(&mut self) -> Result<&mut Self> {
        match self.failure.clone() {
            Some(failure) => Err(failure),
            None => Ok(self),
        }
    }

    /// Stops the store if `result` is more than a refusal.
    pub(crate) fn note<T>(&mut self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| {
            if self.is_writer && !matches!(error, Error::Refused(_)) {
                self.failure.get_or_insert_with(|| error.clone());
            }
        })
    }

    fn run<T>(&mut self, call: impl FnOnce(&mut Files<'_>) -> Result<T>) -> Result<T> {
        let result = call(&mut Files(self.check()?));
        self.note(result)
    }
}

/// A failure is left for the next caller to meet.
fn write_back(store: &Weak<Store>, period: Duration) {
    loop {
        thread::sleep(period);
        let Some(store) = store.upgrade() else { return };
        let _ = store.sync();
    }
}

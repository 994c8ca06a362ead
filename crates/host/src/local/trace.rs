//! Watches what a trial run touches.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use cloister_policy::{GuestPath, ValueError};
use parking_lot::Mutex;

/// What a program touched, by path. Directories have no trailing slash here.
#[derive(Debug, Default)]
pub struct Trace {
    paths: Mutex<BTreeMap<String, Use>>,
    stdin: AtomicBool,
}

/// Reports on one path.
#[derive(Clone)]
pub(super) struct Watcher {
    trace: Arc<Trace>,
    path: String,
}

#[derive(Clone, Copy)]
pub(super) enum Event {
    Mounted,
    Scratch,
    Listed,
    MadeDirectory,
    /// The run relied on what was there.
    Needed,
    Written,
    /// It was written, and whatever was there before does not matter.
    Replaced,
}

/// What was touched in one mount, or under one name of a mount at the root.
#[derive(Default)]
pub(super) struct Area {
    pub(super) listed: bool,
    /// Whether the run made the area's own directory.
    pub(super) made: bool,
    pub(super) scratch: bool,
    pub(super) needed: Vec<GuestPath>,
    /// Sorted.
    pub(super) written: Vec<GuestPath>,
}

#[derive(Debug, Default)]
struct Use {
    mounted: bool,
    scratch: bool,
    listed: bool,
    made_directory: bool,
    needed: bool,
    written: bool,
}

struct WatchedInput<R>(R, Arc<Trace>);

impl Trace {
    /// An isolate has one root, which is also where relative paths start.
    pub(super) fn watch(self: &Arc<Self>, mount: &str) -> Watcher {
        let parts = mount.split('/').filter(|part| !matches!(*part, "" | "."));
        let watcher =
            Watcher { trace: self.clone(), path: parts.map(|part| format!("/{part}")).collect() };
        watcher.note(Event::Mounted);
        watcher
    }

    pub(super) fn watch_stdin<R: Read>(self: &Arc<Self>, stdin: R) -> impl Read + use<R> {
        WatchedInput(stdin, self.clone())
    }

    pub(super) fn read_stdin(&self) -> bool {
        self.stdin.load(Ordering::Relaxed)
    }

    pub(super) fn areas(&self) -> Result<BTreeMap<GuestPath, Area>, ValueError> {
        let (paths, mut areas) = (self.paths.lock(), BTreeMap::<GuestPath, Area>::new());
        let is_mount = |path: &GuestPath| {
            paths.get(path.as_str().trim_end_matches('/')).is_some_and(|it| it.mounted)
        };
        for (name, used) in
            paths.iter().filter(|(_, it)| it.scratch || it.listed || it.needed || it.written)
        {
            let is_directory = used.mounted || used.listed || used.made_directory;
            let path: GuestPath =
                if is_directory { format!("{name}/").parse() } else { name.parse() }?;
            // The root itself cannot be granted, so each name in it stands alone.
            let mut roots = path.ancestors().skip(1).chain([path.clone()]);
            let top = roots.next().unwrap_or_else(|| path.clone());
            let root = roots.filter(is_mount).last().unwrap_or(top);
            let area = areas.entry(root.clone()).or_default();
            area.listed |= used.listed;
            area.scratch |= used.scratch;
            area.made |= used.made_directory && path == root;
            area.needed.extend(used.needed.then(|| path.clone()));
            area.written.extend(used.written.then_some(path));
        }
        areas.values_mut().for_each(|area| area.written.sort());
        Ok(areas)
    }
}

impl Watcher {
    pub(super) fn child(&self, name: &str) -> Self {
        Self { trace: self.trace.clone(), path: format!("{}/{name}", self.path) }
    }

    pub(super) fn note(&self, event: Event) {
        let mut paths = self.trace.paths.lock();
        let used = paths.entry(self.path.clone()).or_default();
        match event {
            Event::Mounted => used.mounted = true,
            Event::Scratch => used.scratch = true,
            Event::Listed => used.listed = true,
            Event::MadeDirectory => (used.made_directory, used.written) = (true, true),
            Event::Needed => used.needed |= !used.written,
            Event::Written => used.written = true,
            Event::Replaced => (used.needed, used.written) = (false, true),
        }
    }
}

impl<R: Read> Read for WatchedInput<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(buffer)?;
        self.1.stdin.fetch_or(len > 0, Ordering::Relaxed);
        Ok(len)
    }
}

//! Watches a trial run, and writes the policy that it would have needed.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Read},
    num::NonZeroU32,
    sync::Arc,
};

use cloister_fs::Mode;
use cloister_policy::{
    Access, Bytes, ClockAccess, Digest, Document, GuestPath, Limits, Name, Policy, Principal,
    Program, RandomAccess, Runs, Trust,
};
use cloister_wire::Outcome;
use parking_lot::Mutex;

use super::Invocation;

/// What a program touched.
#[derive(Debug, Default)]
pub struct Trace(Mutex<Touched>);

/// A policy for one principal, `me`, who plays every role.
#[derive(Debug)]
pub struct Draft {
    /// The policy.
    pub policy: Policy,
    /// The files that the program both read and changed, which no input allows.
    pub changed_inputs: Vec<GuestPath>,
}

/// Reports on one path. Directories have no trailing slash here.
#[derive(Clone)]
pub(super) struct Watcher {
    trace: Arc<Trace>,
    path: String,
}

#[derive(Debug, Default)]
struct Touched {
    mounts: BTreeSet<String>,
    scratch: BTreeSet<String>,
    listed: BTreeSet<String>,
    /// What was there before the run, and was opened for reading.
    read: BTreeSet<String>,
    written: BTreeSet<String>,
    stdin: bool,
}

/// What was touched in one mount, or under one name of a mount at the root.
#[derive(Default)]
struct Area {
    listed: bool,
    read: Vec<GuestPath>,
    written: Vec<GuestPath>,
}

struct WatchedInput<R>(R, Arc<Trace>);

impl Trace {
    /// The policy for `wasm`. `key` identifies `me`.
    pub fn draft(
        &self,
        name: Name,
        wasm: &[u8],
        key: Digest,
        invocation: &Invocation,
        outcome: &Outcome,
    ) -> Result<Draft, Box<dyn std::error::Error>> {
        let touched = self.0.lock();
        let me: BTreeSet<Name> = ["me".parse()?].into();
        let (mut inputs, mut outputs, mut writes) = (Vec::new(), Vec::new(), BTreeSet::new());
        let mut changed_inputs = Vec::new();
        for (root, Area { listed, mut read, written }) in touched.areas()? {
            changed_inputs.extend(read.extract_if(.., |path| written.contains(path)));
            if !written.is_empty() {
                writes.insert(root.clone());
            }
            match (listed || !read.is_empty(), written.is_empty()) {
                (true, true) if listed || read.len() > 8 => inputs.push(root),
                (true, true) => inputs.extend(read),
                (_, false) if read.is_empty() => outputs.push(root),
                (_, false) => {
                    let made = widest(&written);
                    outputs.extend(
                        made.into_iter()
                            .filter(|made| !read.iter().any(|input| made.covers(input))),
                    );
                    inputs.extend(read);
                }
                (false, true) => {}
            }
        }
        for scratch in &touched.scratch {
            writes.insert(format!("{scratch}/").parse()?);
        }

        let stream = |name: &str| format!("/stdio/{name}").parse::<GuestPath>();
        let program = Program {
            digest: Digest::of(wasm),
            provider: "me".parse()?,
            readers: [].into(),
            started_by: me.clone(),
            args: invocation.args[1..].to_vec(),
            env: invocation.env.iter().cloned().collect(),
            reads: inputs.iter().cloned().collect(),
            writes,
            stdin: touched.stdin.then(|| stream("stdin")).transpose()?,
            stdout: Some(stream("stdout")?),
            stderr: Some(stream("stderr")?),
            clock: ClockAccess::default(),
            random: RandomAccess::default(),
            engine: invocation.options.strategy,
            runs: Runs::default(),
        };
        let put = inputs
            .iter()
            .chain(&program.stdin)
            .map(|path| (path.clone(), Access { writers: me.clone(), ..Access::default() }));
        let got = outputs.iter().chain(&program.stdout).chain(&program.stderr);
        let got =
            got.map(|path| (path.clone(), Access { readers: me.clone(), ..Access::default() }));
        let usual = Limits::default();
        let document = Document {
            version: 1,
            name: name.to_string(),
            rounds: NonZeroU32::MIN,
            trust: Trust::insecure_dev(),
            principals: [(program.provider.clone(), Principal::Key(key))].into(),
            files: put.chain(got).collect(),
            limits: Limits {
                memory: usual.memory.max(Bytes(outcome.memory.next_power_of_two())),
                time: invocation.options.time_limit,
                ..usual
            },
            programs: [(name, program)].into(),
        };
        Ok(Draft { policy: Policy::new(document)?, changed_inputs })
    }

    /// An isolate has one root, which is also where relative paths start.
    pub(super) fn watch(self: &Arc<Self>, mount: &str) -> Watcher {
        let parts = mount.split('/').filter(|part| !matches!(*part, "" | "."));
        let path: String = parts.map(|part| format!("/{part}")).collect();
        self.0.lock().mounts.insert(path.clone());
        Watcher { trace: self.clone(), path }
    }

    pub(super) fn watch_stdin<R: Read>(self: &Arc<Self>, stdin: R) -> impl Read + use<R> {
        WatchedInput(stdin, self.clone())
    }
}

impl Touched {
    fn areas(&self) -> Result<BTreeMap<GuestPath, Area>, cloister_policy::ValueError> {
        let mut areas = BTreeMap::<GuestPath, Area>::new();
        let events = [&self.listed, &self.read, &self.written];
        for (kind, path) in events
            .iter()
            .enumerate()
            .flat_map(|(kind, paths)| paths.iter().map(move |path| (kind, path)))
        {
            if path.is_empty() {
                continue;
            }
            let path: GuestPath = path.parse()?;
            let directory = path.to_directory();
            let holds_more = |paths: &&BTreeSet<String>| {
                paths
                    .range(directory.as_str().to_owned()..)
                    .next()
                    .is_some_and(|next| next.starts_with(directory.as_str()))
            };
            let path = if kind == 0 || events.iter().any(holds_more) { directory } else { path };
            // The root itself cannot be granted, so each name in it stands alone.
            let mut roots = path.ancestors().skip(1).chain([path.clone()]);
            let is_mount =
                |root: &GuestPath| self.mounts.contains(root.as_str().trim_end_matches('/'));
            let top = roots.next().unwrap_or_else(|| path.clone());
            let area = areas.entry(roots.filter(is_mount).last().unwrap_or(top)).or_default();
            match kind {
                0 => area.listed = true,
                1 => area.read.push(path),
                _ => area.written.push(path),
            }
        }
        Ok(areas)
    }
}

impl Watcher {
    pub(super) fn child(&self, name: &str) -> Self {
        Self { trace: self.trace.clone(), path: format!("{}/{name}", self.path) }
    }

    pub(super) fn list(&self) {
        self.trace.0.lock().listed.insert(self.path.clone());
    }

    pub(super) fn open(&self, mode: Mode) {
        let mut touched = self.trace.0.lock();
        if mode.read && !touched.written.contains(&self.path) {
            touched.read.insert(self.path.clone());
        }
        if mode.write {
            touched.written.insert(self.path.clone());
        }
    }

    pub(super) fn write(&self) {
        self.trace.0.lock().written.insert(self.path.clone());
    }

    /// A directory in memory is not watched. One that starts empty is scratch, and a copy is input.
    pub(super) fn scratch(&self, copied: bool) {
        match copied {
            true => self.list(),
            false => drop(self.trace.0.lock().scratch.insert(self.path.clone())),
        }
    }
}

impl<R: Read> Read for WatchedInput<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(buffer)?;
        self.1.0.lock().stdin |= len > 0;
        Ok(len)
    }
}

/// The paths that lie in none of the others.
fn widest(paths: &[GuestPath]) -> Vec<GuestPath> {
    let mut paths = paths.to_vec();
    paths.sort();
    paths.dedup_by(|later, earlier| earlier.covers(later));
    paths
}

//! `cloister run`: one party's program on its own machine, in the sandbox that an isolate uses.

mod cache;
mod directory;
mod draft;
mod guard;
mod interrupt;
mod port;
mod reach;
mod scratch;
mod trace;

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use cloister_fs::{Clock, Dir, Quota, Tree};
use cloister_net::Listener;
use cloister_policy::{Bytes, Printable, RandomAccess};
use cloister_store::Grants;
use cloister_wasm::{CompileError, Compiler, DEVICES, Guest, Handlers, Options, Setup, Stream};
use cloister_wire::Outcome;
pub use draft::Draft;
pub use port::Listen;
pub use reach::Reach;
pub use trace::Trace;

use self::{cache::Cache, guard::Guard, port::Port, trace::Event};
use crate::store::{self, Location};

/// What a local run is given.
#[derive(Debug)]
pub struct Invocation {
    /// The arguments, the program's name first.
    pub args: Vec<String>,
    /// The environment variables.
    pub env: Vec<(String, String)>,
    /// The directories that it may use.
    pub mounts: Vec<Mount>,
    /// What else it may use.
    pub reach: Reach,
    /// Makes it a service.
    pub listen: Option<Listen>,
    /// How it is compiled.
    pub options: Options,
    /// Its memory limit.
    pub memory: Bytes,
    /// The limit on its files in memory.
    pub files: Bytes,
    /// Whether compiled code is kept for the next run.
    pub cache: bool,
}

/// A directory, under the name that the program knows it by.
#[derive(Clone, Debug)]
pub struct Mount {
    /// That name.
    pub guest: String,
    /// What is behind it.
    pub backing: Backing,
}

/// What is behind a [`Mount`].
#[derive(Clone, Debug)]
pub enum Backing {
    /// A directory of this machine.
    Host(PathBuf),
    /// Memory, which starts empty or as a copy of a directory and is dropped at the end.
    Memory(Option<PathBuf>),
    /// A store, which is made if it is new.
    Store(Location, store::Options),
}

/// Why a program could not be started.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the program cannot be run: {}", Printable(&.0.to_string()))]
    Program(#[from] CompileError),

    #[error("{} cannot be given to the program: {source}", Printable(&path.to_string_lossy()))]
    Directory { path: PathBuf, source: cloister_fs::Error },

    #[error(transparent)]
    Store(#[from] store::Error),

    #[error("cannot listen on {}: {source}", Printable(address))]
    Listen { address: String, source: io::Error },

    #[error("the program cannot be started: {0}")]
    Start(#[from] io::Error),
}

/// Runs `wasm` on this process's standard streams. `trace` is told what it touches. A handler
/// is served for ever.
pub fn run(
    wasm: &[u8],
    invocation: &Invocation,
    trace: Option<&Arc<Trace>>,
) -> Result<Outcome, Error> {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let clock = Arc::new(Clock::new(since_epoch, Duration::from_nanos(1)));
    // Opened even when it is not used, so that a guest cannot plant code in it for a later run.
    let cache = Cache::open();
    let compiler = Compiler::new(Options {
        interruptible: invocation.listen.is_some(),
        ..invocation.options
    })?;
    let program = match cache.as_ref().filter(|_| invocation.cache) {
        Some(cache) => cache.program(&compiler, wasm)?,
        None => compiler.compile(wasm)?,
    };

    let is_handler = invocation.listen.is_some() && program.require(true).is_ok();
    program.require(is_handler)?;

    let (mut guard, mut stores) = (Guard::default(), Vec::new());
    cache.inspect(|cache| guard.hide(cache.path()));
    for mount in &invocation.mounts {
        if let Backing::Store(location, options) = &mount.backing {
            stores.push((location, location.open(*options)?));
            [&location.key, &location.file()].into_iter().for_each(|path| guard.hide(path));
        }
    }
    if !stores.is_empty() {
        interrupt::sync_on_signal(stores.iter().map(|(_, store)| store.clone()).collect())?;
    }
    let (guarded, quota) = (Arc::new(guard), Quota::new(invocation.files.0));

    let (mut directories, mut unmounted) = (Vec::new(), stores.iter());
    for (grant, Mount { guest, backing }) in (1..).zip(&invocation.mounts) {
        let watcher = trace.map(|trace| trace.watch(guest));
        let (path, dir) = match backing {
            Backing::Host(path) => {
                (Some(path), directory::open(path, guarded.clone(), watcher).and_then(Dir::new))
            }
            Backing::Memory(source) => {
                if let Some(watcher) = watcher {
                    // Memory is not watched. A copy is an input, and what starts empty is scratch.
                    watcher.note(if source.is_some() { Event::Listed } else { Event::Scratch });
                }
                let tree = Tree::new(grant << 32, quota.clone(), clock.clone());
                (source.as_ref(), scratch::create(&tree, source.as_deref(), &guarded))
            }
            Backing::Store(location, _) => {
                let files = unmounted
                    .next()
                    .map(|(_, it)| it.files(Grants::all(), grant << 32, clock.clone()));
                (
                    Some(&location.directory),
                    files.ok_or(cloister_fs::Error::Store).and_then(Dir::new),
                )
            }
        };
        let failed = |source| Error::Directory {
            path: path.cloned().unwrap_or_else(|| guest.into()),
            source,
        };
        directories.push((guest.clone(), dir.map_err(failed)?));
    }

    let (memory, network) = (Quota::new(invocation.memory.0), invocation.reach.network());
    let listener = invocation.listen.as_ref().filter(|_| !is_handler).map(|_| Listener::new());
    let devices = invocation.reach.devices(
        wasm,
        &memory,
        invocation.options.time_limit,
        listener.as_ref(),
    )?;
    directories.extend(devices.map(|dir| (DEVICES.trim_end_matches('/').into(), dir)));
    let (args, env, callers) = (invocation.args.clone(), invocation.env.clone(), listener.clone());
    let guest = move |stdin| Guest {
        args: args.clone(),
        env: env.clone(),
        streams: [
            stdin,
            Stream::Output { sink: Box::new(io::stdout()), terminal: io::stdout().is_terminal() },
            Stream::Output { sink: Box::new(io::stderr()), terminal: io::stderr().is_terminal() },
        ],
        directories: directories.clone(),
        clock: clock.clone(),
        random: RandomAccess::Allow,
        memory: memory.clone(),
        network: network.clone(),
        listener: callers.clone(),
        halt: None,
    };
    let open = |listen: &Listen| {
        Port::open(listen)
            .map_err(|source| Error::Listen { address: listen.address.clone(), source })
    };
    match (&invocation.listen, listener) {
        (Some(listen), Some(listener)) => open(listen)?.feed(listener, listen.patience),
        (Some(listen), None) => {
            let failed = listen.failed;
            let (guest, failed) = (
                Box::new(move || Ok(guest(Stream::empty()))),
                Box::new(move |it: Outcome| failed(&it.ending)),
            );
            let handlers = Handlers::start(
                &Arc::new(program),
                Setup { guest, patience: listen.patience, parties: 1, failed },
            )?;
            open(listen)?.serve(&handlers)
        }
        (None, _) => {}
    }

    let source: Box<dyn io::Read + Send> = match trace {
        Some(trace) => Box::new(trace.watch_stdin(io::stdin())),
        None => Box::new(io::stdin()),
    };
    let outcome = program.run(guest(Stream::Input { source, terminal: io::stdin().is_terminal() }));
    for (location, store) in stores {
        store.sync().map_err(|fault| location.fault(fault))?;
    }
    Ok(outcome?)
}

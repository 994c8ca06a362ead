//! All that the policy lets one program touch, for one run or for one term of a service.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use cloister_fs::{Clock, Dir, Error, Mode, OpenOptions, Quota, Tree, View};
use cloister_net::{Listener, Network, Settings};
use cloister_policy::{Bytes, ClockAccess, Digest, GuestPath, Name, Policy, Program};
use cloister_wasm::{DEVICES, Guest, Halt, Stream, mount_devices};
use cloister_wire::Ending;

use crate::{
    bundle::Overlay,
    instance::Instance,
    notary::Notary,
    run::{Job, Source},
};

pub(crate) struct Sandbox {
    /// Owns what the program writes outside of stores.
    pub(crate) tree: Arc<Tree>,
    pub(crate) root: Dir,
    policy: Arc<Policy>,
    name: Name,
    clock: Arc<Clock>,
    network: Arc<Network>,
    allowance: Allowance,
}

/// What a program has to itself. A service keeps it from one term to the next.
#[derive(Clone)]
pub(crate) struct Allowance {
    memory: Arc<Quota>,
    files: Arc<Quota>,
    pub(crate) listener: Option<Arc<Listener>>,
}

impl Sandbox {
    pub(crate) fn new(
        instance: &Arc<Instance>,
        job: &Job,
        allowance: Allowance,
    ) -> Result<Self, Ending> {
        if let Some(upstream) = &job.failed_upstream {
            return Err(Ending::UpstreamFailed(upstream.clone()));
        }
        let (policy, name, now) =
            (instance.policy.clone(), job.name.clone(), instance.clock.since_epoch());
        let rules = &policy.programs[&name];
        let clock = Arc::new(match rules.clock {
            ClockAccess::Precise => Clock::new(now, Duration::from_nanos(1)),
            ClockAccess::Coarse(step) => Clock::new(now, step.duration()),
            ClockAccess::Deny => Clock::denied(),
        });
        let tree = Tree::new(device_of(name.as_str()), allowance.files.clone(), clock.clone());
        let root = View::new(&tree).and_then(|mut view| {
            instance.stores().all().try_for_each(|kept| kept.mount(&mut view, rules, &clock))?;
            mount_files(&mut view, &policy, &name, &job.sources)?;
            mount_devices(
                &mut view,
                DEVICES,
                !rules.connect.is_empty(),
                allowance.listener.as_ref().map(|it| &it.callers),
            )?;
            let notary = Some(Box::new(Notary::new(instance.clone(), name.clone())) as _);
            let patience = rules
                .listen
                .as_ref()
                .map(|_| policy.limits.request)
                .or(policy.limits.time)
                .map(|it| it.duration());
            cloister_modules::Context::new(allowance.memory.clone(), patience, notary).mount(
                rules.modules.iter().copied(),
                &mut view,
                DEVICES,
            )?;
            view.into_root()
        });
        let root = root.map_err(|error| ending("its files cannot be set up", error))?;
        let network = network(instance, &name, rules);
        Ok(Self { tree, root, policy, name, clock, network, allowance })
    }

    /// The world of one instance of the program.
    pub(crate) fn guest(&self, halt: Option<Halt>) -> Result<Guest, Ending> {
        let rules = &self.policy.programs[&self.name];
        let open = |path: &Option<GuestPath>, options, unset: fn() -> Stream| match path {
            None => Ok(unset()),
            Some(path) => (self.root.open_file(&path.as_str()[1..], options).map(Stream::File))
                .map_err(|error| ending(&format!("{path} cannot be opened"), error)),
        };
        let input = OpenOptions { mode: Mode::READ, ..OpenOptions::default() };
        let output = OpenOptions { mode: Mode::WRITE, create: true, append: true, ..input };
        Ok(Guest {
            args: [self.name.to_string()].into_iter().chain(rules.args.iter().cloned()).collect(),
            env: rules.env.clone().into_iter().collect(),
            streams: [
                open(&rules.stdin, input, Stream::empty)?,
                open(&rules.stdout, output, Stream::discard)?,
                open(&rules.stderr, output, Stream::discard)?,
            ],
            directories: vec![("/".into(), self.root.clone())],
            clock: self.clock.clone(),
            random: rules.random,
            memory: self.allowance.memory.clone(),
            network: self.network.clone(),
            listener: self.allowance.listener.clone(),
            halt,
        })
    }
}

impl Allowance {
    pub(crate) fn new(policy: &Policy, listener: Option<Arc<Listener>>) -> Self {
        Self {
            memory: Quota::new(policy.limits.memory.0),
            files: Quota::new(policy.limits.files.0),
            listener,
        }
    }
}

/// A device number that follows from the policy. A counter would tell a program what else has
/// happened, and a random one would be randomness that it may have been denied.
pub(crate) fn device_of(name: &str) -> u64 {
    let [a, b, c, d, e, f, ..] = Digest::of(name).0;
    u64::from_be_bytes([0, 0, a, b, c, d, e, f])
}

pub(crate) fn ending(what: &str, error: Error) -> Ending {
    match error {
        Error::Quota { limit } => Ending::FileLimit(Bytes(limit)),
        other => Ending::Trap(format!("{what}: {other}")),
    }
}

fn network(instance: &Arc<Instance>, name: &Name, rules: &Program) -> Arc<Network> {
    let timekeeper = instance.clone();
    Network::new(Settings {
        destinations: rules.connect.iter().cloned().collect(),
        roots: rules.roots.iter().cloned().collect(),
        connections: instance.policy.limits.connections.get(),
        now: Arc::new(move || timekeeper.clock.since_epoch()),
        outside: (instance.outside)(instance, name),
    })
}

/// Adds what the program may read and write outside of stores.
fn mount_files(
    view: &mut View,
    policy: &Policy,
    name: &Name,
    sources: &[Source],
) -> cloister_fs::Result<()> {
    let rules = &policy.programs[name];
    let in_memory = |path: &&GuestPath| policy.store_of(path).is_none();
    let written: BTreeSet<_> = rules.write_paths().filter(in_memory).collect();
    for path in &written {
        view.allow_writing(path.as_str())?;
    }
    for (input, _) in
        policy.inputs_of(name).filter(|(input, _)| input.is_directory() && in_memory(input))
    {
        view.add_read_only_directory(input.as_str())?;
    }

    let mut readable = Overlay::default();
    for source in sources {
        rules.read_paths().filter(in_memory).for_each(|path| readable.add(&source.bundle, path));
    }
    for directory in rules.reads.iter().filter(|path| path.is_directory() && in_memory(path)) {
        readable.0.entry(directory.clone()).or_default();
    }
    for (path, file) in readable.0.into_iter().filter(|(path, _)| !written.contains(path)) {
        let added = match file {
            Some((_, node)) => view.mount(path.as_str(), node),
            None => view.add_directory(path.as_str()),
        };
        // Where an earlier program took a name that this one may write, this one keeps it.
        added.or_else(|error| if error == Error::Exists { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}

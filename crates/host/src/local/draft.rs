//! Writes the policy that a trial run would have needed.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU32,
};

use cloister_policy::{
    Access, Bytes, ClockAccess, Digest, Document, GuestPath, KeySource, Limits, Name, Policy,
    Principal, Program, RandomAccess, Runs, Store, Trust,
};
use cloister_wire::Outcome;

use super::{Backing, Invocation, Trace, trace::Area};

/// More inputs than this in one directory are granted as the directory.
const MAX_SINGLE_INPUTS: usize = 8;

/// A policy for one principal, `me`, who plays every role.
#[derive(Debug)]
pub struct Draft {
    /// The policy.
    pub policy: Policy,
    /// What the run did that no policy can allow.
    pub warnings: Vec<String>,
}

impl Draft {
    /// The policy for `wasm`. `key` identifies `me`.
    pub fn new(
        trace: &Trace,
        name: Name,
        wasm: &[u8],
        key: Digest,
        invocation: &Invocation,
        outcome: &Outcome,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let me: BTreeSet<Name> = ["me".parse()?].into();
        let (mut inputs, mut outputs, mut writes, mut warnings) =
            (Vec::new(), Vec::new(), BTreeSet::new(), Vec::new());
        for (root, Area { listed, made, scratch, mut needed, written }) in trace.areas()? {
            let advice = "try it again in a directory, as with --dir .::/work";
            if root == GuestPath::root() {
                warnings.push(format!(
                    "the run listed the root, which in an isolate holds only its grants; {advice}"
                ));
                continue;
            }
            if made {
                warnings.push(format!(
                    "the run made {root}, which in an isolate is there from the start; {advice}"
                ));
            }
            for changed in needed.extract_if(.., |path| written.binary_search(path).is_ok()) {
                warnings.push(format!("the run changed {changed} in place, which an input does not allow; here it starts absent"));
            }
            if scratch || !written.is_empty() {
                writes.insert(root.clone());
            }
            match (needed.is_empty(), written.is_empty()) {
                (_, true) if listed || needed.len() > MAX_SINGLE_INPUTS => inputs.push(root),
                (_, true) => inputs.extend(needed),
                (true, false) => outputs.push(root),
                (false, false) => {
                    let mut widest = written;
                    widest.dedup_by(|later, earlier| earlier.covers(later));
                    outputs.extend(
                        widest
                            .into_iter()
                            .filter(|output| !needed.iter().any(|input| output.covers(input))),
                    );
                    inputs.extend(needed);
                }
            }
        }

        let mut stores = BTreeMap::new();
        for mount in invocation.mounts.iter().filter(|it| matches!(it.backing, Backing::Store(..)))
        {
            let path = GuestPath::root()
                .join(mount.guest.trim_start_matches("./").trim_matches('/'))?
                .to_directory();
            warnings.push(format!("{path} starts empty, under the platform's key; an [authority] would also stop rollback"));
            writes.insert(path.clone());
            stores.insert(
                path,
                Store { key: KeySource::Platform, insecure_rollback: true, ..Store::default() },
            );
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
            stdin: trace.read_stdin().then(|| stream("stdin")).transpose()?,
            stdout: Some(stream("stdout")?),
            stderr: Some(stream("stderr")?),
            clock: ClockAccess::default(),
            random: RandomAccess::default(),
            engine: invocation.options.strategy,
            runs: if stores.is_empty() { Runs::Once } else { Runs::Many },
            connect: invocation.reach.connect.clone(),
            roots: invocation.reach.roots.clone(),
            listen: None,
            modules: invocation.reach.modules.clone(),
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
            stores,
            isolates: [].into(),
            insecure_threshold: None,
            authority: None,
            insecure_public_names: [].into(),
            trust: Trust::insecure_dev(),
            principals: [(program.provider.clone(), Principal::with_key(key))].into(),
            files: put.chain(got).collect(),
            limits: Limits {
                memory: usual.memory.max(Bytes(outcome.memory.next_power_of_two())),
                time: invocation.options.time_limit,
                ..usual
            },
            programs: [(name, program)].into(),
        };
        Ok(Self { policy: Policy::new(document)?, warnings })
    }
}

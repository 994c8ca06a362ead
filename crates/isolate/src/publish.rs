//! Turns what a program left behind into its outputs.

use std::{collections::HashMap, sync::Arc};

use cloister_fs::{Error, Kind, Node, Quota, Result};
use cloister_policy::{Digest, GuestPath, Hasher, Name, Policy};
use cloister_wire::{Ending, Entry};

use crate::{
    bundle::Bundle,
    gather::children,
    run::Source,
    sandbox::{self, Sandbox},
};

struct Collector<'a> {
    policy: &'a Policy,
    program: &'a Name,
    /// By inode number, since links can give one large file a great many names.
    digests: HashMap<u64, Digest>,
    buffer: Vec<u8>,
}

/// A program that exits, with any code, leaves all that it wrote. One that was cut off leaves only
/// its standard output and error, since its other files could pass for a whole result.
pub(crate) fn outputs(
    policy: &Policy,
    program: &Name,
    sandbox: Option<&Sandbox>,
    ending: &mut Ending,
) -> Vec<Source> {
    let mut collector =
        Collector { policy, program, digests: HashMap::new(), buffer: vec![0; 64 << 10] };
    if matches!(ending, Ending::Exit(_)) {
        match collector.collect(sandbox, &|_| true) {
            Ok(outputs) => return outputs,
            Err(error) => *ending = sandbox::ending("its outputs cannot be kept", error),
        }
    }
    let rules = &policy.programs[program];
    let leads_to_stream = |path: &GuestPath| {
        rules.stdout.iter().chain(&rules.stderr).any(|stream| path.covers(stream))
    };
    (collector.collect(sandbox, &leads_to_stream).or_else(|_| collector.collect(None, &|_| false)))
        .expect("an empty output costs nothing")
}

impl Collector<'_> {
    fn collect(
        &mut self,
        sandbox: Option<&Sandbox>,
        keep: &dyn Fn(&GuestPath) -> bool,
    ) -> Result<Vec<Source>> {
        let mut outputs = Vec::new();
        for (part, output) in self.policy.results_of(self.program) {
            // A reader gets a copy for each of a file's names, so here each name counts in full.
            let quota = Quota::new(self.policy.limits.files.0);
            let (mut bundle, mut copies) = (Bundle::builder(part, &quota)?, quota.charge(0)?);
            let top =
                sandbox.and_then(|it| Some((it, it.root.find(&part.as_str()[1..], true).ok()?)));
            let mut pending: Vec<_> =
                top.iter().map(|(_, node)| (part.clone(), node.clone())).collect();
            while let Some(((path, node), (Sandbox { root, tree, .. }, _))) =
                pending.pop().zip(top.as_ref())
            {
                if !keep(&path) || !tree.owns(&node) || self.policy.inputs().contains_key(&path) {
                    continue;
                }
                match (node.kind(), path.is_directory()) {
                    (Kind::Directory, true) => {
                        for (path, node) in children(&path, node)? {
                            pending.push((path.ok_or(Error::NameTooLong)?, node));
                        }
                        bundle.add(Entry::directory(path), None)?;
                    }
                    (Kind::File, false) => {
                        copies.add(node.stat()?.size)?;
                        bundle.add(self.entry(path, &node)?, Some(node))?;
                    }
                    // No link leaves the isolate. One that leads to a file stands for that file.
                    (Kind::Symlink, _) => {
                        pending.extend(
                            root.find(&path.as_str()[1..], true).map(|target| (path, target)),
                        );
                    }
                    _ => {}
                }
            }
            let (from, audience) = (self.program.clone(), output.readers.clone());
            outputs.push(Source { from, audience, bundle: Arc::new(bundle.finish()) });
        }
        Ok(outputs)
    }

    fn entry(&mut self, path: GuestPath, node: &Node) -> Result<Entry> {
        let stat = node.stat()?;
        if !self.digests.contains_key(&stat.number) {
            let mut hasher = Hasher::default();
            for offset in (0..stat.size).step_by(self.buffer.len()) {
                let len = node.read_at(offset, &mut self.buffer)?;
                hasher.update(&self.buffer[..len]);
            }
            self.digests.insert(stat.number, hasher.finish());
        }
        Ok(Entry { path, size: stat.size, digest: self.digests[&stat.number] })
    }
}

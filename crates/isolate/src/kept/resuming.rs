//! Takes up the computation where its stores show it to be.

use std::{collections::BTreeMap, fmt::Display};

use cloister_attest::Purpose;
use cloister_policy::{Digest, GuestPath};
use cloister_wire::{
    Entry,
    boot::{Remedy, Unopened},
};
use tokio::runtime::Handle;

use super::{Kept, Stores, opening::unopened, programs::Found};
use crate::{bundle::Bundle, instance::Instance};

type Result<T> = std::result::Result<T, Unopened>;

/// Returns how many programs were kept, and how many of them had to be compiled again.
pub(super) fn resume(instance: &Instance, stores: &Stores) -> Result<(usize, usize)> {
    let policy = &instance.policy;
    let mut runs = BTreeMap::new();
    for kept in stores.all() {
        kept.load_runs(policy, &mut runs)
            .and_then(|()| kept.prune_programs(policy))
            .map_err(kept.unreadable())?;
    }
    let round = instance.computation.lock().resume(runs);
    for kept in stores.all() {
        let inputs = kept.load_inputs(policy, round, |writer| instance.quotas[writer].clone());
        inputs
            .map_err(kept.unreadable())?
            .into_iter()
            .for_each(|input| instance.computation.lock().resume_input(input));
    }
    let counts =
        stores.of_programs(policy).map_or(Ok((0, 0)), |kept| resume_programs(instance, kept))?;
    stores
        .all()
        .try_for_each(|kept| kept.store.sync().map_err(|error| unopened(&kept.path, error)))?;
    Ok(counts)
}

fn resume_programs(instance: &Instance, kept: &Kept) -> Result<(usize, usize)> {
    let mut counts = (0, 0);
    let failed = |error: &dyn Display| {
        Unopened::new(format_args!("a kept program cannot be loaded: {error}"), Remedy::Disk)
    };
    for (name, rules) in instance
        .policy
        .programs
        .iter()
        .filter(|(name, _)| instance.policy.isolate_of(name) == instance.name())
    {
        let compiler = instance.compiler(name).map_err(|error| failed(&error))?;
        let Some(Found { module, compiled }) =
            kept.load_program(instance, name, &compiler).map_err(kept.unreadable())?
        else {
            continue;
        };
        let wasm = cloister_fs::read_all(&module).map_err(kept.unreadable())?;
        if Digest::of(&wasm) != rules.digest {
            continue;
        }
        let program = match compiled {
            Some(program) => program,
            None => {
                // Why it fails could quote the module, so that is left for its provider to hear.
                let Ok(program) =
                    compiler.compile(&wasm).and_then(|code| instance.check_kind(name, code))
                else {
                    continue;
                };
                let attestation = Handle::current()
                    .block_on(instance.prover.prove(&Purpose::Receipt))
                    .map_err(|error| failed(&error))?;
                // Without room for the code, the next start compiles again.
                let _ = kept.keep_code(instance, name, &compiler, &program, attestation);
                counts.1 += 1;
                program
            }
        };
        let path = GuestPath::of_program(name);
        let mut bundle =
            Bundle::builder(&path, &instance.quotas[&rules.provider]).map_err(kept.unreadable())?;
        bundle.restore(Entry { path, size: wasm.len() as u64, digest: rules.digest }, Some(module));
        instance.computation.lock().install(name, program, bundle.finish());
        counts.0 += 1;
    }
    Ok(counts)
}

impl Kept {
    fn unreadable(&self) -> impl Fn(cloister_fs::Error) -> Unopened {
        |error| unopened(&self.path, self.store.failure().unwrap_or(error.into()))
    }
}

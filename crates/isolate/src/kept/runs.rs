//! The count of a program's runs, which a restart must not reset if the program's data outlives it.

use std::{collections::BTreeMap, sync::Arc};

use cloister_fs::Result;
use cloister_policy::{Digest, Name, Policy, Runs};
use cloister_wire::Refusal;
use serde::{Deserialize, Serialize};

use super::{Kept, Stores};

/// The latest start of a program.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RunRecord {
    /// A successor counts afresh.
    pub(crate) policy: Digest,
    pub(crate) round: u32,
    pub(crate) run: u64,
    pub(crate) succeeded: bool,
}

impl Stores {
    /// Returns once the stores behind `program` have `record`, and all that the program wrote.
    pub(crate) fn count_run(
        &self,
        policy: &Policy,
        program: &Name,
        record: RunRecord,
    ) -> std::result::Result<(), Refusal> {
        self.behind(policy, program).try_for_each(|kept| {
            let written = kept.records.write_json(&format!("runs/{program}"), &record);
            // A full store must not keep a program from running that could empty it.
            match written {
                Err(cloister_fs::Error::NoSpace) if policy.programs[program].runs == Runs::Many => {
                    kept.confirm()
                }
                written => written.map_err(|error| kept.refusal(error)),
            }?;
            kept.sync()
        })
    }

    pub(crate) fn behind<'a>(
        &'a self,
        policy: &'a Policy,
        program: &Name,
    ) -> impl Iterator<Item = &'a Arc<Kept>> {
        policy.stores_behind(program).into_iter().filter_map(|path| self.of(path))
    }
}

impl Kept {
    pub(super) fn load_runs(
        &self,
        policy: &Policy,
        runs: &mut BTreeMap<Name, RunRecord>,
    ) -> Result<()> {
        for name in policy.programs.keys() {
            let record = self.records.read_json::<RunRecord>(&format!("runs/{name}"))?;
            if let Some(record) = record.filter(|record| record.policy == policy.digest()) {
                runs.entry(name.clone())
                    .and_modify(|other| *other = record.max(*other))
                    .or_insert(record);
            }
        }
        Ok(())
    }
}

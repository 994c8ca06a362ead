//! Inputs that lie in a store.
//!
//! An upload is staged among the records. Writing its record is the one step that makes it the
//! input, and a start that finds it still staged finishes the move.

use std::sync::Arc;

use cloister_fs::{Dir, Node, Quota, Result};
use cloister_policy::{Digest, GuestPath, Hex, Name, Policy};
use cloister_wire::Opening;
use serde::{Deserialize, Serialize};

use super::{
    Kept,
    files::descend,
    records::{Records, STAGING, absent_as_none},
};
use crate::bundle::Bundle;

/// An upload on its way into a store. Whatever of it is still staged goes when this is dropped.
pub(crate) struct Staged {
    kept: Arc<Kept>,
    root: GuestPath,
    path: String,
    is_recorded: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct InputRecord {
    path: GuestPath,
    writer: Name,
    policy: Digest,
    round: u32,
    staged_at: String,
    opening: Arc<Opening>,
}

impl Staged {
    pub(crate) fn new(kept: &Arc<Kept>, root: &GuestPath) -> Self {
        Self {
            kept: kept.clone(),
            root: root.clone(),
            path: Records::staging_path(),
            is_recorded: false,
        }
    }

    pub(crate) fn kept(&self) -> &Arc<Kept> {
        &self.kept
    }

    /// Makes the file or directory that will be at `path`.
    pub(crate) fn create(&self, path: &GuestPath) -> Result<Node> {
        let inside =
            path.relative_to(&self.root).map(|rest| format!("/{rest}")).unwrap_or_default();
        descend(self.kept.records.0.node(), &(self.path.clone() + &inside), true)
    }

    /// Makes it the input, in place of any before it.
    pub(crate) fn place(
        &mut self,
        policy: &Policy,
        round: u32,
        opening: Arc<Opening>,
    ) -> Result<()> {
        let (path, writer) = (self.root.clone(), policy.inputs()[&self.root].writer.clone());
        let record = InputRecord {
            path,
            writer,
            policy: policy.digest(),
            round,
            staged_at: self.path.clone(),
            opening,
        };
        // What could run out of space comes before the record.
        self.kept.place_of(&self.root)?;
        self.kept.records.write_json(&record_path(&self.root), &record)?;
        self.is_recorded = true;
        self.kept.finish_move(&record)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if !self.is_recorded {
            let (kept, path) = (self.kept.clone(), std::mem::take(&mut self.path));
            tokio::task::spawn_blocking(move || kept.records.remove(&path));
        }
    }
}

impl Kept {
    /// The inputs that are in for `round`. A successor takes over those that have the same writer.
    /// The others are deleted, or a program could still read them as ordinary files.
    pub(super) fn load_inputs(
        &self,
        policy: &Policy,
        round: u32,
        quota_of: impl Fn(&Name) -> Arc<Quota>,
    ) -> Result<Vec<Bundle>> {
        let mut bundles = Vec::new();
        for path in self.records.list("inputs")? {
            let Some(record) = self.records.read_json::<InputRecord>(&path)? else { continue };
            self.finish_move(&record)?;
            let is_input = policy
                .inputs()
                .get(&record.path)
                .is_some_and(|input| input.writer == record.writer);
            if !is_input || round != if record.policy == policy.digest() { record.round } else { 1 }
            {
                self.discard(&record.path).and_then(|()| self.records.remove(&path))?;
                continue;
            }
            let mut bundle = Bundle::builder(&record.path, &quota_of(&record.writer))?;
            for entry in &record.opening.entries {
                let file = (!entry.path.is_directory())
                    .then(|| descend(self.files.node(), self.relative(&entry.path), false));
                bundle.restore(entry.clone(), file.transpose()?);
            }
            bundles.push(bundle.finish_with(record.opening.salt));
        }
        self.records.list(STAGING)?.iter().try_for_each(|path| self.records.remove(path))?;
        Ok(bundles)
    }

    /// The directory that holds `input`, which is made if need be, and its name there.
    fn place_of<'p>(&self, input: &'p GuestPath) -> Result<(Dir, &'p str)> {
        let path = self.relative(input).trim_end_matches('/');
        let (parent, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        Ok((Dir::new(descend(self.files.node(), parent, true)?)?, name))
    }

    fn finish_move(&self, record: &InputRecord) -> Result<()> {
        if self.records.find(&record.staged_at)?.is_none() {
            return Ok(());
        }
        self.discard(&record.path)?;
        let (parent, name) = self.place_of(&record.path)?;
        self.records.0.rename(&record.staged_at, &parent, name)
    }

    fn discard(&self, input: &GuestPath) -> Result<()> {
        let ((parent, name), discarded) = (self.place_of(input)?, Records::staging_path());
        if absent_as_none(parent.find(name, false))?.is_some() {
            parent.rename(name, &self.records.0, &discarded)?;
        }
        self.records.remove(&discarded)
    }
}

fn record_path(input: &GuestPath) -> String {
    format!("inputs/{}", Hex::from(Digest::of(input.as_str()).as_ref()))
}

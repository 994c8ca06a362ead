//! Checks a principal's own files against a verified receipt.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use cloister_policy::{Digest, GuestPath};
use cloister_wire::{Commitment, Opening, Outcome, Salts, Statement, VerifiedReceipt};

use crate::{Error, Ledger, local};

/// A verified receipt, opened as far as one principal's salts reach.
pub struct Audit<'a> {
    statement: &'a Statement,
    /// A commitment covers a whole input, of which the program may see only a part.
    reads: Vec<&'a GuestPath>,
    openings: BTreeMap<Digest, Arc<Opening>>,
    outcome: Option<&'a Outcome>,
}

/// Which of a run's files are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// What it could read.
    Input,
    /// What it left.
    Output,
}

type Files = BTreeMap<GuestPath, Digest>;

impl<'a> Audit<'a> {
    /// Uses only the salts that open a commitment in the receipt. `ledger` adds those of the inputs
    /// that this user put, for a receipt that came from someone else.
    pub fn new(receipt: &VerifiedReceipt<'a>, salts: &'a Salts, ledger: Option<&Ledger>) -> Self {
        let statement = receipt.statement();
        let remembered =
            statement.inputs.iter().filter_map(|input| ledger?.opening(input.commitment));
        let openings = salts.files.iter().cloned().chain(remembered.map(Arc::new));
        let outcome =
            salts.outcome.as_ref().filter(|opening| opening.commitment() == statement.outcome);
        Self {
            statement,
            reads: receipt.program().read_paths().collect(),
            openings: openings.map(|opening| (opening.commitment(), opening)).collect(),
            outcome: outcome.map(|opening| &opening.outcome),
        }
    }

    /// How the run ended, if the salts say.
    pub fn outcome(&self) -> Option<&'a Outcome> {
        self.outcome
    }

    /// Checks that `local`, a file or a whole directory, is what the run had at `remote`. Without
    /// `remote` it may be at any path that the salts open. Returns where it was.
    pub fn check(
        &self,
        side: Side,
        local: &Path,
        remote: Option<&GuestPath>,
    ) -> Result<GuestPath, Error> {
        let commitments = match side {
            Side::Input => &self.statement.inputs,
            Side::Output => &self.statement.outputs,
        };
        let opened =
            commitments.iter().filter_map(|it| Some((it, self.openings.get(&it.commitment)?)));
        let (opened, openings): (Vec<&Commitment>, Vec<_>) = opened.unzip();
        let entries = openings.iter().flat_map(|opening| &opening.entries);
        let entries = entries.filter(|entry| {
            side == Side::Output || self.reads.iter().any(|read| read.covers(&entry.path))
        });
        let files: Files = entries
            .filter(|entry| !entry.path.is_directory())
            .map(|entry| (entry.path.clone(), entry.digest))
            .collect();

        let verdict = match local.metadata().map_err(Error::at(local))?.is_dir() {
            _ if opened.is_empty() => Err("no salt at hand opens that side of it".into()),
            false => find_file(&files, local::digest(local)?, remote),
            true => {
                let items = local::scan(local, &GuestPath::root())?
                    .into_iter()
                    .filter(|item| !item.remote.is_directory());
                let own = items.map(|item| Ok((item.remote, local::digest(&item.local)?)));
                let own = own.collect::<Result<Files, Error>>()?;
                let roots = opened
                    .iter()
                    .flat_map(|it| [it.path.clone()].into_iter().chain(it.path.ancestors().rev()));
                let candidates: Vec<_> = match remote {
                    Some(remote) => vec![remote.to_directory()],
                    None => roots.filter(GuestPath::is_directory).collect(),
                };
                let mut verdicts = candidates.into_iter().map(|root| compare(&files, &own, root));
                let first = verdicts.next().unwrap_or(Err(String::new()));
                first.or_else(|reason| verdicts.find(Result::is_ok).unwrap_or(Err(reason)))
            }
        };
        verdict.map_err(|reason| Error::Mismatch { path: local.into(), reason })
    }
}

fn find_file(
    files: &Files,
    digest: Digest,
    remote: Option<&GuestPath>,
) -> Result<GuestPath, String> {
    let mut candidates =
        files.iter().filter(|(path, _)| remote.is_none_or(|remote| remote.covers(path)));
    match (
        candidates.clone().find(|(_, theirs)| **theirs == digest),
        candidates.next(),
        candidates.next(),
    ) {
        (Some((path, _)), ..) => Ok(path.clone()),
        (None, Some((path, theirs)), None) => {
            Err(format!("{path} differs\n  yours    {digest}\n  receipt  {theirs}"))
        }
        (None, Some(_), Some(_)) => {
            Err(format!("none of the files that the salts open has {digest}"))
        }
        (None, None, _) => Err("the salts open no file there that the program could see".into()),
    }
}

/// `own` holds the local files as if they lay in the root directory.
fn compare(files: &Files, own: &Files, root: GuestPath) -> Result<GuestPath, String> {
    let mut unmatched = own.clone();
    for (path, digest) in root.select(files) {
        let relative =
            path.relative_to(&root).and_then(|relative| GuestPath::root().join(relative).ok());
        match relative.and_then(|relative| unmatched.remove(&relative)) {
            Some(own) if own == *digest => {}
            Some(_) => return Err(format!("{path} differs")),
            None => return Err(format!("it lacks {path}")),
        }
    }
    match unmatched.first_key_value() {
        None if own.is_empty() && !files.is_empty() => Err("it is empty".into()),
        None => Ok(root),
        Some((extra, _)) => Err(format!(
            "the run had no .{extra} in {root}; if another program wrote that, check single files"
        )),
    }
}

//! Salted commitments, which let a receipt pin files down without revealing anything about them.

use std::sync::Arc;

use cloister_attest::Salt;
use cloister_policy::{Digest, GuestPath, Hasher, canonical_json};
use serde::{Deserialize, Serialize};

use crate::Outcome;

/// What one principal needs to open its own parts of a receipt. Unlike the receipt, it is secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Salts {
    /// One for each input or output that the principal wrote or may read.
    pub files: Vec<Arc<Opening>>,
    /// Present if the principal may see how the run ended.
    pub outcome: Option<OutcomeOpening>,
}

/// The content of one input or output. A single commitment covers it all, so that a receipt does
/// not show how many files there were.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Opening {
    /// Hides the rest.
    pub salt: Salt,
    /// Its files and directories, sorted.
    pub entries: Vec<Entry>,
}

/// A file, or a directory if its path ends in a slash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    /// Where it is.
    pub path: GuestPath,
    /// Its length in bytes.
    pub size: u64,
    /// The SHA-256 of its content, which is empty for a directory.
    pub digest: Digest,
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OutcomeOpening {
    /// Hides the outcome.
    pub salt: Salt,
    /// What happened.
    pub outcome: Outcome,
}

impl Opening {
    /// What a receipt holds in its place.
    pub fn commitment(&self) -> Digest {
        let salted = Hasher::labelled("cloister files v1").field(self.salt.0);
        let entries = self.entries.iter();
        entries
            .fold(salted, |hasher, entry| {
                hasher
                    .field(entry.path.as_str())
                    .field(entry.size.to_be_bytes())
                    .field(entry.digest)
            })
            .finish()
    }
}

impl Entry {
    /// The entry of the directory at `path`.
    pub fn directory(path: GuestPath) -> Self {
        Self { path, size: 0, digest: Digest::of([]) }
    }
}

impl OutcomeOpening {
    /// What a receipt holds in its place.
    pub fn commitment(&self) -> Digest {
        let salted = Hasher::labelled("cloister outcome v1").field(self.salt.0);
        salted.field(canonical_json(&self.outcome)).finish()
    }
}

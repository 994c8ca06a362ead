//! Why evidence is refused.

use cloister_policy::{Digest, Platform, Printable};

use crate::Check;

/// A check that failed, with what was expected and what was found.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the {platform} evidence is refused{}", failed.iter().map(|check| format!("\n  {check}")).collect::<String>())]
    Refused { platform: Platform, failed: Vec<Check> },

    #[error("the evidence was made for something else, so it is replayed, relayed or altered")]
    NotBound,

    #[error("the isolate runs a different policy\n  yours   {expected}\n  theirs  {actual}")]
    WrongPolicy { expected: Digest, actual: Digest },

    #[error("this is isolate `{}`, not `{expected}`", Printable(actual))]
    WrongIsolate { expected: String, actual: String },
}

/// Evidence or collateral that cannot be read far enough to check it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

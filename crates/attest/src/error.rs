//! Why evidence is refused.

use cloister_policy::{Digest, Platform, Printable};

/// A check that failed, with what was expected and what was found.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the evidence comes from {0}, a platform that the policy does not trust")]
    UntrustedPlatform(Platform),

    #[error("the {platform} evidence is malformed: {what}")]
    Malformed { platform: Platform, what: &'static str },

    #[error("the evidence was made for something else, so it is replayed, relayed or altered")]
    NotBound,

    #[error("the isolate runs a different policy\n  yours   {expected}\n  theirs  {actual}")]
    WrongPolicy { expected: Digest, actual: Digest },

    #[error("this is isolate `{}`, not `{expected}`", Printable(actual))]
    WrongIsolate { expected: String, actual: String },
}

//! Why an isolate says no.

use std::fmt;

use cloister_policy::{Bytes, Digest, GuestPath, Name, Printable};
use serde::{Deserialize, Serialize};

/// The body of every answer that is not a success.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "refusal", rename_all = "snake_case")]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Refusal {
    #[error("the policy names no principal with this key\n  key  {key}")]
    UnknownKey { key: Digest },

    #[error("the policy does not let {principal} {action} {}", Printable(target))]
    Denied { principal: Name, action: Action, target: String },

    #[error("a web page made this request, and may not act with a principal's key")]
    FromWebPage,

    #[error("the policy has no program `{program}`")]
    UnknownProgram { program: Name },

    #[error("{path} is already in, and an input is put once")]
    AlreadyPut { path: GuestPath },

    #[error("{program} has already run, and it runs once")]
    AlreadyRan { program: Name },

    #[error(
        "{program} ran before the isolate was restarted, and only what it wrote to a store is left"
    )]
    RanBefore { program: Name },

    #[error("{} is in the isolate {}, and this is another", Printable(what), Printable(isolate))]
    Elsewhere { what: String, isolate: String },

    #[error("{program} is running")]
    Running { program: Name },

    #[error("{program} cannot run yet{}", missing.iter().map(|it| format!("\n  {it}")).collect::<String>())]
    NotReady { program: Name, missing: Vec<Missing> },

    #[error("{program} has not run")]
    NotRun { program: Name },

    #[error("there is nothing at {path}")]
    NotFound { path: GuestPath },

    #[error("round {round} ended during the upload")]
    RoundEnded { round: u32 },

    #[error(
        "this is not the program that the policy pins at {path}\n  pinned  {expected}\n  given   {actual}"
    )]
    WrongDigest { path: GuestPath, expected: Digest, actual: Digest },

    #[error("the program cannot be run: {}", Printable(reason))]
    InvalidProgram { reason: String },

    #[error("this would take the writer past its file limit of {limit}")]
    OverQuota { limit: Bytes },

    #[error("the principal already holds {limit} connections")]
    TooManyConnections { limit: u32 },

    #[error("the request is malformed: {}", Printable(reason))]
    BadRequest { reason: String },

    #[error("the isolate knows no such request")]
    UnknownRequest,

    #[error("the isolate cannot do that now: {}", Printable(reason))]
    Unavailable { reason: String },
}

/// What a principal tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "they are the commands")]
pub enum Action {
    Put,
    Get,
    List,
    Start,
    Call,
}

/// Something that a program waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Missing {
    /// An input, or the program itself.
    File {
        /// Where it goes.
        path: GuestPath,
        /// Who puts it.
        from: Name,
    },
    /// The run of a program whose output it reads.
    Run(Name),
}

impl Refusal {
    /// The HTTP status that it is sent with.
    pub fn status(&self) -> u16 {
        match self {
            Self::BadRequest { .. } => 400,
            Self::UnknownKey { .. }
            | Self::FromWebPage
            | Self::Denied { .. }
            | Self::UnknownProgram { .. }
            | Self::AlreadyPut { .. }
            | Self::AlreadyRan { .. }
            | Self::RanBefore { .. }
            | Self::WrongDigest { .. } => 403,
            Self::NotFound { .. } | Self::NotRun { .. } | Self::UnknownRequest => 404,
            Self::Running { .. } | Self::NotReady { .. } | Self::RoundEnded { .. } => 409,
            Self::OverQuota { .. } => 413,
            Self::Elsewhere { .. } => 421,
            Self::InvalidProgram { .. } => 422,
            Self::TooManyConnections { .. } => 429,
            Self::Unavailable { .. } => 503,
        }
    }

    /// Whether the policy forbids the request, so that trying again later cannot help.
    pub fn is_denial(&self) -> bool {
        matches!(self.status(), 403 | 413)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Put => "put",
            Self::Get => "get",
            Self::List => "list",
            Self::Start => "start",
            Self::Call => "call",
        })
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, from } => write!(f, "{path} is missing, from {from}"),
            Self::Run(program) => write!(f, "{program} has to run first"),
        }
    }
}

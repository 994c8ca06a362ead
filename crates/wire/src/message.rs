//! The bodies of an isolate's answers.

use std::{fmt, sync::Arc};

use cloister_policy::{Bytes, GuestPath, Name, Period, Printable};
use serde::{Deserialize, Serialize};

use crate::{Opening, Receipt, Salts};

/// The header that says which round a download comes from.
pub const ROUND_HEADER: &str = "cloister-round";

/// The header that names a failed run behind a download, for those who may know.
pub const FAILED_HEADER: &str = "cloister-failed";

/// How far the computation has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// Who asked.
    pub principal: Name,
    /// The current round, from 1.
    pub round: u32,
    /// Every input of the policy.
    pub inputs: Vec<InputStatus>,
    /// Every program of the policy.
    pub programs: Vec<ProgramStatus>,
}

/// One input in the current round.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputStatus {
    /// Where it goes.
    pub path: GuestPath,
    /// Who puts it.
    pub writer: Name,
    /// Whether it is in.
    pub state: InputState,
}

/// Whether an input is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputState {
    /// No put has finished.
    Missing,
    /// It is in, whole.
    Present,
}

/// One program in the current round.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProgramStatus {
    /// Its name.
    pub name: Name,
    /// Where it stands.
    pub state: ProgramState,
    /// How its latest run ended, for those who may know.
    pub outcome: Option<Outcome>,
}

/// Where a program stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProgramState {
    /// Its provider has not put it.
    Missing,
    /// An input or an earlier program is outstanding.
    Waiting,
    /// It can be started.
    Ready,
    /// It is running.
    Running,
    /// It is a service, and takes calls.
    Serving,
    /// It has run.
    Ended,
}

/// The files under a path that the asker may know of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// The round that they come from.
    pub round: u32,
    /// Files and directories at every depth, sorted.
    pub entries: Vec<Listed>,
}

/// A file, or a directory if its path ends in a slash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    /// Where it is.
    pub path: GuestPath,
    /// Its length in bytes.
    pub size: u64,
}

/// The answer to a put.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    /// The round that took it.
    pub round: u32,
    /// What lets the writer find this input in any receipt.
    pub opening: Arc<Opening>,
}

/// A run that has ended, as one principal may see it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// The signed record, which anyone may see.
    pub receipt: Receipt,
    /// What opens the parts of it that are this principal's business.
    pub salts: Salts,
}

/// How a run ended and what it used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Outcome {
    /// Why it stopped.
    pub ending: Ending,
    /// How long it ran.
    pub milliseconds: u64,
    /// The most memory that it held, in bytes.
    pub memory: u64,
}

/// Why a run stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The program exited with this code.
    Exit(u32),
    /// The program crashed.
    Trap(String),
    /// It wanted more memory than this.
    MemoryLimit(Bytes),
    /// It wanted more file space than this.
    FileLimit(Bytes),
    /// It was still running after this long.
    TimeLimit(Period),
    /// It was not started, because this program, whose output it reads, did not succeed.
    UpstreamFailed(Name),
}

impl Ending {
    /// Whether the program exited with code 0.
    pub fn is_success(&self) -> bool {
        *self == Self::Exit(0)
    }
}

impl fmt::Display for Ending {
    /// Completes a sentence that starts with the program's name.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exit(code) => write!(f, "exited with code {code}"),
            Self::Trap(text) => {
                f.write_str("crashed:")?;
                text.lines().try_for_each(|line| write!(f, "\n  {}", Printable(line)))
            }
            Self::MemoryLimit(limit) => write!(f, "was stopped at its memory limit of {limit}"),
            Self::FileLimit(limit) => write!(f, "was stopped at its file limit of {limit}"),
            Self::TimeLimit(limit) => write!(f, "was stopped at its time limit of {limit}"),
            Self::UpstreamFailed(program) => write!(f, "did not run, because {program} failed"),
        }
    }
}

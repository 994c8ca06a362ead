//! What a host and the isolate process that it starts say to each other, one line of JSON each.

use std::net::SocketAddr;

use cloister_policy::Platform;
use serde::{Deserialize, Serialize};

/// The longest line that either side reads: a policy in which every byte needs an escape.
pub const MAX_LINE_LEN: u64 = 8 * cloister_policy::MAX_TEXT_LEN as u64;

/// All that a host gives an isolate. The isolate exits when the pipe that carried it closes.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Boot {
    /// The text of the one policy that the isolate will ever enforce.
    pub policy: String,
    /// The platform to get evidence from.
    pub platform: Platform,
    /// The address to listen on.
    pub listen: SocketAddr,
}

/// The one thing that an isolate tells its host.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Booted {
    /// It is serving.
    Listening {
        /// Where.
        address: SocketAddr,
        /// Whether its memory is kept out of swap.
        memory_locked: bool,
    },
    /// It could not start, for this reason.
    Failed(String),
}

//! What a host and its isolate say to each other. As a process, the isolate reads one [`Boot`] and
//! then [`Order`]s, and writes [`Notice`]s, each as a line of JSON.
//!
//! All of it is an address, or is signed by someone else, so none of it needs to be trusted.

use std::{collections::BTreeMap, fmt::Display, net::SocketAddr, path::PathBuf};

use cloister_attest::{Collateral, Evidence, Timestamp};
use cloister_policy::{GuestPath, Name, Platform};
use serde::{Deserialize, Serialize};

use crate::Head;

/// The longest line that an isolate reads: a policy in which every byte needs an escape.
pub const MAX_LINE_LEN: u64 = 8 * cloister_policy::MAX_TEXT_LEN as u64;

/// What an isolate process starts with. It exits when the pipe that carried this closes.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Boot {
    /// The text of the one policy that the isolate will ever enforce.
    pub policy: String,
    /// The platform to get evidence from.
    pub platform: Platform,
    /// Where its device is, if not in the usual place.
    pub device: Option<PathBuf>,
    /// The handle of a TPM's attestation key, if not the usual one.
    pub tpm_key: Option<u32>,
    /// The address to listen on.
    pub listen: SocketAddr,
    /// The host and port of the policy's authority.
    pub authority: Option<String>,
    /// The host and port of the running isolate that this one takes over from.
    pub predecessor: Option<String>,
    /// Which of the policy's isolates it is, if there are several.
    pub isolate: Option<Name>,
    /// The host and port of each of the others.
    pub peers: BTreeMap<Name, String>,
    /// The file of each store.
    pub stores: BTreeMap<GuestPath, PathBuf>,
}

/// From the host.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Asks for a [`Notice::Sample`].
    Sample,
    /// Is to go with all evidence from now on. The answer is [`Notice::Equipped`].
    Collateral(Collateral),
    /// Has it open its stores and turn to the authority, once it has collateral. The answer is
    /// [`Notice::Opened`] or [`Notice::Unopened`].
    Start {
        /// What the principals have signed.
        approvals: serde_json::Value,
        /// Whether there is a running isolate to get keys from.
        has_predecessor: bool,
    },
    /// Asks for a [`Notice::CertificateRequest`].
    CertificateRequest,
    /// The chain, in PEM, that a public CA gave for that request.
    PublicCertificate(String),
}

/// From the isolate. None of it comes from a guest or a principal.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    /// It is serving.
    Listening {
        /// Where.
        address: SocketAddr,
        /// Whether its memory is kept out of swap.
        memory_locked: bool,
    },
    /// It cannot start, or cannot attest, for this reason.
    Failed(String),
    /// Evidence as the platform gives it, from which the host can tell what collateral it needs.
    Sample(Box<Evidence>),
    /// The collateral is in use.
    Equipped,
    /// Its stores are open.
    Opened(Opened),
    /// They are not, and it will serve nobody.
    Unopened(Unopened),
    /// A request, in PEM, for the policy's public names and the isolate's TLS key.
    CertificateRequest(String),
    /// The authority has certified it until then.
    Certified(Timestamp),
    /// Something went wrong that it serves on despite.
    Trouble(String),
}

/// What an isolate found in its stores.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Opened {
    /// The head of each.
    pub roots: BTreeMap<GuestPath, Head>,
    /// How many programs were kept.
    pub programs: usize,
    /// How many of those had to be compiled again.
    pub compiled: usize,
}

/// Why a store cannot be opened.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unopened {
    /// The cause.
    pub reason: Box<str>,
    /// Where the host should look.
    pub remedy: Remedy,
}

/// What can get a store open.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Remedy {
    /// The right directory, on a sound disk.
    Disk,
    /// Stopping whoever else has it open.
    Stop,
    /// An authority that answers, and that serves the policy.
    Authority,
    /// The principals' approvals of this policy.
    Approvals,
    /// The old isolate, running.
    Predecessor,
    /// The state that is `expected`, or else the principals' approval of the one that was `found`.
    Root { store: GuestPath, found: Head, expected: Head },
}

impl Unopened {
    /// Words `reason`.
    pub fn new(reason: impl Display, remedy: Remedy) -> Self {
        Self { reason: reason.to_string().into(), remedy }
    }
}

//! What an isolate asks of whoever holds its stores' keys: the authority, or its predecessor.

use cloister_attest::Timestamp;
use cloister_policy::GuestPath;
use cloister_wire::{Head, StoreKey};
use serde::{Deserialize, Serialize};

use crate::Approvals;

/// Room for approvals, with the policies in them.
pub(crate) const MAX_LEN: u32 = 8 << 20;

/// From the isolate, which has shown its evidence and its policy.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Request {
    /// Asks that its policy take over from the one that the approvals name.
    Succeed(Approvals),
    /// Asks for the keys of `store`. `approvals` may name another root.
    Open { store: GuestPath, approvals: Approvals },
    /// Says that it has found `store` at `head`, and asks to be its one writer.
    Claim { store: GuestPath, approvals: Approvals, head: Head },
    /// Says that `store`, which it claimed in `epoch`, is now at `head`.
    Advance { store: GuestPath, epoch: u64, head: Head },
}

/// From the key holder.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Reply {
    /// Comes first from an authority, with its time.
    Welcome(Timestamp),
    /// The request has been carried out, and a crash will not undo it.
    Done,
    /// The store's `key` under this policy, those under the `earlier` ones, and the `head` that it
    /// must be at, which is the `known` one unless another has been approved.
    Opened { key: StoreKey, earlier: Vec<StoreKey>, head: Head, known: Head },
    /// A new epoch has begun, which fences any other isolate.
    Claimed(u64),
    /// The keys of the platform-sealed stores, which the predecessor has closed.
    HandedOver(Vec<Legacy>),
    /// The request will never be granted, for this reason.
    Refused(String),
}

/// One store that passes to a successor.
#[derive(Debug, Serialize, Deserialize)]
pub struct Legacy {
    /// Its path.
    pub store: GuestPath,
    /// Its key under the old policy.
    pub key: StoreKey,
    /// Where it was when it was closed.
    pub head: Head,
}

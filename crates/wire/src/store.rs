//! The two things that make a store's ciphertext mean something: its key and its head.

use std::{fmt, str::FromStr};

use aws_lc_rs::hkdf;
use cloister_attest::Salt;
use cloister_policy::{Digest, GuestPath, Hasher, ValueError};
use serde::{Deserialize, Serialize};

/// Names one state of a store, and authenticates all of it. Users know it as the root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Head {
    /// How many commits led to it.
    pub sequence: u64,
    /// Covers the last of them, and through it all the others.
    pub digest: Digest,
}

/// A secret that opens a store, or that such secrets are derived from.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoreKey(#[serde(with = "hex")] pub [u8; 32]);

impl Head {
    /// Of a store that does not exist yet.
    pub const EMPTY: Self = Self { sequence: 0, digest: Digest([0; 32]) };
}

impl StoreKey {
    /// A fresh one.
    pub fn random() -> Self {
        Self(Salt::random().0)
    }

    /// HKDF-SHA256 of `secret`, with no salt.
    pub fn derive(secret: &[u8], info: &[&[u8]]) -> Self {
        let mut key = [0; 32];
        let extracted = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(secret);
        let expanded = extracted.expand(info, hkdf::HKDF_SHA256);
        expanded.and_then(|it| it.fill(&mut key)).expect("one block of output is never too much");
        Self(key)
    }

    /// The key of one store of one isolate under one policy, from a key holder's `secret`.
    pub fn of_store(secret: &[u8], policy: Digest, isolate: &str, store: &GuestPath) -> Self {
        let place = Hasher::labelled("cloister store key v1").field(policy).field(isolate);
        Self::derive(secret, &[place.field(store.as_str()).finish().as_ref()])
    }
}

impl FromStr for Head {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let numbered = text.split_once(':').and_then(|(sequence, digits)| {
            let digest = Digest(hex::FromHex::from_hex(digits).ok()?);
            Some(Self { sequence: sequence.parse().ok()?, digest })
        });
        numbered.or((text == "empty").then_some(Self::EMPTY)).ok_or_else(|| {
            ValueError::new(text, "a root: write `empty`, or a number, `:` and 64 hex digits")
        })
    }
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::EMPTY => f.write_str("empty"),
            Self { sequence, digest } => write!(f, "{sequence}:{}", hex::encode(digest)),
        }
    }
}

impl TryFrom<String> for Head {
    type Error = ValueError;

    fn try_from(text: String) -> Result<Self, ValueError> {
        text.parse()
    }
}

impl From<Head> for String {
    fn from(head: Head) -> Self {
        head.to_string()
    }
}

impl fmt::Debug for StoreKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("StoreKey(..)")
    }
}

//! SHA-256, as it is written in policies and as every Cloister format applies it.

use std::{fmt, str::FromStr};

use aws_lc_rs::digest::{Context, SHA256};

use crate::text::{ValueError, string_value};

/// A SHA-256 value, written `sha256:` and 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

/// Computes a [`Digest`] piece by piece.
pub struct Hasher(Context);

/// The form in which structured data is hashed and signed: compact JSON with sorted keys.
///
/// # Panics
///
/// If `value` holds a map whose keys are not strings.
pub fn canonical_json(value: &impl serde::Serialize) -> String {
    let mut value = serde_json::to_value(value).expect("maps have string keys");
    value.sort_all_objects();
    value.to_string()
}

impl Digest {
    /// The digest of `bytes`, as `sha256sum` computes it.
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        let mut hasher = Hasher::default();
        hasher.update(bytes.as_ref());
        hasher.finish()
    }
}

impl Hasher {
    /// Starts a hash of fields whose first is `label`, so that it cannot pass for any other.
    pub fn labelled(label: &str) -> Self {
        Self::default().field(label)
    }

    /// Adds `bytes` behind their length, as 8 big-endian bytes.
    #[must_use]
    pub fn field(mut self, bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        self.update(&(bytes.len() as u64).to_be_bytes());
        self.update(bytes);
        self
    }

    /// Adds `bytes` as they are.
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// The digest of all that was added.
    pub fn finish(self) -> Digest {
        let mut digest = [0; 32];
        digest.copy_from_slice(self.0.finish().as_ref());
        Digest(digest)
    }
}

impl Default for Hasher {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl std::io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl AsRef<[u8]> for Digest {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl FromStr for Digest {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let mut bytes = [0; 32];
        text.split_once(':')
            .filter(|(algorithm, _)| algorithm.eq_ignore_ascii_case("sha256"))
            .and_then(|(_, digits)| hex::decode_to_slice(digits, &mut bytes).ok())
            .ok_or_else(|| ValueError::new(text, "a digest: write `sha256:` and 64 hex digits"))?;
        Ok(Self(bytes))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

string_value!(Digest, Digest::to_string, "^(sha|SHA)256:[0-9a-fA-F]{64}$");

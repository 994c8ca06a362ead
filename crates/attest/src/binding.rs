//! Ties evidence to one policy, one instance and one use, so that it is worthless anywhere else.

use std::fmt;

use cloister_policy::{Digest, Hasher, Policy, Trust};
use serde::{Deserialize, Serialize};

use crate::{Claims, Error, Evidence, ReportData, Timestamp, merkle};

/// The version of attested TLS, which every binding covers.
pub const PROTOCOL_VERSION: u32 = 1;

/// Evidence, and the proof that it covers one binding. Nothing in it is known to be true.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attestation {
    /// Who the isolate says it is.
    pub subject: Subject,
    /// Hides this binding from the others that share the quote.
    pub salt: Salt,
    /// Leads from the binding to the report data.
    pub proof: merkle::Proof,
    /// The platform's statement.
    pub evidence: Evidence,
}

/// One running isolate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subject {
    /// The digest of the policy that it enforces.
    pub policy: Digest,
    /// Its name in that policy, which is empty where the policy has one isolate.
    pub isolate: String,
    /// The key that it made when it started.
    pub instance_key: InstanceKey,
}

/// An Ed25519 public key that tells one start of an isolate from every other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceKey(#[serde(with = "hex")] pub [u8; 32]);

/// Random bytes that keep a hash from being tested against guesses.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Salt(#[serde(with = "hex")] pub [u8; 32]);

/// What evidence is asked for. Each side works this out for itself, and it is never sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// One end of one TLS session.
    Session {
        /// The attester's end, so that evidence cannot be reflected.
        role: Role,
        /// The digest of the attester's TLS public key.
        tls_key: Digest,
        /// The session's exporter value, which no other session shares.
        exporter: [u8; 32],
    },
    /// Vouching for the key that signs receipts.
    Receipt,
}

/// An end of a TLS session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The end that dialled.
    Client,
    /// The end that accepted.
    Server,
}

/// The isolate that a verifier is willing to talk to.
#[derive(Clone, Copy, Debug)]
pub struct Expected<'a> {
    /// The platforms that may protect it.
    pub trust: &'a Trust,
    /// The digest of the policy that it must enforce.
    pub policy: Digest,
    /// Its name in that policy. Without one any will do, since each takes only what is its own.
    pub isolate: Option<&'a str>,
    /// The time to judge its evidence at.
    pub at: Timestamp,
}

/// An isolate whose evidence has passed every check. Only [`Attestation::verify`] makes one.
#[derive(Clone, Debug)]
pub struct Verified {
    subject: Subject,
    claims: Claims,
}

impl Attestation {
    /// Checks that a trusted platform vouches for the expected isolate, for exactly `purpose`.
    pub fn verify(&self, expected: &Expected<'_>, purpose: &Purpose) -> Result<Verified, Error> {
        let claims = self.evidence.appraise(expected.trust, expected.at)?;
        let root = self.proof.root(self.subject.leaf(purpose, &self.salt));
        let bound = root.map(ReportData::from);
        if bound.is_none_or(|bound| *bound.for_platform(claims.platform) != *claims.report_data) {
            return Err(Error::NotBound);
        }
        let subject = self.subject.clone();
        if subject.policy != expected.policy {
            return Err(Error::WrongPolicy { expected: expected.policy, actual: subject.policy });
        }
        if let Some(name) = expected.isolate.filter(|name| *name != subject.isolate) {
            return Err(Error::WrongIsolate { expected: name.into(), actual: subject.isolate });
        }
        Ok(Verified { subject, claims })
    }
}

impl Subject {
    /// The Merkle leaf that binds this isolate to `purpose`.
    pub fn leaf(&self, purpose: &Purpose, salt: &Salt) -> Digest {
        let (role, tls_key, exporter): (_, &[u8], &[u8]) = match purpose {
            Purpose::Session { role: Role::Client, tls_key, exporter } => {
                ("client", &tls_key.0, exporter)
            }
            Purpose::Session { role: Role::Server, tls_key, exporter } => {
                ("server", &tls_key.0, exporter)
            }
            Purpose::Receipt => ("receipt", &[], &[]),
        };
        let binding = Hasher::labelled("cloister binding")
            .field(PROTOCOL_VERSION.to_be_bytes())
            .field(role)
            .field(self.policy)
            .field(&self.isolate)
            .field(self.instance_key.0)
            .field(tls_key)
            .field(exporter)
            .finish();
        merkle::leaf(&[salt.0, binding.0].concat())
    }
}

impl<'a> Expected<'a> {
    /// An isolate of `policy`.
    pub fn of(policy: &'a Policy, at: Timestamp) -> Self {
        Self {
            trust: &policy.trust,
            policy: policy.digest(),
            isolate: policy.isolates.is_empty().then_some(""),
            at,
        }
    }
}

impl Verified {
    /// Who the isolate is.
    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    /// What its platform said.
    pub fn claims(&self) -> &Claims {
        &self.claims
    }
}

impl Salt {
    /// A fresh one.
    pub fn random() -> Self {
        let mut salt = [0; 32];
        aws_lc_rs::rand::fill(&mut salt).expect("the generator aborts rather than fail");
        Self(salt)
    }
}

impl fmt::Debug for Salt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Salt(..)")
    }
}

impl fmt::Display for InstanceKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

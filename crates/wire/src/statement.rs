//! What a program says in its own words, signed by its isolate.

use cloister_attest::{Attestation, Expected, InstanceKey, Purpose, Timestamp};
use cloister_policy::{Digest, Hasher, Hex, Name, Platform, Policy};
use serde::{Deserialize, Serialize};

use crate::{InstanceSigner, receipt::is_signed_by};

/// A statement as it travels. Nothing in it is known to be true until [`GuestStatement::verify`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GuestStatement {
    version: u32,
    program: Name,
    program_digest: Digest,
    data: Hex,
    signature: Hex,
    attestation: Attestation,
}

/// Who has been shown to say what.
#[derive(Clone, Debug, Serialize)]
#[allow(missing_docs, reason = "as in a receipt")]
#[non_exhaustive]
pub struct VerifiedStatement {
    pub policy: Digest,
    pub program: Name,
    pub program_digest: Digest,
    pub isolate: String,
    pub instance: InstanceKey,
    pub platform: Platform,
    pub measurement: Hex,
    pub data: Hex,
}

/// Why a statement is refused.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum StatementError {
    #[error("the statement has version {0}, which this release cannot read")]
    Version(u32),
    #[error(transparent)]
    Evidence(#[from] cloister_attest::Error),
    #[error("the statement's signature is wrong, so it was altered")]
    Signature,
    #[error("the statement names a program that the policy does not pin")]
    WrongProgram,
}

impl GuestStatement {
    const VERSION: u32 = 1;

    /// Checks that a program of `policy` said it, in an isolate whose evidence is good at `at`.
    pub fn verify(
        self,
        policy: &Policy,
        at: Timestamp,
    ) -> Result<VerifiedStatement, StatementError> {
        if self.version != Self::VERSION {
            return Err(StatementError::Version(self.version));
        }
        let signer = self.attestation.verify(&Expected::of(policy, at), &Purpose::Receipt)?;
        if !is_signed_by(&signer, self.signed_form(), &self.signature) {
            return Err(StatementError::Signature);
        }
        let Self {
            program, program_digest, data, attestation: Attestation { subject, .. }, ..
        } = self;
        if policy.programs.get(&program).is_none_or(|pinned| pinned.digest != program_digest) {
            return Err(StatementError::WrongProgram);
        }
        let (platform, measurement) =
            (signer.claims().platform, signer.claims().measurement.clone());
        let (policy, isolate, instance) = (subject.policy, subject.isolate, subject.instance_key);
        Ok(VerifiedStatement {
            policy,
            program,
            program_digest,
            isolate,
            instance,
            platform,
            measurement,
            data,
        })
    }

    /// The label keeps what a guest chose from passing for a receipt or for compiled code.
    fn signed_form(&self) -> Digest {
        let speaker =
            Hasher::labelled("cloister statement v1").field(self.attestation.subject.policy);
        speaker.field(self.program.as_str()).field(self.program_digest).field(&*self.data).finish()
    }
}

impl InstanceSigner {
    /// Signs that `program`, whose module has `program_digest`, gave `data`.
    pub fn statement(
        &self,
        program: Name,
        program_digest: Digest,
        data: Vec<u8>,
        attestation: Attestation,
    ) -> GuestStatement {
        let unsigned = GuestStatement {
            version: GuestStatement::VERSION,
            program,
            program_digest,
            data: Hex(data),
            signature: Hex::default(),
            attestation,
        };
        GuestStatement { signature: Hex(self.sign(unsigned.signed_form())), ..unsigned }
    }
}

//! A signed record of one run, which can be checked offline.

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use cloister_attest::{Attestation, Expected, InstanceKey, Purpose, Timestamp, Verified};
use cloister_policy::{Digest, GuestPath, Hasher, Name, Policy, Program, canonical_json};
use serde::{Deserialize, Serialize};

/// A receipt as it is stored. Nothing in it is known to be true until [`Receipt::verify`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    /// What the isolate says happened.
    pub statement: Statement,
    /// The instance key's signature over the statement.
    #[serde(with = "hex")]
    pub signature: Vec<u8>,
    /// The evidence for the instance key.
    pub attestation: Attestation,
}

/// One run. It holds nothing that the policy keeps from any principal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Statement {
    /// The version of the receipt format.
    pub version: u32,
    /// The digest of the policy.
    pub policy: Digest,
    /// The program's name.
    pub program: Name,
    /// The digest of its module.
    pub program_digest: Digest,
    /// The round, from 1.
    pub round: u32,
    /// Which of the program's runs in that round it was, from 1.
    pub run: u64,
    /// The isolate's time when the run started.
    pub time: Timestamp,
    /// What it could read.
    pub inputs: Vec<Commitment>,
    /// What it left for others.
    pub outputs: Vec<Commitment>,
    /// The commitment to how it ended.
    pub outcome: Digest,
}

/// Pins down an input or an output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Commitment {
    /// Its path in the policy.
    pub path: GuestPath,
    /// The principal that put it, or the program that wrote it.
    pub from: Name,
    /// The salted hash of its content.
    pub commitment: Digest,
}

/// A receipt that has passed every check.
#[derive(Debug)]
pub struct VerifiedReceipt<'a> {
    statement: &'a Statement,
    program: &'a Program,
    signer: Verified,
}

/// Why a receipt is refused.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ReceiptError {
    #[error("the receipt has version {0}, which this release cannot read")]
    Version(u32),

    #[error("the receipt is for a different policy\n  yours   {expected}\n  theirs  {actual}")]
    WrongPolicy { expected: Digest, actual: Digest },

    #[error(transparent)]
    Evidence(#[from] cloister_attest::Error),

    #[error("the receipt's signature is wrong, so it was altered")]
    Signature,

    #[error("the receipt names a program that the policy does not pin")]
    WrongProgram,

    #[error("the receipt is dated {dated}, which is after {at}")]
    FromTheFuture { dated: Timestamp, at: Timestamp },
}

/// The private half of an instance key. It never leaves the isolate.
pub struct InstanceSigner(Ed25519KeyPair);

impl Statement {
    /// The version that this release writes.
    pub const VERSION: u32 = 1;

    /// The label keeps a receipt from passing for anything else that the instance key signs.
    fn signed_form(&self) -> Digest {
        Hasher::labelled("cloister receipt v1").field(canonical_json(self)).finish()
    }
}

impl Receipt {
    /// Checks the receipt against `policy`, judging its evidence as of `at`.
    pub fn verify<'a>(
        &'a self,
        policy: &'a Policy,
        at: Timestamp,
    ) -> Result<VerifiedReceipt<'a>, ReceiptError> {
        let statement = &self.statement;
        if statement.version != Statement::VERSION {
            return Err(ReceiptError::Version(statement.version));
        }
        if statement.policy != policy.digest() {
            return Err(ReceiptError::WrongPolicy {
                expected: policy.digest(),
                actual: statement.policy,
            });
        }
        let signer = self.attestation.verify(&Expected::of(policy, at), &Purpose::Receipt)?;
        if !is_signed_by(&signer, statement.signed_form(), &self.signature) {
            return Err(ReceiptError::Signature);
        }
        let program = policy
            .programs
            .get(&statement.program)
            .filter(|it| it.digest == statement.program_digest);
        let program = program.ok_or(ReceiptError::WrongProgram)?;
        if statement.time > at {
            return Err(ReceiptError::FromTheFuture { dated: statement.time, at });
        }
        Ok(VerifiedReceipt { statement, program, signer })
    }
}

impl<'a> VerifiedReceipt<'a> {
    /// What happened.
    pub fn statement(&self) -> &'a Statement {
        self.statement
    }

    /// The policy's entry for the program.
    pub fn program(&self) -> &'a Program {
        self.program
    }

    /// The isolate that it happened in.
    pub fn signer(&self) -> &Verified {
        &self.signer
    }
}

impl InstanceSigner {
    /// Makes the key of a new instance.
    pub fn generate() -> Self {
        Self(Ed25519KeyPair::generate().expect("the generator aborts rather than fail"))
    }

    /// The half that evidence binds.
    pub fn public_key(&self) -> InstanceKey {
        InstanceKey(self.0.public_key().as_ref().try_into().expect("Ed25519 keys have 32 bytes"))
    }

    /// Signs `statement`, and adds the evidence for this key.
    pub fn receipt(&self, statement: Statement, attestation: Attestation) -> Receipt {
        Receipt { signature: self.sign(statement.signed_form()), statement, attestation }
    }

    /// `form` must be a labelled hash.
    pub(crate) fn sign(&self, form: Digest) -> Vec<u8> {
        self.0.sign(form.as_ref()).as_ref().to_vec()
    }
}

pub(crate) fn is_signed_by(signer: &Verified, form: Digest, signature: &[u8]) -> bool {
    UnparsedPublicKey::new(&ED25519, signer.subject().instance_key.0)
        .verify(form.as_ref(), signature)
        .is_ok()
}

//! An isolate's word that it compiled some machine code itself.

use cloister_attest::{Attestation, Expected, Purpose, Timestamp};
use cloister_policy::{Digest, Hasher, Hex, Policy};
use serde::{Deserialize, Serialize};

use crate::{InstanceSigner, receipt::is_signed_by};

/// Machine code, and what it was made from.
#[derive(Clone, Copy, Debug)]
pub struct Code<'a> {
    /// The digest of the module.
    pub module: Digest,
    /// Tells the compiler and its settings from others.
    pub compiler: u64,
    /// What the compiler gave.
    pub bytes: &'a [u8],
}

/// A signature over [`Code`], with the evidence for the key that made it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CodeSeal {
    signature: Hex,
    attestation: Attestation,
}

/// Code that an isolate of the policy compiled. Only [`CodeSeal::verify`] makes one.
#[derive(Debug)]
pub struct SealedCode<'a>(&'a [u8]);

impl Code<'_> {
    fn signed_form(&self) -> Digest {
        let origin = Hasher::labelled("cloister compiled code v1").field(self.module);
        origin.field(self.compiler.to_be_bytes()).field(self.bytes).finish()
    }
}

impl CodeSeal {
    /// Checks that an isolate which `policy` would trust at `at` signed `code`.
    pub fn verify<'a>(
        &self,
        code: Code<'a>,
        policy: &Policy,
        at: Timestamp,
    ) -> Option<SealedCode<'a>> {
        let signer = self.attestation.verify(&Expected::of(policy, at), &Purpose::Receipt).ok()?;
        is_signed_by(&signer, code.signed_form(), &self.signature).then_some(SealedCode(code.bytes))
    }
}

impl SealedCode<'_> {
    /// What the compiler gave.
    pub fn bytes(&self) -> &[u8] {
        self.0
    }
}

impl InstanceSigner {
    /// Signs `code`, which this isolate must have compiled.
    pub fn seal(&self, code: &Code<'_>, attestation: Attestation) -> CodeSeal {
        CodeSeal { signature: Hex(self.sign(code.signed_form())), attestation }
    }
}

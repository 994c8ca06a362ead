//! Ed25519, and ECDSA on P-256 with SHA-256. Private keys are in PKCS#8.

use aws_lc_rs::{
    error::{KeyRejected, Unspecified},
    rand::SystemRandom,
    signature::{
        ECDSA_P256_SHA256_FIXED, ECDSA_P256_SHA256_FIXED_SIGNING, ED25519, EcdsaKeyPair,
        Ed25519KeyPair, KeyPair, UnparsedPublicKey, VerificationAlgorithm,
    },
};

use crate::{Failure, Function, Result, arguments, invalid, stateless};

pub(crate) const FUNCTIONS: &[Function] = &[
    ("ed25519-generate", || {
        stateless(|_, _| Ok(Ed25519KeyPair::generate()?.to_pkcs8v1()?.as_ref().into()))
    }),
    ("ed25519-public", || stateless(|key, _| Ok(ed25519(&key)?.public_key().as_ref().into()))),
    ("ed25519-sign", || {
        stateless(|request, _| {
            arguments(&request)
                .and_then(|([key], message)| Ok(ed25519(key)?.sign(message).as_ref().into()))
        })
    }),
    ("ed25519-verify", || stateless(|request, _| verify(&ED25519, &request))),
    ("p256-generate", || {
        stateless(|_, _| {
            Ok(EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)?
                .to_pkcs8v1()?
                .as_ref()
                .into())
        })
    }),
    ("p256-public", || stateless(|key, _| Ok(p256(&key)?.public_key().as_ref().into()))),
    ("p256-sign", || {
        stateless(|request, _| {
            arguments(&request).and_then(|([key], message)| {
                Ok(p256(key)?.sign(&SystemRandom::new(), message)?.as_ref().into())
            })
        })
    }),
    ("p256-verify", || stateless(|request, _| verify(&ECDSA_P256_SHA256_FIXED, &request))),
];

fn ed25519(key: &[u8]) -> Result<Ed25519KeyPair> {
    Ok(Ed25519KeyPair::from_pkcs8(key)?)
}

fn p256(key: &[u8]) -> Result<EcdsaKeyPair> {
    Ok(EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, key)?)
}

/// Success is not the empty result, which a guest that ignores errors would also see on failure.
fn verify(algorithm: &'static dyn VerificationAlgorithm, request: &[u8]) -> Result<Vec<u8>> {
    let ([key, signature], message) = arguments(request)?;
    let verified = UnparsedPublicKey::new(algorithm, key).verify(message, signature);
    verified.map(|()| b"ok".into()).map_err(|_| Failure::Forged("the signature is wrong".into()))
}

impl From<KeyRejected> for Failure {
    fn from(_: KeyRejected) -> Self {
        invalid("the private key is not of this kind, in PKCS#8 and DER")
    }
}

impl From<Unspecified> for Failure {
    fn from(_: Unspecified) -> Self {
        invalid("the key cannot be used")
    }
}

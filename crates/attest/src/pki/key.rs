//! Public keys, and the signatures that platforms make with them.

use std::{collections::BTreeSet, sync::LazyLock};

use aws_lc_rs::signature::{self as alg, UnparsedPublicKey, VerificationAlgorithm};
use cloister_policy::{Anchor, Digest, Hasher};
use parking_lot::Mutex;
use x509_parser::{
    oid_registry as oid,
    prelude::{FromDer, SubjectPublicKeyInfo, X509Certificate},
};

use crate::{Malformed, read_anchors};

const MAX_REMEMBERED: usize = 1 << 16;

/// Signatures on certificates and collateral that were found valid. That cannot change, so keeping
/// them changes no verdict: expiry and revocation are checked afresh every time.
static REMEMBERED: Mutex<BTreeSet<Digest>> = Mutex::new(BTreeSet::new());

pub(crate) static INTEL: LazyLock<Vec<Anchor>> =
    LazyLock::new(|| built_in(include_str!("../../roots/intel.pem")));
pub(crate) static AMD: LazyLock<Vec<Anchor>> =
    LazyLock::new(|| built_in(include_str!("../../roots/amd.pem")));
pub(crate) static AWS: LazyLock<Vec<Anchor>> =
    LazyLock::new(|| built_in(include_str!("../../roots/aws.pem")));

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Key {
    /// An uncompressed point.
    P256(Vec<u8>),
    P384(Vec<u8>),
    P521(Vec<u8>),
    /// An `RSAPublicKey`.
    Rsa(Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hash {
    /// Only so that a refusal can say that nothing else was wrong.
    Sha1,
    Sha256,
    Sha384,
    Sha512,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scheme {
    /// `r` and `s`, each at its full width.
    Ecdsa(Hash),
    EcdsaDer(Hash),
    Pkcs1(Hash),
    Pss(Hash),
}

/// Empties the memory of verified signatures, so that a first verification can be timed.
pub fn forget_signatures() {
    REMEMBERED.lock().clear();
}

impl Key {
    pub(crate) fn of(info: &SubjectPublicKeyInfo<'_>) -> Result<Self, Malformed> {
        let bytes = info.subject_public_key.data.to_vec();
        let curve = info.algorithm.parameters().and_then(|parameters| parameters.as_oid().ok());
        match (&info.algorithm.algorithm, curve) {
            (algorithm, _) if *algorithm == oid::OID_PKCS1_RSAENCRYPTION => Ok(Self::Rsa(bytes)),
            (_, Some(curve)) if curve == oid::OID_EC_P256 => Ok(Self::P256(bytes)),
            (_, Some(curve)) if curve == oid::OID_NIST_EC_P384 => Ok(Self::P384(bytes)),
            (_, Some(curve)) if curve == oid::OID_NIST_EC_P521 => Ok(Self::P521(bytes)),
            _ => Err(Malformed("a key is not RSA, P-256, P-384 or P-521")),
        }
    }

    pub(crate) fn from_der(der: &[u8]) -> Result<Self, Malformed> {
        Self::of(
            &SubjectPublicKeyInfo::from_der(der)
                .map_err(|_| Malformed("a public key is damaged"))?
                .1,
        )
    }

    pub(crate) fn of_anchor(anchor: &Anchor) -> Result<Self, Malformed> {
        match anchor {
            Anchor::PublicKey(der) => Self::from_der(der),
            Anchor::Certificate(der) => Self::of(
                X509Certificate::from_der(&der.0)
                    .map_err(|_| Malformed("a root is damaged"))?
                    .1
                    .public_key(),
            ),
        }
    }

    /// The curve follows from the length of the point.
    pub(crate) fn from_point(point: Vec<u8>) -> Result<Self, Malformed> {
        match point.len() {
            65 => Ok(Self::P256(point)),
            97 => Ok(Self::P384(point)),
            133 => Ok(Self::P521(point)),
            _ => Err(Malformed("a key is not a point on P-256, P-384 or P-521")),
        }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        let (Self::P256(bytes) | Self::P384(bytes) | Self::P521(bytes) | Self::Rsa(bytes)) = self;
        bytes
    }

    pub(crate) fn verifies(&self, scheme: Scheme, message: &[u8], signature: &[u8]) -> bool {
        let algorithm: &dyn VerificationAlgorithm = match (self, scheme) {
            (Self::P256(_), Scheme::Ecdsa(Hash::Sha256)) => &alg::ECDSA_P256_SHA256_FIXED,
            (Self::P384(_), Scheme::Ecdsa(Hash::Sha384)) => &alg::ECDSA_P384_SHA384_FIXED,
            (Self::P521(_), Scheme::Ecdsa(Hash::Sha512)) => &alg::ECDSA_P521_SHA512_FIXED,
            (Self::P256(_), Scheme::EcdsaDer(Hash::Sha256)) => &alg::ECDSA_P256_SHA256_ASN1,
            (Self::P256(_), Scheme::EcdsaDer(Hash::Sha384)) => &alg::ECDSA_P256_SHA384_ASN1,
            (Self::P384(_), Scheme::EcdsaDer(Hash::Sha256)) => &alg::ECDSA_P384_SHA256_ASN1,
            (Self::P384(_), Scheme::EcdsaDer(Hash::Sha384)) => &alg::ECDSA_P384_SHA384_ASN1,
            (Self::P256(_), Scheme::EcdsaDer(Hash::Sha512)) => &alg::ECDSA_P256_SHA512_ASN1,
            (Self::P384(_), Scheme::EcdsaDer(Hash::Sha512)) => &alg::ECDSA_P384_SHA512_ASN1,
            (Self::P521(_), Scheme::EcdsaDer(Hash::Sha256)) => &alg::ECDSA_P521_SHA256_ASN1,
            (Self::P521(_), Scheme::EcdsaDer(Hash::Sha384)) => &alg::ECDSA_P521_SHA384_ASN1,
            (Self::P521(_), Scheme::EcdsaDer(Hash::Sha512)) => &alg::ECDSA_P521_SHA512_ASN1,
            (Self::Rsa(_), Scheme::Pkcs1(Hash::Sha1)) => {
                &alg::RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY
            }
            (Self::Rsa(_), Scheme::Pkcs1(Hash::Sha256)) => &alg::RSA_PKCS1_2048_8192_SHA256,
            (Self::Rsa(_), Scheme::Pkcs1(Hash::Sha384)) => &alg::RSA_PKCS1_2048_8192_SHA384,
            (Self::Rsa(_), Scheme::Pkcs1(Hash::Sha512)) => &alg::RSA_PKCS1_2048_8192_SHA512,
            (Self::Rsa(_), Scheme::Pss(Hash::Sha256)) => &alg::RSA_PSS_2048_8192_SHA256,
            (Self::Rsa(_), Scheme::Pss(Hash::Sha384)) => &alg::RSA_PSS_2048_8192_SHA384,
            (Self::Rsa(_), Scheme::Pss(Hash::Sha512)) => &alg::RSA_PSS_2048_8192_SHA512,
            _ => return false,
        };
        UnparsedPublicKey::new(algorithm, self.bytes()).verify(message, signature).is_ok()
    }

    /// For what stays the same from one piece of a machine's evidence to the next.
    pub(crate) fn endorses(&self, scheme: Scheme, message: &[u8], signature: &[u8]) -> bool {
        let fact = self.fact(scheme, message, signature);
        if REMEMBERED.lock().contains(&fact) {
            return true;
        }
        let valid = self.verifies(scheme, message, signature);
        if valid {
            let mut remembered = REMEMBERED.lock();
            if remembered.len() >= MAX_REMEMBERED {
                remembered.pop_first();
            }
            remembered.insert(fact);
        }
        valid
    }

    pub(crate) fn is_known_to_endorse(
        &self,
        scheme: Scheme,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        REMEMBERED.lock().contains(&self.fact(scheme, message, signature))
    }

    fn fact(&self, scheme: Scheme, message: &[u8], signature: &[u8]) -> Digest {
        let algorithm = format!("{:?} {scheme:?}", std::mem::discriminant(self));
        Hasher::labelled(&algorithm).field(self.bytes()).field(message).field(signature).finish()
    }
}

impl Hash {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Sha1 => "sha1",
            Self::Sha256 => "sha256",
            Self::Sha384 => "sha384",
            Self::Sha512 => "sha512",
        }
    }

    pub(crate) fn len(self) -> usize {
        self.algorithm().output_len
    }

    pub(crate) fn of(self, message: &[u8]) -> Vec<u8> {
        aws_lc_rs::digest::digest(self.algorithm(), message).as_ref().into()
    }

    fn algorithm(self) -> &'static aws_lc_rs::digest::Algorithm {
        match self {
            Self::Sha1 => &aws_lc_rs::digest::SHA1_FOR_LEGACY_USE_ONLY,
            Self::Sha256 => &aws_lc_rs::digest::SHA256,
            Self::Sha384 => &aws_lc_rs::digest::SHA384,
            Self::Sha512 => &aws_lc_rs::digest::SHA512,
        }
    }
}

fn built_in(pem: &str) -> Vec<Anchor> {
    read_anchors(pem.as_bytes()).expect("the tests read every built-in root")
}

//! Keys, and the certificates that carry them through TLS.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use cloister_attest::Timestamp;
use cloister_policy::Digest;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use rustls::{
    crypto::aws_lc_rs::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, TrustAnchor, UnixTime, pem::PemObject},
    sign::{CertifiedKey, SigningKey},
};

use webpki::{EndEntityCert, KeyUsage};

use crate::tls::PROVIDER;

/// A private key and a certificate for it.
#[derive(Clone, Debug)]
pub struct Identity {
    pub(crate) certified: Arc<CertifiedKey>,
    id: Digest,
}

/// A key that has just been made, in PEM.
pub struct NewKey {
    /// The private key, in PKCS#8.
    pub key: String,
    /// A self-signed certificate, for clients that need one.
    pub certificate: String,
    /// What a policy calls the key.
    pub id: Digest,
}

/// The key that a peer has proved it holds, and the certificates that it came with.
#[derive(Clone, Debug)]
pub struct PeerKey {
    chain: Vec<CertificateDer<'static>>,
    id: Digest,
}

/// Why a key or certificate cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum KeyError {
    #[error("it holds no unencrypted private key in PEM")]
    NoKey,
    #[error("it holds no valid certificate in PEM")]
    NoCertificate,
    #[error("the key is not P-256, P-384, P-521, Ed25519 or RSA")]
    Unsupported,
    #[error("the certificate is for another key")]
    Mismatch,
}

impl NewKey {
    /// Makes a P-256 key, the one kind that every TLS client can use.
    pub fn generate(name: &str) -> Self {
        let key = KeyPair::generate().expect("the generator aborts rather than fail");
        let certificate = self_signed(&key, name).expect("a fresh key can sign");
        let id = Digest::of(rcgen::PublicKeyData::subject_public_key_info(&key));
        Self { key: key.serialize_pem(), certificate: certificate.pem(), id }
    }

    /// A request to a CA, in PEM, for a certificate with these DNS names.
    pub fn request(&self, names: &BTreeSet<String>) -> Result<String, rcgen::Error> {
        let mut params = CertificateParams::new(Vec::from_iter(names.iter().cloned()))?;
        params.distinguished_name = DistinguishedName::new();
        params.serialize_request(&KeyPair::from_pem(&self.key)?)?.pem()
    }

    /// The key with its self-signed certificate.
    pub fn identity(&self) -> Identity {
        Identity::from_pem(&self.key, Some(&self.certificate)).expect("the key was just made")
    }
}

impl Identity {
    /// An identity that lives as long as the process. Nothing in its certificate names Cloister.
    pub fn ephemeral() -> Self {
        NewKey::generate("localhost").identity()
    }

    /// Reads a private key. Without `certificates` it signs one for itself.
    pub fn from_pem(key: &str, certificates: Option<&str>) -> Result<Self, KeyError> {
        let key = PrivateKeyDer::from_pem_slice(pem(key)).map_err(|_| KeyError::NoKey)?;
        let chain = match certificates {
            Some(text) => read_certificates(text)?,
            None => {
                let certificate =
                    KeyPair::try_from(&key).and_then(|key| self_signed(&key, "principal"));
                vec![certificate.map_err(|_| KeyError::Unsupported)?.into()]
            }
        };
        Self::new(any_supported_type(&key).map_err(|_| KeyError::Unsupported)?, chain)
    }

    /// The same key, with other certificates, in DER.
    pub fn with_chain(&self, chain: impl IntoIterator<Item = Vec<u8>>) -> Result<Self, KeyError> {
        Self::new(self.certified.key.clone(), chain.into_iter().map(Into::into).collect())
    }

    /// The same key, with other certificates, in PEM.
    pub fn with_pem_chain(&self, chain: &str) -> Result<Self, KeyError> {
        Self::new(self.certified.key.clone(), read_certificates(chain)?)
    }

    fn new(
        key: Arc<dyn SigningKey>,
        chain: Vec<CertificateDer<'static>>,
    ) -> Result<Self, KeyError> {
        let id = PeerKey::new(chain.clone())?.id;
        let certified = CertifiedKey::new(chain, key);
        certified.keys_match().map_err(|_| KeyError::Mismatch)?;
        Ok(Self { certified: Arc::new(certified), id })
    }

    /// What a policy calls the key: the SHA-256 of its SubjectPublicKeyInfo.
    pub fn id(&self) -> Digest {
        self.id
    }

    /// Signs outside TLS, as TLS 1.3 would.
    pub(crate) fn sign(&self, message: &[u8]) -> Result<Vec<u8>, KeyError> {
        let schemes = PROVIDER.signature_verification_algorithms.supported_schemes();
        let signer = self.certified.key.choose_scheme(&schemes).ok_or(KeyError::Unsupported)?;
        signer.sign(message).map_err(|_| KeyError::Unsupported)
    }

    /// What a peer sees of this identity.
    pub fn public(&self) -> PeerKey {
        PeerKey { chain: self.certified.cert.clone(), id: self.id }
    }
}

impl PeerKey {
    /// The key in the first certificate of `text`.
    pub fn from_pem(text: &str) -> Result<Self, KeyError> {
        Self::new(read_certificates(text)?)
    }

    /// What a policy calls the key.
    pub fn id(&self) -> Digest {
        self.id
    }

    /// Its SubjectPublicKeyInfo, in DER.
    pub fn public_key(&self) -> Option<Vec<u8>> {
        Some(EndEntityCert::try_from(self.chain.first()?).ok()?.subject_public_key_info().to_vec())
    }

    /// Whether it is a server's key for `name`, under a root that ends its chain and has the id `root`.
    pub fn is_certified(&self, root: Digest, name: &str, at: Timestamp) -> bool {
        let last = self
            .chain
            .last()
            .filter(|last| Self::new(vec![(*last).clone()]).is_ok_and(|key| key.id == root));
        let anchor = last.and_then(|last| webpki::anchor_from_trusted_cert(last).ok());
        let leaf = anchor.and_then(|anchor| self.under(&anchor, KeyUsage::server_auth(), at));
        leaf.zip(ServerName::try_from(name).ok())
            .is_some_and(|(leaf, name)| leaf.verify_is_valid_for_subject_name(&name).is_ok())
    }

    /// Its certificate, if the chain leads to `anchor` and allows `usage`.
    pub(crate) fn under(
        &self,
        anchor: &TrustAnchor<'_>,
        usage: KeyUsage,
        at: Timestamp,
    ) -> Option<EndEntityCert<'_>> {
        let (leaf, intermediates) = self.chain.split_first()?;
        let leaf = EndEntityCert::try_from(leaf).ok()?;
        let (algorithms, at) = (
            PROVIDER.signature_verification_algorithms.all,
            UnixTime::since_unix_epoch(Duration::from_secs(at.unix())),
        );
        let valid = leaf
            .verify_for_usage(
                algorithms,
                std::slice::from_ref(anchor),
                intermediates,
                at,
                usage,
                None,
                None,
            )
            .is_ok();
        valid.then_some(leaf)
    }

    pub(crate) fn new(chain: Vec<CertificateDer<'static>>) -> Result<Self, KeyError> {
        let leaf = chain.first().and_then(|der| EndEntityCert::try_from(der).ok());
        let id = Digest::of(leaf.ok_or(KeyError::NoCertificate)?.subject_public_key_info());
        Ok(Self { chain, id })
    }
}

/// Whether the SubjectPublicKeyInfo `key` made `signature`, by any scheme that fits it.
pub(crate) fn verify(key: &[u8], message: &[u8], signature: &[u8]) -> bool {
    let mut algorithms = PROVIDER.signature_verification_algorithms.all.iter();
    webpki::RawPublicKeyEntity::try_from(&key.into()).is_ok_and(|key| {
        algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
    })
}

fn read_certificates(text: &str) -> Result<Vec<CertificateDer<'static>>, KeyError> {
    let certificates: Result<_, _> = CertificateDer::pem_slice_iter(pem(text)).collect();
    certificates.map_err(|_| KeyError::NoCertificate)
}

fn pem(text: &str) -> &[u8] {
    text.trim_start_matches('\u{feff}').as_bytes()
}

fn self_signed(key: &KeyPair, name: &str) -> Result<rcgen::Certificate, rcgen::Error> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.self_signed(key)
}

//! Keys, and the certificates that carry them through TLS.

use std::sync::Arc;

use cloister_policy::Digest;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use rustls::{
    crypto::aws_lc_rs::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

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
    pub(crate) chain: Vec<CertificateDer<'static>>,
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
}

impl Identity {
    /// An identity that lives as long as the process. Nothing in its certificate names Cloister.
    pub fn ephemeral() -> Self {
        let new = NewKey::generate("localhost");
        Self::from_pem(&new.key, Some(&new.certificate)).expect("the key was just made")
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
        let id = PeerKey::new(chain.clone())?.id;
        let key = any_supported_type(&key).map_err(|_| KeyError::Unsupported)?;
        let certified = CertifiedKey::new(chain, key);
        certified.keys_match().map_err(|_| KeyError::Mismatch)?;
        Ok(Self { certified: Arc::new(certified), id })
    }

    /// What a policy calls the key: the SHA-256 of its SubjectPublicKeyInfo.
    pub fn id(&self) -> Digest {
        self.id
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

    pub(crate) fn new(chain: Vec<CertificateDer<'static>>) -> Result<Self, KeyError> {
        let leaf = chain.first().and_then(|der| webpki::EndEntityCert::try_from(der).ok());
        let id = Digest::of(leaf.ok_or(KeyError::NoCertificate)?.subject_public_key_info());
        Ok(Self { chain, id })
    }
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

//! Certificates and public keys, which a policy holds in PEM.

use std::{fmt, str::FromStr};

use rustls_pki_types::CertificateDer;

use crate::text::{ValueError, string_value};

/// The certificate of a CA.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Certificate(pub Vec<u8>);

/// A key that is trusted because the policy says so, in DER.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Anchor {
    /// The key in this certificate.
    Certificate(Certificate),
    /// This SubjectPublicKeyInfo.
    PublicKey(Vec<u8>),
}

const CERTIFICATE: &str = "CERTIFICATE";
const PUBLIC_KEY: &str = "PUBLIC KEY";

impl FromStr for Certificate {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        read(text, CERTIFICATE)
            .filter(|der| webpki::anchor_from_trusted_cert(&CertificateDer::from(&der[..])).is_ok())
            .map(Self)
            .ok_or_else(|| invalid(text, "the start of exactly one valid certificate in PEM"))
    }
}

impl FromStr for Anchor {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        (read(text, PUBLIC_KEY).map(Self::PublicKey))
            .or_else(|| read(text, CERTIFICATE).map(|der| Self::Certificate(Certificate(der))))
            .ok_or_else(|| {
                invalid(text, "the start of exactly one certificate or public key in PEM")
            })
    }
}

impl fmt::Display for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write(f, CERTIFICATE, &self.0)
    }
}

impl fmt::Display for Anchor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Certificate(certificate) => certificate.fmt(f),
            Self::PublicKey(der) => write(f, PUBLIC_KEY, der),
        }
    }
}

string_value!(Certificate, Certificate::to_string, "BEGIN CERTIFICATE");
string_value!(Anchor, Anchor::to_string, "BEGIN (CERTIFICATE|PUBLIC KEY)");

fn read(text: &str, label: &str) -> Option<Vec<u8>> {
    let unindented: Vec<_> = text.lines().map(str::trim).collect();
    let [block] = <[_; 1]>::try_from(pem::parse_many(unindented.join("\n")).ok()?).ok()?;
    (block.tag() == label).then(|| block.into_contents())
}

fn write(f: &mut fmt::Formatter<'_>, label: &str, der: &[u8]) -> fmt::Result {
    let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    f.write_str(&pem::encode_config(&pem::Pem::new(label, der), unix))
}

/// Quotes the first line alone: the rest could be a private key, pasted by mistake.
fn invalid(text: &str, expected: &'static str) -> ValueError {
    ValueError::new(text.trim().lines().next().unwrap_or_default(), expected)
}

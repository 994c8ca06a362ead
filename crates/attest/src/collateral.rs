//! What travels with evidence so that it can be checked offline. Each piece is signed by its maker,
//! so it does not matter who passes it on.

use cloister_policy::{Anchor, Certificate, Hex};
use serde::{Deserialize, Serialize};
use x509_parser::prelude::{
    CertificateRevocationList, FromDer, SubjectPublicKeyInfo, X509Certificate,
};

use crate::{Malformed, tpm};

/// Certificates, revocation lists and the like, none of them yet checked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Collateral {
    /// In DER, and in any order.
    pub certificates: Vec<Hex>,
    /// In DER.
    pub crls: Vec<Hex>,
    /// Intel's verdicts on the security versions of one kind of platform.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tcb_info: Option<Signed>,
    /// Intel's description of its quoting enclave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qe_identity: Option<Signed>,
    /// The report in which a paravisor vouches for its virtual TPM's key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vtpm_report: Option<Hex>,
}

/// JSON that Intel has signed, byte for byte.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signed {
    /// The text.
    pub json: String,
    /// ECDSA on P-256, as `r` and `s`.
    pub signature: Hex,
}

/// What to ask a vendor's service for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are the services' own parameters")]
pub enum Wanted {
    Intel {
        tee: &'static str,
        fmspc: Hex,
        ca: &'static str,
    },
    /// An older report does not name its product, so there can be several to try. `vcek` is the
    /// chip id and the query, unless the evidence came with its key's certificate.
    Amd {
        products: Vec<&'static str>,
        key: &'static str,
        vcek: Option<String>,
    },
}

/// The layout that DCAP libraries keep Intel's collateral in.
#[derive(Deserialize)]
struct DcapCollateral {
    pck_crl_issuer_chain: String,
    root_ca_crl: Hex,
    pck_crl: Hex,
    tcb_info_issuer_chain: String,
    tcb_info: String,
    tcb_info_signature: Hex,
    qe_identity_issuer_chain: String,
    qe_identity: String,
    qe_identity_signature: Hex,
}

impl Collateral {
    /// Whether it holds nothing.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Adds a file: certificates or CRLs in PEM or DER, Intel's collateral as JSON, or an HCL report.
    /// A bare public key proves nothing, and is passed over.
    pub fn add_file(&mut self, file: &[u8]) -> Result<(), Malformed> {
        let text = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).trim_ascii_start();
        if file.starts_with(tpm::HCL_MAGIC) {
            self.vtpm_report = Some(file.into());
        } else if text.starts_with(b"{") {
            let dcap: DcapCollateral = serde_json::from_slice(text).map_err(|_| {
                Malformed("it is not Intel's collateral, as DCAP libraries save it")
            })?;
            for chain in [
                dcap.pck_crl_issuer_chain,
                dcap.tcb_info_issuer_chain,
                dcap.qe_identity_issuer_chain,
            ] {
                self.add_der(chain.as_bytes())?;
            }
            self.crls.extend([dcap.root_ca_crl, dcap.pck_crl]);
            self.tcb_info =
                Some(Signed { json: dcap.tcb_info, signature: dcap.tcb_info_signature });
            self.qe_identity =
                Some(Signed { json: dcap.qe_identity, signature: dcap.qe_identity_signature });
        } else {
            self.add_der(file)?;
        }
        Ok(())
    }

    /// Adds all of `other`.
    pub fn merge(&mut self, other: &Self) {
        other.certificates.iter().for_each(|der| add_once(&mut self.certificates, der));
        other.crls.iter().for_each(|der| add_once(&mut self.crls, der));
        self.tcb_info = other.tcb_info.clone().or(self.tcb_info.take());
        self.qe_identity = other.qe_identity.clone().or(self.qe_identity.take());
        self.vtpm_report = other.vtpm_report.clone().or(self.vtpm_report.take());
    }

    fn add_der(&mut self, file: &[u8]) -> Result<(), Malformed> {
        for der in blocks(file)? {
            if X509Certificate::from_der(&der).is_ok() {
                add_once(&mut self.certificates, &der);
            } else if CertificateRevocationList::from_der(&der).is_ok() {
                add_once(&mut self.crls, &der);
            } else if SubjectPublicKeyInfo::from_der(&der).is_err() {
                return Err(Malformed("it is not a certificate or a CRL, in PEM or DER"));
            }
        }
        Ok(())
    }
}

/// Reads certificates and public keys, in PEM or DER.
pub fn read_anchors(file: &[u8]) -> Result<Vec<Anchor>, Malformed> {
    let anchor = |Hex(der)| match X509Certificate::from_der(&der) {
        Ok(_) => Ok(Anchor::Certificate(Certificate(der))),
        Err(_) if SubjectPublicKeyInfo::from_der(&der).is_ok() => Ok(Anchor::PublicKey(der)),
        Err(_) => Err(Malformed("it is not a certificate or a public key, in PEM or DER")),
    };
    blocks(file)?.into_iter().map(anchor).collect()
}

/// The blocks of a PEM file, or else the file itself.
pub(crate) fn blocks(file: &[u8]) -> Result<Vec<Hex>, Malformed> {
    let blocks = pem::parse_many(file).map_err(|_| Malformed("its PEM is damaged"))?;
    match blocks.is_empty() {
        true => Ok(vec![file.into()]),
        false => Ok(blocks.into_iter().map(|block| Hex(block.into_contents())).collect()),
    }
}

fn add_once(list: &mut Vec<Hex>, der: &Hex) {
    if !list.contains(der) {
        list.push(der.clone());
    }
}

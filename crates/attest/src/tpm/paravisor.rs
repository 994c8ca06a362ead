//! The HCL report, in which the paravisor of an Azure confidential VM vouches for its virtual TPM.
//!
//! It is an SNP report whose report data is the hash of some JSON, and the JSON holds the key.

use aws_lc_rs::{encoding::AsDer, rsa::PublicKeyComponents};
use cloister_policy::{Hex, Platform, SnpTrust};
use serde::Deserialize;

use crate::{
    Collateral, Malformed, Reader,
    appraisal::Verifier,
    pki::{Hash, Key},
    snp,
};

pub(crate) const HCL_MAGIC: &[u8] = b"HCLA";
const REPORT_TYPE_SNP: u32 = 2;

#[derive(Deserialize)]
struct RuntimeData {
    keys: Vec<Jwk>,
}

#[derive(Deserialize)]
struct Jwk {
    kid: String,
    n: String,
    e: String,
}

pub(crate) fn snp_report_in(hcl: &[u8]) -> Result<&[u8], Malformed> {
    hcl.get(32..32 + snp::REPORT_LEN).ok_or(Malformed("its HCL report is cut short"))
}

/// Checks the SNP report, and returns the key that it vouches for.
pub(super) fn attestation_key(
    v: &mut Verifier<'_>,
    hcl: &[u8],
    collateral: &Collateral,
    trust: Option<&SnpTrust>,
) -> Result<Key, Malformed> {
    let report = snp_report_in(hcl)?;
    let mut input = Reader(&hcl[32 + snp::REPORT_LEN..]);
    let (_size_and_version, kind, hash, json) =
        (input.bytes(8)?, input.u32_le()?, input.u32_le()?, input.sized_le()?);
    let hash = match (kind, hash) {
        (REPORT_TYPE_SNP, 1) => Hash::Sha256,
        (REPORT_TYPE_SNP, 2) => Hash::Sha384,
        (REPORT_TYPE_SNP, 3) => Hash::Sha512,
        _ => return Err(Malformed("its HCL report is not from SEV-SNP")),
    };

    let mut inner = Verifier::new(Platform::Snp, v.anchors, v.live, v.claims.at);
    let result = snp::verify(&mut inner, report, collateral, trust);
    let paravisor = v.include(inner.finish(result));
    let mut expected = hash.of(json);
    expected.resize(64, 0);
    v.equal("paravisor's claims", Hex(expected), paravisor.report_data.clone());
    v.detail("snp_measurement", paravisor.measurement);
    v.detail("snp_report_data", paravisor.report_data);
    v.detail("snp", paravisor.details);

    rsa_key(json)
        .ok_or(Malformed("its HCL report holds no attestation key"))
        .and_then(|der| Key::from_der(&der))
}

fn rsa_key(json: &[u8]) -> Option<Vec<u8>> {
    let keys = serde_json::from_slice::<RuntimeData>(json).ok()?.keys;
    let Jwk { n, e, .. } = keys.into_iter().find(|key| key.kid == "HCLAkPub")?;
    let decode = |text: String| {
        data_encoding::BASE64URL_NOPAD.decode(text.trim_end_matches('=').as_bytes()).ok()
    };
    Some(PublicKeyComponents { n: decode(n)?, e: decode(e)? }.as_der().ok()?.as_ref().to_vec())
}

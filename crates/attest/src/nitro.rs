//! AWS Nitro Enclaves, from the attestation process that AWS documents with its NSM API.

use cloister_policy::{Hex, NitroTrust};

use crate::{
    Malformed,
    appraisal::Verifier,
    cose::{self, Map, Token},
    pki::{self, Crls, Key, Pool},
};

pub(crate) fn verify(
    v: &mut Verifier<'_>,
    document: &[u8],
    trust: Option<&NitroTrust>,
) -> Result<(), Malformed> {
    let token = Token::parse(document)?;
    let claims = &token.claims;
    for (index, value) in &Map::new(claims.get("pcrs")?.clone())?.0 {
        v.claims
            .registers
            .insert(format!("pcr{}", cose::number(index)?), cose::bytes(value)?.into());
    }
    v.claims.measurement =
        v.claims.registers.get("pcr0").cloned().ok_or(Malformed("it has no PCR 0"))?;
    v.claims.hardware_id = v.claims.registers.get("pcr4").cloned().unwrap_or_default();
    v.claims.report_data = claims.bytes("user_data").unwrap_or_default().into();
    v.detail("module_id", claims.text("module_id")?);
    v.detail("timestamp_ms", claims.number("timestamp")?);
    for name in ["public_key", "nonce"] {
        claims.bytes(name).into_iter().for_each(|value| v.detail(name, Hex::from(value)));
    }
    v.equal("hash", "SHA384", claims.text("digest")?);
    // An enclave in debug mode reports zeros in place of its image.
    v.debug(v.claims.measurement.iter().all(|byte| *byte == 0));

    let chain = [claims.get("certificate")?].into_iter().chain(claims.array("cabundle")?);
    let chain = chain.map(|der| cose::bytes(der).map(Hex::from)).collect::<Result<Vec<_>, _>>()?;
    let pool = Pool::new(
        &chain,
        &[],
        &pki::anchors(v, trust.map(|trust| &trust.insecure_roots), &pki::AWS),
    )?;
    let leaf = &pool.certificates[0];
    v.signature(
        "signature",
        token.is_signed_by(&Key::of(leaf.public_key())?),
        "the enclave's certified key",
    );
    pool.check_chain(v, leaf, Crls::NotIssued);
    v.pins(trust.map(|trust| (&trust.measurements, &trust.hardware_ids)));
    Ok(())
}

//! TPM 2.0: a quote over PCRs, by a key that is pinned, certified by a CA or vouched for by a paravisor.

mod event_log;
mod paravisor;
mod quote;

use std::collections::{BTreeMap, BTreeSet};

use cloister_policy::{Anchor, Digest, Hex, TpmTrust};
pub(crate) use paravisor::{HCL_MAGIC, snp_report_in};
use x509_parser::prelude::{FromDer, X509Certificate};

use self::quote::{Quote, Signature};
use crate::{
    Evidence, Malformed,
    appraisal::Verifier,
    pki::{self, Crls, Hash, Key, Pool},
};

/// The values of PCRs, by bank and then by index: `{"sha256": {"0": "…"}}`.
pub type Pcrs = BTreeMap<String, BTreeMap<u32, Hex>>;

pub(crate) fn verify(
    v: &mut Verifier<'_>,
    evidence: &Evidence,
    trust: Option<&TpmTrust>,
) -> Result<(), Malformed> {
    let quote = Quote::parse(&evidence.report)?;
    v.claims.measurement = quote.digest.into();
    v.claims.report_data = quote.nonce.into();
    let signature = Signature::parse(
        evidence.signature.as_ref().ok_or(Malformed("its signature is missing"))?,
    )?;

    let hashes: BTreeSet<_> = quote
        .selection
        .iter()
        .map(|(bank, _)| bank.name())
        .chain([signature.hash.name()])
        .collect();
    v.check(
        "hash",
        !hashes.contains("sha1"),
        "SHA-2, and no SHA-1",
        Vec::from_iter(hashes).join(" and "),
    );
    check_key(v, evidence, &signature, trust)?;
    check_pcrs(v, evidence, &quote, signature.hash)?;
    v.pins(trust.map(|trust| (&trust.measurements, &trust.hardware_ids)));
    Ok(())
}

fn check_key(
    v: &mut Verifier<'_>,
    evidence: &Evidence,
    signature: &Signature<'_>,
    trust: Option<&TpmTrust>,
) -> Result<(), Malformed> {
    let (collateral, signed) =
        (&evidence.collateral, |key: &Key| signature.is_by(key, &evidence.report));
    // Under a policy, only a paravisor that it pins may vouch: any SNP guest can write such a report.
    let paravisor =
        collateral.vtpm_report.as_ref().filter(|_| trust.is_none_or(|trust| trust.snp.is_some()));
    let anchors = pki::anchors(v, trust.map(|trust| &trust.roots), &[]);
    let is_ca = |anchor: &&Anchor| matches!(anchor, Anchor::Certificate(der) if X509Certificate::from_der(&der.0).is_ok_and(|(_, it)| it.is_ca()));
    let pinned = pki::find_pinned(v, anchors.iter().filter(|anchor| !is_ca(anchor)), signed)?;

    let (key, signer) = if let Some(key) = pinned {
        if collateral.vtpm_report.is_some() {
            v.skip("paravisor's claims", "a key that needs vouching for", "the key is pinned");
        }
        (Some(key), "a pinned attestation key")
    } else if let Some(report) = paravisor {
        let key = paravisor::attestation_key(
            v,
            report,
            collateral,
            trust.and_then(|trust| trust.snp.as_ref()),
        )?;
        (Some(key).filter(signed), "the key that the paravisor vouches for")
    } else {
        // A pinned attestation key signs whatever does not look like a quote, certificates included,
        // so only a CA's own certificate makes an issuer.
        let issuers: Vec<_> = anchors.iter().filter(is_ca).cloned().collect();
        let pool = Pool::new(&collateral.certificates, &collateral.crls, &issuers)?;
        let found = pool
            .leaves()
            .find_map(|leaf| Some((leaf, Key::of(leaf.public_key()).ok().filter(signed)?)));
        let key = found.map(|(leaf, key)| {
            pool.check_chain(v, leaf, Crls::Optional);
            key
        });
        (key, "an attestation key that is pinned, or that a trusted CA certifies")
    };
    v.signature("signature", key.is_some(), signer);
    v.claims.hardware_id =
        key.map(|key| Digest::of(key.bytes()).as_ref().into()).unwrap_or_default();
    Ok(())
}

fn check_pcrs(
    v: &mut Verifier<'_>,
    evidence: &Evidence,
    quote: &Quote<'_>,
    hash: Hash,
) -> Result<(), Malformed> {
    let banks = || quote.selection.iter().map(|(bank, _)| *bank);
    let shown = banks()
        .find(|bank| *bank == Hash::Sha256)
        .or(banks().next())
        .ok_or(Malformed("it quotes no PCR"))?;
    let replayed =
        evidence.event_log.as_ref().map(|log| event_log::replay(log, shown)).transpose()?;

    let (mut all, mut differing) = (Vec::new(), Vec::new());
    for &(bank, index) in &quote.selection {
        let given = evidence
            .pcrs
            .get(bank.name())
            .and_then(|values| values.get(&index))
            .map(|value| value.to_vec());
        let log = replayed.as_ref().map(|(values, _)| values).filter(|_| bank == shown);
        let logged = log.and_then(|values| values.get(&index));
        // The PCRs for a dynamic launch start as all ones, and the others as zeros.
        let untouched =
            || log.map(|_| vec![if (17..=22).contains(&index) { 0xff } else { 0 }; bank.len()]);
        let value = given
            .or_else(|| logged.cloned())
            .or_else(untouched)
            .filter(|value| value.len() == bank.len());
        let value = value
            .ok_or(Malformed("the value of a quoted PCR is missing, or of the wrong length"))?;
        // Firmware and boot loaders log all that they put in PCRs 0 to 9. Later software may not.
        let omitted =
            log.is_some() && logged.is_none() && index <= 9 && Some(&value) != untouched().as_ref();
        if omitted || logged.is_some_and(|logged| *logged != value) {
            differing.push(index);
        }
        all.extend(&value);
        if bank == shown {
            v.claims.registers.insert(format!("pcr{index}"), Hex(value));
        }
    }
    v.detail("bank", shown.name());
    v.equal("PCR digest", quote.digest.into(), Hex(hash.of(&all)));
    if let Some((values, count)) = replayed {
        v.detail("event_count", count);
        v.detail("replayed_pcrs", values.keys().collect::<Vec<_>>());
        let actual = if differing.is_empty() {
            format!("its {count} events do, for PCRs {:?}", values.keys())
        } else {
            format!("PCRs {differing:?} differ")
        };
        v.check("event log", differing.is_empty(), "leads to the quoted values", actual);
    }
    Ok(())
}

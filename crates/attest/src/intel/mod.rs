//! Intel SGX and TDX, with DCAP.
//!
//! Intel's root certifies the platform's PCK, which signs the quoting enclave's report, which names
//! the attestation key, which signs the quote. Intel's collateral says whether all that is current.

mod pck;
mod quote;
mod tcb;

use cloister_policy::{Digest, Hex, IntelTrust};
use serde::de::DeserializeOwned;

use self::{
    pck::Pck,
    quote::{Body, Domain, Enclave, Quote},
};
use crate::{
    Collateral, Malformed, Signed, Wanted,
    appraisal::Verifier,
    pki::{self, Crls, Hash, Key, Pool, Scheme},
};

const P256: Scheme = Scheme::Ecdsa(Hash::Sha256);

/// The attributes that put a TD under debug, or let the host profile it.
const TD_UNDER_DEBUG: u64 = 0xff;
const TD_SEPT_VE_DISABLE: u64 = 1 << 28;
/// ICSSD, LASS, SEPT_VE_DISABLE, PKS, KL, TPA and PERFMON. Not migration, nor any bit that is new.
const TD_HARMLESS: u64 =
    1 << 16 | 1 << 27 | TD_SEPT_VE_DISABLE | 1 << 30 | 1 << 31 | 1 << 62 | 1 << 63;

pub(crate) fn verify(
    v: &mut Verifier<'_>,
    quote: &[u8],
    collateral: &Collateral,
    trust: Option<&IntelTrust>,
) -> Result<(), Malformed> {
    let quote = Quote::parse(quote)?;
    v.equal("quote type", v.claims.platform, quote.platform());
    v.detail("quote_version", quote.version);
    match &quote.body {
        Body::Sgx(enclave) => read_enclave(v, enclave),
        Body::Tdx(domain) => read_domain(v, domain),
    }

    let anchors = pki::anchors(v, trust.map(|trust| &trust.insecure_roots), &pki::INTEL);
    let more = collateral.certificates.iter().filter(|der| !quote.chain.contains(der));
    let pool = Pool::new(quote.chain.iter().chain(more), &collateral.crls, &anchors)?;
    let leaf = &pool.certificates[0];
    let pck = Pck::of(leaf)?;
    v.claims.hardware_id = pck.ppid.clone();
    v.detail("fmspc", &pck.fmspc);
    v.detail("pck_cpusvn", pck.cpu_svn);
    v.detail("pck_pcesvn", pck.pce_svn);

    let attestation_key = Key::P256([&[4], &quote.attestation_key[..]].concat());
    v.signature(
        "signature",
        attestation_key.verifies(P256, quote.signed, quote.signature),
        "the attestation key",
    );
    let named = Digest::of([quote.attestation_key, quote.qe_authentication].concat());
    v.equal(
        "attestation key",
        Hex([named.0, [0; 32]].concat()),
        quote.qe_report.report_data().into(),
    );
    v.signature(
        "QE report signature",
        Key::of(leaf.public_key())?.endorses(P256, quote.qe_report.0, quote.qe_signature),
        "the PCK",
    );
    if pool.check_chain(v, leaf, Crls::OfEveryIssuer) > 0 {
        pool.strays().into_iter().for_each(|stray| {
            v.check("certificate chain", false, "only Intel's certificates", stray)
        });
    }

    let (Some(info), Some(identity)) = (&collateral.tcb_info, &collateral.qe_identity) else {
        return Err(Malformed("Intel's TCB info and QE identity are missing"));
    };
    let [info_signer, identity_signer] = [info, identity].map(|signed| {
        pool.leaves().find(|leaf| {
            pki::common_name(leaf.subject()).ends_with("TCB Signing")
                && Key::of(leaf.public_key())
                    .is_ok_and(|key| key.endorses(P256, signed.json.as_bytes(), &signed.signature))
        })
    });
    v.signature("TCB info signature", info_signer.is_some(), "Intel's TCB signing key");
    v.signature("QE identity signature", identity_signer.is_some(), "Intel's TCB signing key");
    for signer in
        info_signer.into_iter().chain(identity_signer.filter(|signer| Some(*signer) != info_signer))
    {
        // Straight under the root, where no platform's own key can be.
        if pool.check_chain(v, signer, Crls::OfEveryIssuer) > 1 {
            v.check(
                "certificate chain",
                false,
                "a TCB signing key that the root itself certifies",
                signer.issuer(),
            );
        }
    }
    tcb::check(v, &quote, &pck, &parse(info)?, &parse(identity)?, trust)?;
    v.pins(trust.map(|trust| (&trust.measurements, &trust.hardware_ids)));
    Ok(())
}

pub(crate) fn wanted(quote: &[u8]) -> Result<Wanted, Malformed> {
    let quote = Quote::parse(quote)?;
    let pool = Pool::new(&quote.chain, &[], &[])?;
    let leaf = &pool.certificates[0];
    let ca =
        if pki::common_name(leaf.issuer()).contains("Platform") { "platform" } else { "processor" };
    Ok(Wanted::Intel { tee: quote.platform().name(), fmspc: Pck::of(leaf)?.fmspc, ca })
}

fn read_enclave(v: &mut Verifier<'_>, enclave: &Enclave<'_>) {
    v.claims.measurement = enclave.mrenclave().into();
    v.claims.report_data = enclave.report_data().into();
    v.detail("mrsigner", Hex::from(enclave.mrsigner()));
    v.detail("isv_prod_id", enclave.product());
    v.detail("isv_svn", enclave.svn());
    v.debug(enclave.is_debug());
}

fn read_domain(v: &mut Verifier<'_>, domain: &Domain<'_>) {
    v.claims.measurement = domain.mrtd[..].into();
    v.claims.report_data = domain.report_data[..].into();
    v.claims.registers.insert("mrtd".into(), domain.mrtd[..].into());
    v.claims.registers.extend(
        domain
            .rtmrs
            .iter()
            .enumerate()
            .map(|(index, rtmr)| (format!("rtmr{index}"), rtmr[..].into())),
    );
    v.detail("tee_tcb_svn", Hex::from(&domain.tee_tcb_svn[..]));
    v.detail("tee_tcb_svn2", domain.tee_tcb_svn_2.map(|svn| Hex::from(&svn[..])));
    v.detail("td_attributes", Hex(domain.attributes.to_le_bytes().into()));

    v.debug(domain.attributes & TD_UNDER_DEBUG != 0);
    let safe = domain.attributes & !(TD_HARMLESS | TD_UNDER_DEBUG) == 0
        && domain.attributes & TD_SEPT_VE_DISABLE != 0;
    v.check(
        "TD attributes",
        safe,
        "SEPT_VE_DISABLE, and not migratable",
        format_args!("{:#x}", domain.attributes),
    );
    // The host picks a service TD, which can then export this one.
    if let Some(service_td) = domain.service_td {
        v.equal("service TD", Hex(vec![0; 48]), service_td[..].into());
    }
}

fn parse<T: DeserializeOwned>(signed: &Signed) -> Result<T, Malformed> {
    serde_json::from_str(&signed.json).map_err(|_| Malformed("Intel's TCB info or QE identity cannot be read; it must be from version 4 of the service"))
}

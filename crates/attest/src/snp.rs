//! AMD SEV-SNP. The report is `ATTESTATION_REPORT` of the firmware ABI (AMD publication 56860), and
//! the certificates are those of the key distribution service (57230).

use std::ops::Range;

use cloister_policy::{Hex, SnpTcb, SnpTrust};
use x509_parser::{asn1_rs::FromDer, prelude::X509Certificate};

use crate::{
    Collateral, Malformed, Wanted,
    appraisal::Verifier,
    pki::{self, Crls, Hash, Key, Pool, Scheme},
};

pub(crate) const REPORT_LEN: usize = 0x4a0;

const VERSION: Range<usize> = 0x00..0x04;
const POLICY: Range<usize> = 0x08..0x10;
const VMPL: Range<usize> = 0x30..0x34;
const SIGNATURE_ALGORITHM: Range<usize> = 0x34..0x38;
const KEY_INFO: Range<usize> = 0x48..0x4c;
const REPORT_DATA: Range<usize> = 0x50..0x90;
const MEASUREMENT: Range<usize> = 0x90..0xc0;
const HOST_DATA: Range<usize> = 0xc0..0xe0;
const REPORTED_TCB: Range<usize> = 0x180..0x188;
const CPU_FAMILY: usize = 0x188;
const CPU_MODEL: usize = 0x189;
const CHIP_ID: Range<usize> = 0x1a0..0x1e0;
const LAUNCH_TCB: Range<usize> = 0x1f0..0x1f8;
const SIGNED: Range<usize> = 0..0x2a0;
const SIGNATURE_R: Range<usize> = 0x2a0..0x2d0;
const SIGNATURE_S: Range<usize> = 0x2e8..0x318;

const POLICY_MIGRATION_AGENT: u64 = 1 << 18;
const POLICY_DEBUG: u64 = 1 << 19;

struct Report<'a>(&'a [u8; REPORT_LEN]);

pub(crate) fn verify(
    v: &mut Verifier<'_>,
    report: &[u8],
    collateral: &Collateral,
    trust: Option<&SnpTrust>,
) -> Result<(), Malformed> {
    let report = Report::new(report)?;
    let (policy, key) = (report.number(POLICY), report.signing_key()?);
    v.claims.measurement = report.0[MEASUREMENT].into();
    v.claims.report_data = report.0[REPORT_DATA].into();
    v.claims.hardware_id = report.0[CHIP_ID].into();
    v.detail("report_version", report.number(VERSION));
    v.detail("signing_key", key);
    v.detail("policy", format!("{policy:#x}"));
    v.detail("vmpl", report.number(VMPL));
    v.detail("host_data", Hex::from(&report.0[HOST_DATA]));
    v.debug(policy & POLICY_DEBUG != 0);
    // The host picks the agent, and the agent can export the guest's memory.
    v.equal("migration agent", false, policy & POLICY_MIGRATION_AGENT != 0);
    v.equal("VMPL", trust.map_or(0, |trust| trust.vmpl.into()), report.number(VMPL));

    let anchors = pki::anchors(v, trust.map(|trust| &trust.insecure_roots), &pki::AMD);
    let pool = Pool::new(&collateral.certificates, &collateral.crls, &anchors)?;
    let signer = report.signer(&pool)?;
    let leaf = signer
        .or_else(|| candidates(&pool, key).next())
        .ok_or(Malformed("the certificate of its VCEK or VLEK is missing"))?;
    v.signature("signature", signer.is_some(), &key.to_uppercase());
    let needs_crl = v.live && !trust.is_some_and(|trust| trust.insecure_skip_revocation);
    pool.check_chain(v, leaf, if needs_crl { Crls::OfTheRoot } else { Crls::Optional });

    let product = product(leaf).ok_or(Malformed("its certificate names no product"))?;
    let has_fmc =
        !["Milan", "Genoa", "Siena", "Bergamo"].iter().any(|older| product.starts_with(older));
    let (reported, launched) = (report.tcb(REPORTED_TCB, has_fmc), report.tcb(LAUNCH_TCB, has_fmc));
    v.detail("product", product);
    v.detail(
        "reported_tcb",
        versions(&reported)
            .into_iter()
            .skip(usize::from(!has_fmc))
            .collect::<std::collections::BTreeMap<_, _>>(),
    );
    v.equal("reported TCB", describe(&certified_tcb(leaf, has_fmc)?), describe(&reported));
    if key == "vcek" {
        let certified = extension(leaf, "4")
            .map(certified_chip_id)
            .ok_or(Malformed("its VCEK has no chip id"))?;
        // The host may have the firmware mask the id. The certificate still says which chip signed.
        match report.0[CHIP_ID] == [0; 64] {
            true => v.skip("chip id", &certified, "masked"),
            false => v.equal("chip id", certified.clone(), report.0[CHIP_ID].into()),
        }
        v.claims.hardware_id = certified;
    }
    if let Some(least) =
        trust.map(|trust| &trust.min_tcb).filter(|least| **least != SnpTcb::default())
    {
        for (name, tcb) in [("minimum TCB", &reported), ("minimum TCB at launch", &launched)] {
            let enough = versions(tcb)
                .iter()
                .zip(versions(least))
                .all(|((_, actual), (_, least))| *actual >= least);
            v.check(name, enough, format_args!("at least {}", describe(least)), describe(tcb));
        }
    }
    v.pins(trust.map(|trust| (&trust.measurements, &trust.hardware_ids)));
    Ok(())
}

pub(crate) fn wanted(report: &[u8], collateral: &Collateral) -> Result<Wanted, Malformed> {
    let report = Report::new(report)?;
    let pool = Pool::new(&collateral.certificates, &[], &[])?;
    let (key, given) = (report.signing_key()?, report.signer(&pool)?);
    let products = match (report.0[CPU_FAMILY], report.0[CPU_MODEL]) {
        (0x19, 0x00..=0x0f) => vec!["Milan"],
        (0x19, _) => vec!["Genoa"],
        (0x1a, _) => vec!["Turin"],
        _ if report.number(VERSION) == 2 => vec!["Milan", "Genoa"],
        _ => return Err(Malformed("its processor is not Milan, Genoa or Turin")),
    };
    if given.is_none() && (key == "vlek" || report.0[CHIP_ID] == [0; 64]) {
        return Err(Malformed(
            "its key's certificate cannot be fetched by chip id, and the hypervisor did not pass it on",
        ));
    }
    let is_turin = products == ["Turin"];
    let SnpTcb { fmc, bootloader, tee, snp, microcode } = report.tcb(REPORTED_TCB, is_turin);
    let (id, fmc) = if is_turin {
        (&report.0[CHIP_ID][..8], format!("fmcSPL={fmc}&"))
    } else {
        (&report.0[CHIP_ID], String::new())
    };
    let vcek = format!(
        "{}?{fmc}blSPL={bootloader}&teeSPL={tee}&snpSPL={snp}&ucodeSPL={microcode}",
        Hex::from(id)
    );
    Ok(Wanted::Amd { products, key, vcek: given.is_none().then_some(vcek) })
}

/// What the guest behind `report` asks for a derived key with: its privilege level, and `least` as
/// its processor lays out a TCB version.
pub fn key_request(report: &[u8], least: &SnpTcb) -> Result<(u32, u64), Malformed> {
    let (report, SnpTcb { fmc, bootloader, tee, snp, microcode }) =
        (Report::new(report)?, least.clone());
    let version = match report.0[CPU_FAMILY] {
        0x1a => [fmc, bootloader, tee, snp, 0, 0, 0, microcode],
        _ => [bootloader, tee, 0, 0, 0, 0, snp, microcode],
    };
    Ok((report.number(VMPL) as u32, u64::from_le_bytes(version)))
}

impl<'a> Report<'a> {
    fn new(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let report = Self(bytes.try_into().map_err(|_| Malformed("an SNP report has 1184 bytes"))?);
        let reserved =
            report.0[SIGNATURE_R.end..SIGNATURE_S.start].iter().chain(&report.0[SIGNATURE_S.end..]);
        match report.number(VERSION) {
            2..=5
                if report.number(SIGNATURE_ALGORITHM) == 1
                    && reserved.copied().all(|byte| byte == 0) =>
            {
                Ok(report)
            }
            2..=5 => Err(Malformed("its signature is not ECDSA on P-384")),
            _ => Err(Malformed("it is not an SNP report of version 2 to 5")),
        }
    }

    fn number(&self, field: Range<usize>) -> u64 {
        self.0[field].iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
    }

    fn signing_key(&self) -> Result<&'static str, Malformed> {
        match self.number(KEY_INFO) >> 2 & 0b111 {
            0 => Ok("vcek"),
            1 => Ok("vlek"),
            _ => Err(Malformed("it is signed by neither a VCEK nor a VLEK")),
        }
    }

    fn signer<'p, 'c>(
        &self,
        pool: &'p Pool<'c>,
    ) -> Result<Option<&'p X509Certificate<'c>>, Malformed> {
        let signature: Vec<_> = [SIGNATURE_R, SIGNATURE_S]
            .into_iter()
            .flat_map(|half| self.0[half].iter().rev())
            .copied()
            .collect();
        Ok(candidates(pool, self.signing_key()?).find(|leaf| {
            Key::of(leaf.public_key()).is_ok_and(|key| {
                key.verifies(Scheme::Ecdsa(Hash::Sha384), &self.0[SIGNED], &signature)
            })
        }))
    }

    fn tcb(&self, field: Range<usize>, has_fmc: bool) -> SnpTcb {
        match self.number(field).to_le_bytes() {
            [fmc, bootloader, tee, snp, .., microcode] if has_fmc => {
                SnpTcb { fmc, bootloader, tee, snp, microcode }
            }
            [bootloader, tee, .., snp, microcode] => {
                SnpTcb { fmc: 0, bootloader, tee, snp, microcode }
            }
        }
    }
}

fn candidates<'p, 'c>(
    pool: &'p Pool<'c>,
    key: &str,
) -> impl Iterator<Item = &'p X509Certificate<'c>> + use<'p, 'c> {
    let name = format!("SEV-{}", key.to_uppercase());
    pool.leaves().filter(move |leaf| pki::common_name(leaf.subject()) == name)
}

fn extension<'c>(certificate: &X509Certificate<'c>, number: &str) -> Option<&'c [u8]> {
    let oid: x509_parser::asn1_rs::Oid<'_> = format!("1.3.6.1.4.1.3704.1.{number}").parse().ok()?;
    Some(certificate.get_extension_unique(&oid).ok()??.value)
}

fn product<'c>(certificate: &X509Certificate<'c>) -> Option<&'c str> {
    str::from_utf8(x509_parser::asn1_rs::Any::from_der(extension(certificate, "2")?).ok()?.1.data)
        .ok()
}

fn certified_tcb(certificate: &X509Certificate<'_>, has_fmc: bool) -> Result<SnpTcb, Malformed> {
    let version = |number| {
        let value = extension(certificate, number).and_then(|der| u8::from_der(der).ok());
        value
            .map(|(_, version)| version)
            .ok_or(Malformed("its certificate lacks a security version"))
    };
    Ok(SnpTcb {
        fmc: if has_fmc { version("3.9")? } else { 0 },
        bootloader: version("3.1")?,
        tee: version("3.2")?,
        snp: version("3.3")?,
        microcode: version("3.8")?,
    })
}

/// AMD writes the id bare, and some caches wrap it as an octet string. Turin's is short.
fn certified_chip_id(value: &[u8]) -> Hex {
    let mut id = if matches!(value.len(), 10 | 66) { &value[2..] } else { value }.to_vec();
    id.resize(id.len().max(CHIP_ID.len()), 0);
    Hex(id)
}

fn versions(tcb: &SnpTcb) -> [(&'static str, u8); 5] {
    [
        ("fmc", tcb.fmc),
        ("bootloader", tcb.bootloader),
        ("tee", tcb.tee),
        ("snp", tcb.snp),
        ("microcode", tcb.microcode),
    ]
}

fn describe(tcb: &SnpTcb) -> String {
    versions(tcb).map(|(name, version)| format!("{name} {version}")).join(", ")
}

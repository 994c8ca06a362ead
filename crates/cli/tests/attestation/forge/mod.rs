//! Evidence in each platform's format under test roots, sound or with one named fault.

#![allow(dead_code, reason = "the tests and the benchmarks each use a part")]

mod cose;
mod intel;
mod snp;
mod tpm;

use std::time::{Duration, SystemTime};

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair},
};
use cloister_attest::{Collateral, Evidence, ReportData, Timestamp};
use cloister_policy::{Hex, Platform, Policy, Trust};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DistinguishedName,
    DnType, IsCa, Issuer, KeyIdMethod, KeyPair, PKCS_ECDSA_P256_SHA256 as P256,
    PKCS_ECDSA_P384_SHA384 as P384, RevokedCertParams, SignatureAlgorithm,
};

/// One machine of some platform.
pub(crate) struct Machine {
    /// The table under `[trust]` that accepts it when it is sound. More keys can be appended.
    pub(crate) table: String,
    pub(crate) collateral: Collateral,
    quote: Box<dyn Fn(&ReportData) -> Evidence + Send + Sync>,
}

/// What is wrong with a machine, or the empty string.
#[derive(Clone, Copy)]
struct Fault(&'static str);

/// A key and its certificate.
struct Party {
    key: KeyPair,
    params: CertificateParams,
    der: Vec<u8>,
}

impl Machine {
    pub(crate) fn new(platform: Platform, fault: &'static str) -> Self {
        match platform {
            Platform::Sgx | Platform::Tdx => intel::machine(platform, Fault(fault)),
            Platform::Snp => snp::machine(Fault(fault)),
            Platform::Nitro => cose::nitro(Fault(fault)),
            Platform::Cca => cose::cca(Fault(fault)),
            Platform::Tpm => tpm::machine(Fault(fault)),
            Platform::InsecureDev => unreachable!(),
        }
    }

    /// What its device gives.
    pub(crate) fn quote(&self, data: &ReportData) -> Evidence {
        (self.quote)(data)
    }

    /// That, with the collateral.
    pub(crate) fn evidence(&self, data: &ReportData) -> Evidence {
        let mut evidence = self.quote(data);
        evidence.collateral.merge(&self.collateral);
        evidence
    }

    pub(crate) fn trust(&self, more: &str) -> Trust {
        Policy::parse(&format!("version = 1\nname = 't'\n{}{more}", self.table))
            .unwrap()
            .trust
            .clone()
    }
}

impl Fault {
    fn is(self, name: &str) -> bool {
        self.0 == name
    }

    /// `bad` if this is the fault called `name`, and otherwise `good`.
    fn pick<T>(self, name: &str, bad: T, good: T) -> T {
        if self.is(name) { bad } else { good }
    }

    /// Gives a certificate the faults that any can have.
    fn age(self, params: &mut CertificateParams) {
        params.not_after = in_days(self.pick("expired", -1, 365));
        params.not_before = in_days(self.pick("not yet valid", 1, -2));
        if self.is("critical extension") {
            let mut extension = rcgen::CustomExtension::from_oid_content(&[1, 2, 3, 4], vec![5, 0]);
            extension.set_criticality(true);
            params.custom_extensions.push(extension);
        }
    }
}

impl Party {
    fn root(name: &str, algorithm: &'static SignatureAlgorithm) -> Self {
        let (key, params) = (KeyPair::generate_for(algorithm).unwrap(), params(name, true));
        Self { der: params.self_signed(&key).unwrap().der().to_vec(), key, params }
    }

    fn issue(&self, name: &str, is_ca: bool, adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        let (key, mut params) =
            (KeyPair::generate_for(self.key.algorithm()).unwrap(), params(name, is_ca));
        adjust(&mut params);
        Self {
            der: params
                .signed_by(&key, &Issuer::from_params(&self.params, &self.key))
                .unwrap()
                .der()
                .to_vec(),
            key,
            params,
        }
    }

    fn crl(&self, revoked: Option<&Party>, days: i64) -> Hex {
        let entry = |party: &Party| RevokedCertParams {
            serial_number: party.params.serial_number.clone().unwrap(),
            revocation_time: in_days(-2),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: in_days(-2),
            next_update: in_days(days),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: revoked.map(entry).into_iter().collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        list.signed_by(&Issuer::from_params(&self.params, &self.key)).unwrap().der().as_ref().into()
    }

    /// `r` and `s`.
    fn sign(&self, message: &[u8]) -> Vec<u8> {
        let algorithm = if self.key.algorithm() == &P256 {
            &ECDSA_P256_SHA256_FIXED_SIGNING
        } else {
            &ECDSA_P384_SHA384_FIXED_SIGNING
        };
        let key = EcdsaKeyPair::from_pkcs8(algorithm, self.key.serialized_der()).unwrap();
        key.sign(&SystemRandom::new(), message).unwrap().as_ref().into()
    }

    fn hex(&self) -> Hex {
        Hex(self.der.clone())
    }

    /// As a policy lists it, with any fault that a root can have.
    fn as_roots(&self, fault: Fault) -> String {
        let (mut params, impostor) =
            (self.params.clone(), KeyPair::generate_for(self.key.algorithm()).unwrap());
        params.not_after = in_days(fault.pick("root expired", -1, 3650));
        let root = params.self_signed(fault.pick("other root", &impostor, &self.key)).unwrap();
        format!("['''{}''']", root.pem())
    }
}

pub(crate) fn pem(certificate: &[u8]) -> String {
    pem::encode(&pem::Pem::new("CERTIFICATE", certificate))
}

pub(crate) fn days_from_now(days: i64) -> Timestamp {
    Timestamp::from_unix(
        Timestamp::from(SystemTime::now()).unix().saturating_add_signed(days * 86_400),
    )
}

fn in_days(days: i64) -> time::OffsetDateTime {
    rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(days_from_now(days).unix())
}

fn params(name: &str, is_ca: bool) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some([&[1], &cloister_attest::Salt::random().0[..8]].concat().into());
    params.is_ca =
        if is_ca { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::ExplicitNoCa };
    params
}

fn der(tag: u8, content: &[u8]) -> Vec<u8> {
    match u8::try_from(content.len()) {
        Ok(len @ ..128) => [&[tag, len], content].concat(),
        Ok(len) => [&[tag, 0x81, len], content].concat(),
        Err(_) => [&[tag, 0x82], &(content.len() as u16).to_be_bytes()[..], content].concat(),
    }
}

fn hex(byte: u8, len: usize) -> Hex {
    Hex(vec![byte; len])
}

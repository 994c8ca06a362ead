//! Each fault is refused, by the check that is meant to catch it.

use cloister_attest::{Error, Evidence, ReportData};
use cloister_policy::{
    Platform::{self, Cca, Nitro, Sgx, Snp, Tdx, Tpm},
    Policy, Trust,
};

use crate::forge::{Machine, days_from_now};

const DATA: ReportData = ReportData([7; 64]);
const ALL: &[Platform] = &[Sgx, Tdx, Snp, Nitro, Cca, Tpm];
const CERTIFIED: &[Platform] = &[Sgx, Tdx, Snp, Nitro, Tpm];
const INTEL: &[Platform] = &[Sgx, Tdx];

/// The names of the checks that fail.
fn failures(evidence: &Evidence, trust: &Trust) -> Vec<&'static str> {
    match evidence.appraise(trust, days_from_now(0)) {
        Ok(claims) => {
            (assert_eq!(*claims.report_data, *DATA.for_platform(evidence.platform)), Vec::new()).1
        }
        Err(Error::Refused { failed, .. }) => failed.iter().map(|check| check.name).collect(),
        Err(other) => panic!("{other}"),
    }
}

fn failures_under(platform: Platform, fault: &'static str, more: &str) -> Vec<&'static str> {
    let machine = Machine::new(platform, fault);
    failures(&machine.evidence(&DATA), &machine.trust(more))
}

#[test]
fn each_fault_fails_its_own_check() {
    let cases: &[(&[Platform], &str, &str)] = &[
        (ALL, "", ""),
        (ALL, "other code", "measurement"),
        (&[Sgx, Tdx, Snp, Nitro, Cca], "debug", "debug"),
        (&[Snp, Nitro, Cca, Tpm], "other signer", "signature"),
        (CERTIFIED, "other root", "certificate chain"),
        (CERTIFIED, "expired", "certificate validity"),
        (CERTIFIED, "not yet valid", "certificate validity"),
        (CERTIFIED, "critical extension", "certificate chain"),
        (&[Sgx, Tdx, Snp, Nitro], "issuer is no CA", "certificate chain"),
        (&[Sgx, Tdx, Snp, Tpm], "revoked", "revocation"),
        (&[Sgx, Tdx, Snp], "no CRL", "revocation"),
        (&[Sgx, Tdx, Snp], "stale CRL", "CRL validity"),
        (INTEL, "CA revoked", "revocation"),
        (INTEL, "TCB signer revoked", "revocation"),
        (INTEL, "TCB signer under a platform CA", "certificate chain"),
        (INTEL, "TCB info signed by the PCK", "TCB info signature"),
        (INTEL, "TCB info of another platform", "TCB info subject"),
        (INTEL, "stale TCB info", "TCB info validity"),
        (INTEL, "stale QE identity", "QE identity validity"),
        (INTEL, "no QE identity", "format"),
        (INTEL, "out of date", "TCB status"),
        (INTEL, "TCB revoked", "TCB status"),
        (INTEL, "below every level", "TCB status"),
        (INTEL, "other signer", "QE report signature"),
        (INTEL, "other attestation key", "attestation key"),
        (INTEL, "other quoting enclave", "quoting enclave"),
        (INTEL, "debug quoting enclave", "quoting enclave"),
        (INTEL, "old quoting enclave", "QE status"),
        (&[Tdx], "other kernel", "measurement"),
        (&[Tdx], "migratable", "TD attributes"),
        (&[Tdx], "#VE on private pages", "TD attributes"),
        (&[Tdx], "service TD", "service TD"),
        (&[Tdx], "old module", "TDX module status"),
        (&[Tdx], "old module now", "TDX module status"),
        (ALL, "root expired", "certificate validity"),
        (&[Snp], "old CRL too", ""),
        (&[Tpm], "log with a gap", "event log"),
        (&[Tdx], "old TDX component", "TCB status"),
        (&[Tdx], "unlisted module", "TDX module"),
        (&[Tdx], "other module signer", "TDX module"),
        (&[Snp], "forged CRL", "revocation"),
        (&[Snp], "migration agent", "migration agent"),
        (&[Snp], "VMPL 1", "VMPL"),
        (&[Snp], "uncertified TCB", "reported TCB"),
        (&[Snp], "other chip", "chip id"),
        (&[Snp], "masked chip", ""),
        (&[Snp], "VLEK for a VCEK", "format"),
        (&[Cca], "other root", "platform signature"),
        (&[Cca], "other realm key", "realm key"),
        (&[Cca], "other monitor", "measurement"),
        (&[Cca], "not provisioned", "lifecycle"),
        (&[Cca], "unknown profile", "profile"),
        (&[Tpm], "SHA-1", "hash"),
        (&[Tpm], "false PCR", "PCR digest"),
        (&[Tpm], "false log", "event log"),
        (&[Tpm], "PCRs left out", "measurement"),
        (&[Tpm], "not a quote", "format"),
        (&[Tpm], "endorsement key", "certificate chain"),
        (&[Tpm], "certified by a pinned attestation key", "certificate chain"),
    ];
    for (platforms, fault, check) in cases {
        for platform in *platforms {
            assert_eq!(
                failures_under(*platform, fault, "").first().copied().unwrap_or_default(),
                *check,
                "{platform}: {fault}"
            );
        }
    }
}

#[test]
fn a_policy_can_widen_and_narrow_what_is_accepted() {
    let out_of_date = "insecure_tcb_statuses = ['OutOfDate']\ninsecure_advisories = ['SA-1'";
    let ids = |byte: &str, len: usize| format!("hardware_ids = ['{}']", byte.repeat(len));
    let cases: &[(Platform, &str, &str, &[&str])] = &[
        (Sgx, "out of date", &format!("{out_of_date}, 'SA-2']"), &[]),
        (Sgx, "out of date", &format!("{out_of_date}]"), &["advisories"]),
        (Sgx, "TCB revoked", &format!("{out_of_date}, 'SA-2']"), &["TCB status"]),
        (Tdx, "", "min_tcb = { evaluation = 17, pce_svn = 13 }", &[]),
        (Tdx, "", "min_tcb = { evaluation = 18 }", &["minimum TCB"]),
        (
            Sgx,
            "",
            "min_tcb.cpu_svn = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 6]",
            &["minimum TCB"],
        ),
        (Sgx, "", &ids("c1", 16), &[]),
        (Sgx, "", &ids("c2", 16), &["hardware id"]),
        (Snp, "masked chip", &ids("c1", 64), &[]),
        (Snp, "", &ids("c2", 64), &["hardware id"]),
        (Cca, "", &ids("c2", 33), &["hardware id"]),
        (Snp, "", "min_tcb = { snp = 8, microcode = 115 }", &[]),
        (Snp, "", "min_tcb = { snp = 9 }", &["minimum TCB", "minimum TCB at launch"]),
        (
            Snp,
            "launched on old firmware",
            "min_tcb = { microcode = 115 }",
            &["minimum TCB at launch"],
        ),
        (Snp, "VMPL 1", "vmpl = 1", &[]),
        (Snp, "no CRL", "insecure_skip_revocation = true", &[]),
        (Snp, "revoked", "insecure_skip_revocation = true", &["revocation"]),
    ];
    for (platform, fault, more, expected) in cases {
        assert_eq!(
            failures_under(*platform, fault, more),
            *expected,
            "{platform}: {fault}: {more}"
        );
    }
}

#[test]
fn no_root_is_taken_from_the_evidence() {
    for platform in ALL {
        let evidence = Machine::new(*platform, "").evidence(&DATA);
        assert!(evidence.inspect(None, &[], days_from_now(0)).verdict().is_err(), "{platform}");
    }
}

#[test]
fn evidence_counts_only_for_its_own_platform() {
    let machines = ALL.iter().map(|platform| Machine::new(*platform, "")).collect::<Vec<_>>();
    for (made_by, trusted) in
        machines.iter().flat_map(|one| machines.iter().map(move |other| (one, other)))
    {
        let (mut evidence, trust) = (made_by.evidence(&DATA), trusted.trust(""));
        let same = std::ptr::eq(made_by, trusted);
        assert_eq!(failures(&evidence, &trust).is_empty(), same);
        evidence.platform = trust.platforms().next().unwrap();
        assert_eq!(failures(&evidence, &trust).is_empty(), same);
        assert_eq!(failures(&Evidence::insecure_dev(&DATA), &trust), ["platform"]);
    }
}

#[test]
fn a_chain_that_was_verified_still_expires() {
    for platform in CERTIFIED {
        let machine = Machine::new(*platform, "");
        let (evidence, trust) = (machine.evidence(&DATA), machine.trust(""));
        assert!(evidence.appraise(&trust, days_from_now(0)).is_ok());
        assert!(evidence.appraise(&trust, days_from_now(400)).is_err());
    }
}

#[test]
fn a_verifier_whose_clock_is_a_little_slow_accepts_a_fresh_certificate() {
    let machine = Machine::new(Platform::Nitro, "not yet valid");
    let (evidence, trust) = (machine.evidence(&DATA), machine.trust(""));
    let early_by =
        |seconds| cloister_attest::Timestamp::from_unix(days_from_now(1).unix() - seconds);
    assert!(
        evidence.appraise(&trust, early_by(60)).is_ok()
            && evidence.appraise(&trust, early_by(600)).is_err()
    );
}

#[test]
fn no_byte_of_forged_evidence_can_change() {
    for platform in ALL {
        let machine = Machine::new(*platform, "");
        let trust = machine.trust("");
        crate::recorded::assert_tamper_proof(&machine.evidence(&DATA), &|evidence| {
            evidence.appraise(&trust, days_from_now(0)).is_ok()
        });
    }
}

#[test]
fn a_policy_must_pin_all_that_decides_what_runs() {
    let refusal = |table: String| {
        Policy::parse(&format!("version = 1\nname = 't'\n{table}")).unwrap_err().to_string()
    };
    let table = |platform| Machine::new(platform, "").table;
    assert!(
        refusal(table(Tdx).replace("rtmr3", "rtmr4"))
            .contains("pins mrtd, rtmr0, rtmr1, rtmr2, rtmr3")
    );
    assert!(
        refusal(format!("[trust.tdx]\nmeasurements = ['{}']", "11".repeat(48)))
            .contains("is a table")
    );
    assert!(
        refusal(table(Snp).replacen("1111", "11", 1))
            .contains("has 94 hex digits, and snp needs 96")
    );
    assert!(refusal("[trust.sgx]\nmeasurements = []".into()).contains("no sgx measurement"));
    assert!(refusal(table(Tpm).split("roots").next().unwrap().into()).contains("whose tpm keys"));
    assert!(refusal(table(Snp) + "[trust.insecure_dev]").contains("cannot stand beside"));
    assert!(refusal(table(Sgx) + "insecure_tcb_statuses = ['Revoked']").contains("unknown choice"));
}

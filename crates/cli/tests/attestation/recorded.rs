//! Each recorded case gives its verdict, and no other evidence passes for it.

use cloister_attest::{Evidence, Timestamp};
use cloister_policy::Platform;
use serde_json::{Value, json};

use crate::{cases::cases, world::World};

/// Facts about a case's encoding or its built-in root, and those that a report shows as checks.
const NOT_REPORTED: &str = "absent ak_attributes ark_sha256 binding_valid body_type cbor_tag \
    certificate_serial chip_id_matches_certificate csp_id hwid_length nonce_sha256 pcr_count \
    pcrs_quoted platform_signature_valid rak_encoding realm_signature_valid replay_differs \
    reported_tcb_matches_certificate root_sha256 signature snp_chip_id_matches_certificate \
    snp_debug snp_product snp_reported_tcb snp_reported_tcb_matches_certificate snp_vmpl \
    tcb_info_version trailing_bytes";

fn failed_checks(report: &Value) -> Vec<&str> {
    let failed =
        report["checks"].as_array().unwrap().iter().filter(|check| check["result"] == "fail");
    failed.map(|check| check["name"].as_str().unwrap()).collect()
}

#[test]
fn every_case_gives_its_verdict_and_its_values() {
    let world = World::empty();
    for case in cases() {
        let (id, ran) = (case.text("id"), case.verify(&world, case.text("at")));
        let report: Value = serde_json::from_str(&ran.stdout).unwrap();
        let reasons: &[&str] = match id {
            "sgx/v3-config-needed" | "sgx/v3-platform-ca" => &["TCB status", "advisories"],
            "sgx/v3-debug-out-of-date" | "tdx/v4-debug" => &["debug", "TCB status", "advisories"],
            "tdx/v5-no-tcb-level" => &["TCB status", "current TCB status"],
            "snp/milan-vcek-debug" | "nitro/debug" => &["debug"],
            "snp/milan-vlek-vmpl1" => &["VMPL"],
            "tpm/gce-windows-sha1" => &["hash"],
            _ => &[],
        };
        assert_eq!(failed_checks(&report), reasons, "{id}: {}", ran.stderr);
        let verdict =
            if case.text("expect") == "accept" { (Some(0), "accept") } else { (Some(3), "reject") };
        assert_eq!((ran.code, report["verdict"].as_str().unwrap()), verdict, "{id}");

        for (key, expected) in case.about["expected"].as_object().unwrap() {
            let actual = match key.as_str() {
                "mrenclave" | "pcr_digest" => report["measurement"].clone(),
                "challenge" | "user_data" | "nonce" => report["report_data"].clone(),
                "instance_id" => report["hardware_id"].clone(),
                "replay_matches" => report["details"]["replayed_pcrs"].clone(),
                "rtmr" => {
                    json!([0, 1, 2, 3].map(|index| &report["registers"][format!("rtmr{index}")]))
                }
                "policy" => report["details"][key].clone(),
                _ => [&report, &report["registers"], &report["details"]]
                    .iter()
                    .find_map(|part| part.get(key).cloned())
                    .unwrap_or_default(),
            };
            if !NOT_REPORTED.split_whitespace().any(|name| name == key) {
                assert_eq!(&actual, expected, "{id}: {key}");
            }
        }
    }
}

#[test]
fn a_case_holds_for_exactly_its_period() {
    let world = World::empty();
    for case in cases()
        .iter()
        .filter(|case| case.text("expect") == "accept" && !case.text("valid_from").is_empty())
    {
        let [from, until] = ["valid_from", "valid_until"]
            .map(|key| case.text(key).parse::<Timestamp>().unwrap().unix());
        for (at, code) in [(from - 1, 3), (from, 0), (until, 0), (until + 1, 3)] {
            assert_eq!(
                case.verify(&world, &Timestamp::from_unix(at).to_string()).code,
                Some(code),
                "{} at {at}",
                case.text("id")
            );
        }
    }
}

#[test]
fn a_policy_accepts_what_it_names_and_nothing_else() {
    let world = World::empty();
    for case in cases().iter().filter(|case| case.text("expect") != "reject") {
        let (evidence, anchors, at) = case.load();
        let claims = evidence.inspect(None, &anchors, at).unverified;
        let mut table = format!("[trust.{}]\nmeasurements = [{}]\n", claims.platform, claims.pin());
        anchors.iter().for_each(|anchor| table += &format!("roots = ['''{anchor}''']\n"));
        table += &match (claims.platform, claims.details.get("snp_measurement")) {
            (Platform::Sgx, _) => format!(
                "insecure_tcb_statuses = [{}]\ninsecure_advisories = {}",
                claims.details["platform_tcb_status"], claims.details["advisory_ids"]
            ),
            (Platform::Snp, _) => format!("vmpl = {}", claims.details["vmpl"]),
            (_, Some(paravisor)) => format!("snp.measurements = [{paravisor}]"),
            _ => String::new(),
        };
        world.agree(&table);
        case.verify(&world, case.text("at")).ok();

        for pinned in [claims
            .registers
            .get("pcr4")
            .filter(|_| claims.platform == Platform::Tpm)
            .unwrap_or(&claims.measurement)
            .to_string()]
        .into_iter()
        .chain(claims.details.get("snp_measurement").map(|it| it.as_str().unwrap().into()))
        {
            world.agree(&table.replace(&pinned, &"ee".repeat(pinned.len() / 2)));
            case.verify(&world, case.text("at")).fails(3, "measurement\n    expected ");
        }
    }
}

#[test]
fn no_paravisor_vouches_unless_the_policy_pins_it() {
    for case in cases().iter().filter(|case| case.text("id") == "tpm/azure-snp-vtpm") {
        let (evidence, _, at) = case.load();
        let mut trust = crate::forge::Machine::new(Platform::Tpm, "").trust("");
        trust.tpm.as_mut().unwrap().measurements =
            [evidence.inspect(None, &[], at).unverified.pin()].into();
        assert!(
            evidence
                .inspect(Some(&trust), &[], at)
                .verdict()
                .unwrap_err()
                .to_string()
                .contains("signature")
        );
    }
}

#[test]
fn no_signed_byte_of_a_case_can_change() {
    for case in cases().iter().filter(|case| case.text("expect") == "accept") {
        let (evidence, anchors, at) = case.load();
        assert_tamper_proof(&evidence, &|evidence| {
            evidence.inspect(None, &anchors, at).verdict().is_ok()
        });
    }
}

/// Flips a bit in, and cuts at, every byte of the report and its signature, and a sample of the
/// bytes of all else.
pub(crate) fn assert_tamper_proof(good: &Evidence, accepts: &dyn Fn(&Evidence) -> bool) {
    assert!(accepts(good));
    let tamper = |step: usize,
                  part: &dyn Fn(&mut Evidence) -> Option<&mut Vec<u8>>,
                  is_unsigned: &dyn Fn(usize, &[u8]) -> bool| {
        let original = part(&mut good.clone()).cloned().unwrap_or_default();
        for at in (0..original.len()).step_by(step) {
            let mut flipped = original.clone();
            flipped[at] ^= 1 << (at % 8);
            for bytes in [flipped, original[..at].to_vec()] {
                let mut bad = good.clone();
                part(&mut bad).unwrap().clone_from(&bytes);
                assert!(
                    !accepts(&bad) || is_unsigned(at, &bytes),
                    "{}: byte {at} of {}",
                    good.platform,
                    original.len()
                );
            }
        }
    };
    // A quote carries its certificates as text, whose layout is free, and may be padded.
    let certificates = |bytes: &[u8]| {
        pem::parse_many(bytes)
            .unwrap_or_default()
            .into_iter()
            .map(pem::Pem::into_contents)
            .collect::<Vec<_>>()
    };
    let text_from =
        good.report.windows(5).position(|window| window == b"-----").unwrap_or(usize::MAX);
    let same_certificates = |at, bytes: &[u8]| {
        at >= text_from
            && certificates(bytes).iter().all(|der| certificates(&good.report).contains(der))
    };
    tamper(1, &|it| Some(&mut it.report.0), &same_certificates);
    tamper(1, &|it| Some(&mut it.signature.as_mut()?.0), &|_, _| false);
    tamper(3, &|it| Some(&mut it.collateral.vtpm_report.as_mut()?.0), &|at, _| {
        !(32..1216).contains(&at) && !(1236..2346).contains(&at)
    });
    tamper(7, &|it| Some(&mut it.collateral.tcb_info.as_mut()?.signature.0), &|_, _| false);
    // What matters here is that nothing panics: a log's descriptions, and a spare root, count for nothing.
    tamper(37, &|it| Some(&mut it.event_log.as_mut()?.0), &|_, _| true);
    for index in 0..3 {
        tamper(11, &|it| Some(&mut it.collateral.certificates.get_mut(index)?.0), &|_, _| {
            index > 0
        });
        tamper(11, &|it| Some(&mut it.collateral.crls.get_mut(index)?.0), &|_, _| {
            good.platform == Platform::Tpm
        });
    }
    for at in (0..good.collateral.tcb_info.as_ref().map_or(0, |info| info.json.len())).step_by(41) {
        let mut bad = good.clone();
        bad.collateral.tcb_info.as_mut().unwrap().json.insert(at, ' ');
        assert!(!accepts(&bad));
    }
}

use cloister_attest::{Collateral, Evidence, ReportData, Signed};
use cloister_policy::{Digest, Hex, Platform};
use rcgen::{CustomExtension, PublicKeyData};
use serde_json::{Value, json};

use super::{Fault, Machine, P256, Party, days_from_now, der, hex, pem};

/// A platform with the PPID 0xc1…, every CPU SVN at 5 and the PCE SVN 13.
pub(super) fn machine(platform: Platform, fault: Fault) -> Machine {
    let root = Party::root("Test Root CA", &P256);
    let ca = root.issue("Test PCK Platform CA", !fault.is("issuer is no CA"), |_| ());
    let pck = ca.issue("Test PCK Certificate", false, |params| {
        params.custom_extensions = vec![pck_extension(fault)];
        fault.age(params);
    });
    let signer = fault.pick("TCB signer under a platform CA", &ca, &root).issue(
        "Test TCB Signing",
        false,
        |_| (),
    );

    let sign = |json: Value| {
        let json = json.to_string();
        Some(Signed {
            signature: Hex(fault
                .pick("TCB info signed by the PCK", &pck, &signer)
                .sign(json.as_bytes())),
            json,
        })
    };
    let revoked_by_root =
        fault.pick("CA revoked", Some(&ca), fault.pick("TCB signer revoked", Some(&signer), None));
    let crls = [
        ca.crl(fault.pick("revoked", Some(&pck), None), fault.pick("stale CRL", -1, 30)),
        root.crl(revoked_by_root, 30),
    ];
    let collateral = Collateral {
        certificates: vec![signer.hex(), root.hex()],
        crls: crls[fault.pick("no CRL", 1, 0)..].into(),
        tcb_info: sign(tcb_info(platform, fault)),
        qe_identity: sign(qe_identity(platform, fault)).filter(|_| !fault.is("no QE identity")),
        vtpm_report: None,
    };
    let measurement = match platform {
        Platform::Sgx => format!("'{}'", hex(0x11, 32)),
        _ => format!(
            "{{ mrtd = '{0}', rtmr0 = '{1}', rtmr1 = '{1}', rtmr2 = '{1}', rtmr3 = '{1}' }}",
            hex(0x11, 48),
            hex(0x22, 48)
        ),
    };
    let table = format!(
        "[trust.{platform}]\nmeasurements = [{measurement}]\ninsecure_roots = {}\n",
        root.as_roots(fault)
    );

    let attestation_key = Party::root("", &P256);
    let public = attestation_key.key.der_bytes()[1..].to_vec();
    let named =
        Digest::of([&public[..], fault.pick("other attestation key", b"xx", b"ad")].concat());
    let qe_report = enclave(
        0,
        fault.pick("other quoting enclave", 0x34, 0x33),
        &[named.0, [0; 32]].concat(),
        fault.pick("debug quoting enclave", 0x13, 0x11),
    );
    let chain = [&pck, &ca, &root].map(|party| pem(&party.der)).concat();
    let qe_signature = fault.pick("other signer", &signer, &pck).sign(&qe_report);
    let mut certification =
        [&qe_report[..], &qe_signature, b"\x02\0ad\x05\0", &sized(chain.as_bytes())].concat();
    if platform == Platform::Tdx {
        certification = [&[6, 0], &sized(&certification)[..]].concat();
    }
    let quote = move |data: &ReportData| {
        let signed = header_and_body(platform, data, fault);
        let tail = [&attestation_key.sign(&signed)[..], &public, &certification].concat();
        Evidence::new(platform, [signed, sized(&tail)].concat())
    };
    Machine { table, collateral, quote: Box::new(quote) }
}

fn header_and_body(platform: Platform, data: &ReportData, fault: Fault) -> Vec<u8> {
    let header = |version, tee| {
        [
            &[version, 0, 2, 0, tee, 0, 0, 0, 0, 0, 0, 0][..],
            b"\x93\x9a\x72\x33\xf7\x9c\x4c\xa9\x94\x0a\x0d\xb3\x95\x7f\x06\x07",
            &[0; 20],
        ]
        .concat()
    };
    let code = fault.pick("other code", 0x12, 0x11);
    if platform == Platform::Sgx {
        return [header(3, 0), enclave(code, 0, &data.0, fault.pick("debug", 0x07, 0x05))].concat();
    }
    let attributes: u64 = fault.pick("#VE on private pages", 0, 1 << 28)
        | fault.pick("debug", 1, 0)
        | fault.pick("migratable", 1 << 29, 0);
    let mut body = vec![0; 648];
    let fields: [(usize, &[u8]); 9] = [
        (
            0,
            &[
                fault.pick("old module", 3, 6),
                fault.pick("unlisted module", 2, 1),
                fault.pick("old TDX component", 1, 5),
            ],
        ),
        (64, &[fault.pick("other module signer", 1, 0)]),
        (120, &attributes.to_le_bytes()),
        (136, &[code; 48]),
        (328, &[0x22; 4 * 48]),
        (328 + 2 * 48, &[fault.pick("other kernel", 0x23, 0x22)]),
        (520, &data.0),
        (584, &[fault.pick("old module now", 3, 7), 1, 5]),
        (600, &[fault.pick("service TD", 1, 0)]),
    ];
    fields.iter().for_each(|(at, value)| body[*at..][..value.len()].copy_from_slice(value));
    [header(5, 0x81), vec![3, 0], sized(&body)].concat()
}

fn enclave(mrenclave: u8, mrsigner: u8, data: &[u8], flags: u8) -> Vec<u8> {
    let mut report = vec![0; 384];
    let fields: [(usize, &[u8]); 5] = [
        (48, &[flags]),
        (64, &[mrenclave; 32]),
        (128, &[mrsigner; 32]),
        (256, &[1, 0, 8]),
        (320, data),
    ];
    fields.iter().for_each(|(at, value)| report[*at..][..value.len()].copy_from_slice(value));
    report
}

fn pck_extension(fault: Fault) -> CustomExtension {
    let field = |arcs: &[u8], value: Vec<u8>| {
        der(
            0x30,
            &[der(6, &[b"\x2a\x86\x48\x86\xf8\x4d\x01\x0d\x01", arcs].concat()), value].concat(),
        )
    };
    let svn = |number| match (number, fault.0) {
        (17, _) => 13,
        (16, "out of date") => 4,
        (16, "TCB revoked") => 2,
        (16, "below every level") => 0,
        _ => 5,
    };
    let tcb: Vec<_> =
        (1..=17).flat_map(|number| field(&[2, number], der(2, &[svn(number)]))).collect();
    let fields = [
        field(&[1], der(4, &[0xc1; 16])),
        field(&[2], der(0x30, &tcb)),
        field(&[3], der(4, &[0; 2])),
        field(&[4], der(4, &[0xab; 6])),
    ];
    CustomExtension::from_oid_content(&[1, 2, 840, 113_741, 1, 13, 1], der(0x30, &fields.concat()))
}

fn tcb_info(platform: Platform, fault: Fault) -> Value {
    let level = |svn: u8, status: &str, advisories: &[&str]| {
        let tdx: Vec<_> =
            (0..16).map(|index| json!({"svn": if index == 2 { svn } else { 0 }})).collect();
        json!({"tcb": {"sgxtcbcomponents": vec![json!({"svn": svn}); 16], "pcesvn": 13, "tdxtcbcomponents": tdx}, "tcbStatus": status, "advisoryIDs": advisories})
    };
    json!({
        "id": platform.name().to_uppercase(), "version": 3, "tcbType": 0, "tcbEvaluationDataNumber": 17,
        "issueDate": days_from_now(-2), "nextUpdate": days_from_now(fault.pick("stale TCB info", -1, 30)),
        "fmspc": hex(fault.pick("TCB info of another platform", 0xac, 0xab), 6), "pceId": "0000",
        "tdxModuleIdentities": [{"id": "TDX_01", "mrsigner": hex(0, 48), "attributes": hex(0, 8), "attributesMask": hex(0xff, 8), "tcbLevels": enclave_levels(4)}],
        // Out of order, which must not matter.
        "tcbLevels": [level(3, "OutOfDate", &["SA-1", "SA-2"]), level(5, "UpToDate", &[]), level(1, "Revoked", &[])],
    })
}

fn qe_identity(platform: Platform, fault: Fault) -> Value {
    json!({
        "id": if platform == Platform::Sgx { "QE" } else { "TD_QE" }, "version": 2, "tcbEvaluationDataNumber": 17,
        "issueDate": days_from_now(-2), "nextUpdate": days_from_now(fault.pick("stale QE identity", -1, 30)),
        "miscselect": "00000000", "miscselectMask": "FFFFFFFF", "mrsigner": hex(0x33, 32), "isvprodid": 1,
        "attributes": format!("11{}", hex(0, 15)), "attributesMask": format!("FB{}{}", hex(0xff, 7), hex(0, 8)),
        "tcbLevels": enclave_levels(fault.pick("old quoting enclave", 9, 8)),
    })
}

fn enclave_levels(current: u8) -> Value {
    json!([{"tcb": {"isvsvn": current}, "tcbStatus": "UpToDate"}, {"tcb": {"isvsvn": 1}, "tcbStatus": "OutOfDate"}])
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

use cloister_attest::{Collateral, Evidence};
use cloister_policy::Platform;
use rcgen::CustomExtension;

use super::{Fault, Machine, P384, Party, der, hex};

/// A Genoa with the measurement 0x11…, the chip id 0xc1… and the versions 3, 0, 8 and 115.
pub(super) fn machine(fault: Fault) -> Machine {
    let ark = Party::root("ARK-Test", &P384);
    let ask = ark.issue("SEV-Test", !fault.is("issuer is no CA"), |_| ());
    let vcek = ask.issue(fault.pick("VLEK for a VCEK", "SEV-VLEK", "SEV-VCEK"), false, |params| {
        let versions = [(1, 3), (2, 0), (3, 8), (8, 115)]
            .map(|(number, version)| (vec![3, number], der(2, &[version])));
        let others = [(vec![2], der(0x16, b"Genoa")), (vec![4], vec![0xc1; 64])];
        let extension = |(arcs, value): (Vec<u64>, _)| {
            CustomExtension::from_oid_content(
                &[&[1, 3, 6, 1, 4, 1, 3704, 1], &arcs[..]].concat(),
                value,
            )
        };
        params.custom_extensions = versions.into_iter().chain(others).map(extension).collect();
        fault.age(params);
    });
    let crl = match fault.0 {
        "no CRL" => None,
        "forged CRL" => Some(Party::root("ARK-Test", &P384).crl(None, 30)),
        _ => Some(ark.crl(
            fault.pick("revoked", Some(&ask), None),
            fault.pick("stale CRL", -1, fault.pick("expires soon", 1, 30)),
        )),
    };
    let collateral = Collateral {
        certificates: vec![vcek.hex(), ask.hex(), ark.hex()],
        crls: crl.into_iter().chain(fault.is("old CRL too").then(|| ark.crl(None, -1))).collect(),
        ..Collateral::default()
    };
    let table = format!(
        "[trust.snp]\nmeasurements = ['{}']\ninsecure_roots = {}\n",
        hex(0x11, 48),
        ark.as_roots(fault)
    );

    let quote = move |data: &cloister_attest::ReportData| {
        let mut report = vec![0; 1184];
        let tcb = |microcode| [3, 0, 0, 0, 0, 0, 8, microcode];
        let guest_policy =
            0x03 | fault.pick("debug", 0x08, 0) | fault.pick("migration agent", 0x04, 0);
        let fields: [(usize, &[u8]); 10] = [
            (0x00, &[fault.pick("version 2", 2, 3)]),
            (0x0a, &[guest_policy]),
            (0x30, &[fault.pick("VMPL 1", 1, 0)]),
            (0x34, &[1]),
            (0x50, &data.0),
            (0x90, &[fault.pick("other code", 0x12, 0x11); 48]),
            (0x180, &tcb(fault.pick("uncertified TCB", 116, 115))),
            (0x188, fault.pick("version 2", &[0, 0], &[0x19, 0x11])),
            (0x1a0, &[fault.pick("other chip", 0xc2, fault.pick("masked chip", 0, 0xc1)); 64]),
            (0x1f0, &tcb(fault.pick("launched on old firmware", 100, 115))),
        ];
        fields.iter().for_each(|(at, value)| report[*at..][..value.len()].copy_from_slice(value));
        let signature = fault.pick("other signer", &ask, &vcek).sign(&report[..0x2a0]);
        for (half, at) in signature.chunks(48).zip([0x2a0, 0x2e8]) {
            report[at..][..48].copy_from_slice(half);
            report[at..][..48].reverse();
        }
        Evidence::new(Platform::Snp, report)
    };
    Machine { table, collateral, quote: Box::new(quote) }
}

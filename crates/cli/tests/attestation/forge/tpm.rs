use cloister_attest::{Collateral, Evidence, ReportData};
use cloister_policy::{Digest, Hex, Platform};
use rcgen::{KeyUsagePurpose, PublicKeyData};

use super::{Fault, Machine, P256, Party, hex};

/// A TPM that has logged one event, in PCR 4.
pub(super) fn machine(fault: Fault) -> Machine {
    let root = Party::root("Test AK CA", &P256);
    let key = root.issue("AK", false, |params| {
        params.key_usages = vec![fault.pick(
            "endorsement key",
            KeyUsagePurpose::KeyEncipherment,
            KeyUsagePurpose::DigitalSignature,
        )];
        fault.age(params);
    });
    let crls = vec![root.crl(fault.pick("revoked", Some(&key), None), 30)];
    let collateral =
        Collateral { certificates: vec![key.hex(), root.hex()], crls, ..Collateral::default() };
    let extended = |event: u8| Hex::from(Digest::of([[0; 32], [event; 32]].concat()).as_ref());
    let pins: String =
        [0, 2, 8, 9, 11, 12, 13].map(|index| format!("pcr{index} = '{}', ", hex(0, 32))).concat();
    let pinned_issuer = format!(
        "['''{}''']",
        pem::encode(&pem::Pem::new("PUBLIC KEY", root.key.subject_public_key_info()))
    );
    let roots =
        fault.pick("certified by a pinned attestation key", pinned_issuer, root.as_roots(fault));
    let table = format!(
        "[trust.tpm]\nmeasurements = [{{ {pins}pcr4 = '{}' }}]\nroots = {roots}\n",
        extended(0x11)
    );

    let quote = move |data: &ReportData| {
        let event = fault.pick("other code", 0x12, 0x11);
        let (bank, algorithm, len) = fault.pick("SHA-1", ("sha1", 4, 20), ("sha256", 0x0b, 32));
        let pcr = |index| if index == 4 && len == 32 { extended(event) } else { hex(0, len) };
        let quoted = 0..fault.pick("PCRs left out", 8, 16);
        let digest = Digest::of(quoted.clone().flat_map(|index| pcr(index).0).collect::<Vec<_>>());
        let selection =
            [0, 0, 0, 1, 0, algorithm, 3, 0xff, fault.pick("PCRs left out", 0, 0xff), 0];
        let kind = fault.pick("not a quote", 0x17, 0x18);
        let attest = [
            b"\xffTCG\x80",
            &[kind, 0, 0, 0, 32][..],
            &data.0[..32],
            &[0; 25],
            &selection,
            &[0, 32],
            &digest.0,
        ]
        .concat();
        let signature = fault.pick("other signer", &root, &key).sign(&attest);

        let mut evidence = Evidence::new(Platform::Tpm, attest);
        evidence.signature =
            Some(Hex(
                [&[0, 0x18, 0, 0x0b, 0, 32], &signature[..32], &[0, 32], &signature[32..]].concat()
            ));
        let claimed = |index| {
            (index, if index == 7 && fault.is("false PCR") { hex(1, len) } else { pcr(index) })
        };
        evidence.pcrs.insert(bank.into(), (0..16).map(claimed).collect());
        let header =
            [&b"Spec ID Event03\0"[..], &[0; 8], &[1, 0, 0, 0, 0x0b, 0, 32, 0, 0]].concat();
        let first =
            [&[0, 0, 0, 0, 3, 0, 0, 0][..], &[0; 20], &[header.len() as u8, 0, 0, 0], &header]
                .concat();
        let second = [
            &[4, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0x0b, 0][..],
            &[fault.pick("false log", 0x13, event); 32],
            &[0; 4],
        ]
        .concat();
        evidence.event_log = (len == 32)
            .then(|| Hex([first, fault.pick("log with a gap", Vec::new(), second)].concat()));
        evidence
    };
    Machine { table, collateral, quote: Box::new(quote) }
}

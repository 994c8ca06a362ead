//! Evidence is good for one thing only.

use cloister_attest::{
    Attestation, Error, Evidence, Expected, InstanceKey, Purpose, Role, Salt, Subject, Timestamp,
    merkle,
};
use cloister_policy::{Digest, Platform, Trust};
use proptest::prelude::*;

const POLICY: Digest = Digest([1; 32]);

fn session(role: Role, tls_key: u8, exporter: u8) -> Purpose {
    Purpose::Session { role, tls_key: Digest([tls_key; 32]), exporter: [exporter; 32] }
}

fn attest(purpose: &Purpose) -> Attestation {
    let subject =
        Subject { policy: POLICY, isolate: String::new(), instance_key: InstanceKey([2; 32]) };
    let salt = Salt::random();
    let (root, mut proofs) =
        merkle::build(&[Digest([8; 32]), subject.leaf(purpose, &salt), Digest([9; 32])]);
    Attestation {
        subject,
        salt,
        proof: proofs.remove(1),
        evidence: Evidence::insecure_dev(&root.into()),
    }
}

fn expected(trust: &Trust) -> Expected<'_> {
    Expected { trust, policy: POLICY, isolate: None, at: Timestamp::from_unix(0) }
}

#[test]
fn evidence_is_bound_to_its_purpose() {
    let (trust, made_for) = (Trust::insecure_dev(), session(Role::Server, 3, 4));
    let attestation = attest(&made_for);
    assert!(attestation.verify(&expected(&trust), &made_for).is_ok());
    for other in [
        session(Role::Client, 3, 4),
        session(Role::Server, 0, 4),
        session(Role::Server, 3, 0),
        Purpose::Receipt,
    ] {
        assert_eq!(attestation.verify(&expected(&trust), &other).unwrap_err(), Error::NotBound);
    }
}

#[test]
fn evidence_is_bound_to_its_subject() {
    let changes: [fn(&mut Attestation); 6] = [
        |it| it.subject.policy.0[0] ^= 1,
        |it| it.subject.isolate.push('x'),
        |it| it.subject.instance_key.0[0] ^= 1,
        |it| it.salt.0[0] ^= 1,
        |it| it.proof.index = 0,
        |it| it.proof.path.push(Digest([0; 32])),
    ];
    for change in changes {
        let mut attestation = attest(&Purpose::Receipt);
        change(&mut attestation);
        assert_eq!(
            attestation.verify(&expected(&Trust::insecure_dev()), &Purpose::Receipt).unwrap_err(),
            Error::NotBound
        );
    }
}

#[test]
fn only_the_expected_isolate_on_a_named_platform_is_accepted() {
    let (attestation, trust) = (attest(&Purpose::Receipt), Trust::insecure_dev());
    let refusal = |expected| attestation.verify(&expected, &Purpose::Receipt).unwrap_err();
    let nothing = Trust::default();
    assert!(
        matches!(refusal(expected(&nothing)), Error::Refused { failed, .. } if failed[0].name == "platform")
    );
    assert!(matches!(
        refusal(Expected { policy: Digest([7; 32]), ..expected(&trust) }),
        Error::WrongPolicy { .. }
    ));
    assert!(matches!(
        refusal(Expected { isolate: Some("other"), ..expected(&trust) }),
        Error::WrongIsolate { .. }
    ));
}

#[test]
fn no_byte_of_a_report_can_change() {
    let good = attest(&Purpose::Receipt);
    let report = &good.evidence.report.0;
    for index in 0..report.len() {
        let mut flipped = report.clone();
        flipped[index] ^= 1;
        for report in [flipped, report[..index].to_vec()] {
            let bad = Attestation {
                evidence: Evidence::new(Platform::InsecureDev, report),
                ..good.clone()
            };
            assert!(bad.verify(&expected(&Trust::insecure_dev()), &Purpose::Receipt).is_err());
        }
    }
}

/// The tree of seven leaves that RFC 9162 draws in section 2.1.5, with the proofs that it lists.
#[test]
fn the_tree_is_the_one_in_the_rfc() {
    let node = |left: Digest, right: Digest| Digest::of([&[1], &left.0[..], &right.0[..]].concat());
    let leaves @ [a, b, c, d, e, f, j] = [0, 1, 2, 3, 4, 5, 6].map(|data| Digest::of([0, data]));
    let (g, h, i) = (node(a, b), node(c, d), node(e, f));
    let (k, l) = (node(g, h), node(i, j));

    let (root, proofs) = merkle::build(&leaves);
    assert_eq!(merkle::leaf(&[3]), d);
    assert_eq!(root, node(k, l));
    assert_eq!(
        [0, 3, 4, 6].map(|leaf| proofs[leaf].path.clone()),
        [vec![b, h, l], vec![c, g, l], vec![f, j, k], vec![i, k]]
    );
}

proptest! {
    #[test]
    fn each_proof_fits_its_own_leaf_alone(size in 1usize..70) {
        let leaves: Vec<_> = (0..size).map(|index| merkle::leaf(&index.to_be_bytes())).collect();
        let (root, proofs) = merkle::build(&leaves);
        for (index, proof) in proofs.iter().enumerate() {
            prop_assert_eq!(proof.root(leaves[index]), Some(root));
            prop_assert!(size == 1 || proof.root(leaves[(index + 1) % size]) != Some(root));
        }
    }

    #[test]
    fn a_proof_of_any_shape_is_handled(index: u64, size: u64, len in 0usize..70) {
        let proof = merkle::Proof { index, size, path: vec![POLICY; len] };
        prop_assert!(proof.root(POLICY).is_none() || (index < size && len <= 64));
    }
}

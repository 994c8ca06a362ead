use std::{collections::BTreeSet, fs, path::Path};

use cloister_policy::{Bytes, Digest, Period, Policy};
use proptest::prelude::*;

use crate::{PAY_GAP, changed};

fn digest(text: &str) -> Digest {
    Policy::parse(text).unwrap().digest()
}

/// Users have stored these digests. They may be added to, and never changed.
#[test]
fn frozen_vectors_keep_their_digests() {
    let vectors = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/vectors");
    let listed = include_str!("../vectors/digests.txt");
    for (expected, file) in listed.lines().map(|line| line.split_once(' ').unwrap()) {
        assert_eq!(
            digest(&fs::read_to_string(vectors.join(file)).unwrap()).to_string(),
            expected,
            "{file}"
        );
    }
    assert_eq!(listed.lines().count() + 1, fs::read_dir(vectors).unwrap().count());
}

#[test]
fn spelling_changes_nothing() {
    let (head, program) = PAY_GAP.split_once("[programs.average]").unwrap();
    let (top, tables) = head.split_once("[trust").unwrap();
    for variant in [
        PAY_GAP.replace('\n', "\r\n"),
        format!("\u{feff}{}", PAY_GAP.replace('\n', "\r\n")),
        PAY_GAP.replace('\n', "  # a comment\n\n"),
        PAY_GAP.replace(" = ", "=").replace('"', "'"),
        changed("feed", "FEED").replace("sha256", "SHA256"),
        changed(r#"["acme", "globex"]"#, r#"["globex", "acme", "globex",]"#),
        format!("{top}[programs.average]{program}[trust{tables}"),
        format!(
            "rounds = 1\n{PAY_GAP}runs = 'once'\nclock = 'precise'\nreaders = []\n[limits]\nmemory = '1024 MiB'"
        ),
    ] {
        assert_eq!(digest(&variant), digest(PAY_GAP), "{variant}");
    }
}

#[test]
fn line_ends_inside_a_string_change_nothing() {
    let text = changed(r#""/in","#, "'''two\nlines''',");
    assert_eq!(digest(&text.replace('\n', "\r\n")), digest(&text));
}

#[test]
fn every_change_of_meaning_changes_the_digest() {
    let mut variants = vec![
        PAY_GAP.to_owned(),
        changed("pay-gap", "other"),
        changed("00ac", "00ad"),
        changed("feed", "beef"),
        changed(r#"readers = ["acme", "globex"]"#, "readers = ['acme']"),
        changed(r#"["/in", "/out/mean.txt"]"#, "['/out/mean.txt', '/in']"),
        changed(r#"reads = ["/in/"]"#, "reads = ['/in/acme.csv']"),
        format!("rounds = 2\n{PAY_GAP}"),
    ];
    let additions = [
        "runs = 'many'",
        "clock = 'deny'",
        "clock = '1s'",
        "random = 'deny'",
        "engine = 'interpreter'",
        "readers = ['acme']",
        "env = { A = '' }",
        "stderr = '/out/e'",
        "stdin = '/in/acme.csv'",
        "[limits]\nmemory = '1GB'",
        "[limits]\nfiles = '1GB'",
        "[limits]\ntime = '1s'",
        "[limits]\nconnections = 1",
    ];
    variants.extend(additions.map(|addition| format!("{PAY_GAP}{addition}")));
    assert_eq!(
        variants.iter().map(|text| digest(text)).collect::<BTreeSet<_>>().len(),
        variants.len()
    );
}

proptest! {
    #[test]
    fn sizes_and_periods_read_back(count in 1u64..5000, shift in 0u32..40, tens in 0u32..4) {
        let value = (count << shift) * 10u64.pow(tens);
        prop_assert_eq!(Bytes(value).to_string().parse(), Ok(Bytes(value)));
        let period: Period = format!("{value}ns").parse().unwrap();
        prop_assert_eq!(period.to_string().parse(), Ok(period));
    }

    #[test]
    fn a_damaged_policy_is_refused_or_understood(at in 0..PAY_GAP.len(), cut in 0usize..12, junk in "[\\PC\n/\"=\\[\\].]{0,6}") {
        let text = format!("{}{junk}{}", &PAY_GAP[..at], &PAY_GAP[PAY_GAP.len().min(at + cut)..]);
        match Policy::parse(&text) {
            Ok(policy) => prop_assert_eq!(Policy::new((*policy).clone()).unwrap().digest(), policy.digest()),
            Err(error) => prop_assert!(error.excerpt().is_none_or(|(text, span)| text.get(span).is_some())),
        }
    }
}

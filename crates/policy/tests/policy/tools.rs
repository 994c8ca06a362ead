use cloister_policy::{Digest, Policy, Principal, diff::Difference, edit, explain::Explanation};
use serde_json::json;

use crate::{PAY_GAP, changed, pipeline};

#[test]
fn explain_follows_an_input_through_a_pipeline() {
    let explanation = serde_json::to_value(Explanation::of(&pipeline())).unwrap();
    let [acme, globex] = [0, 1].map(|index| &explanation["inputs"][index]);
    assert_eq!(acme["programs"], json!(["a-report", "average"]));
    assert_eq!(acme["reaches"]["/report"], json!(["analyst"]));
    assert_eq!(acme["learners"], json!(["acme", "analyst", "globex"]));
    assert_eq!(globex["trusted_providers"], json!(["analyst"]), "globex may read acme's program");
}

#[test]
fn explain_says_what_weakens_a_policy() {
    let text =
        Explanation::of(&Policy::parse(&format!("{PAY_GAP}runs = 'many'")).unwrap()).to_string();
    for part in [
        "So acme and globex can learn from it",
        "the host can read",
        "They trust analyst",
        "acme and globex can replace an input",
    ] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn diff_says_who_gains() {
    let old = Policy::parse(PAY_GAP).unwrap();
    let new = Policy::parse(&changed("readers = [", "readers = ['analyst', ")).unwrap();
    let text = Difference::between(&old, &new).to_string();
    assert!(text.contains(r#"+ files."/out/".readers = ["acme","analyst","globex"]"#), "{text}");
    assert!(text.contains("analyst can now learn from /in/acme.csv"), "{text}");
    assert!(Difference::between(&new, &old).to_string().contains("analyst can no longer learn"));
    assert!(Difference::between(&old, &old).to_string().contains("the same policy"));
}

#[test]
fn edits_keep_comments_and_line_ends() {
    let text = format!("\u{feff}# top\n{}", changed("feed\"", "feed\"  # the build"))
        .replace('\n', "\r\n");
    let pinned = edit::pin(&text, &"average".parse().unwrap(), Digest([0x11; 32])).unwrap();
    assert_eq!(pinned, text.replace(&format!("{:064x}", 0xfeed), &"11".repeat(32)));

    let key = Principal::with_key(Digest([0x22; 32]));
    let added = edit::add_principal(&text, &"new".parse().unwrap(), &key, false).unwrap();
    assert_eq!(
        added.replace(&format!("new = {{ key = \"sha256:{}\" }}\r\n", "22".repeat(32)), ""),
        text
    );
    assert_eq!(Policy::parse(&added).unwrap().principals["new"], key);
    assert!(edit::add_principal(&text, &"acme".parse().unwrap(), &key, false).is_err());
}

#[test]
fn a_policy_reads_back_from_its_own_toml() {
    let policy = Policy::parse(include_str!("../vectors/every-key.toml")).unwrap();
    assert_eq!(Policy::parse(&policy.to_toml()).unwrap().digest(), policy.digest());
}

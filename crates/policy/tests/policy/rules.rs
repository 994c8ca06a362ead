use cloister_policy::{GuestPath, MAX_TEXT_LEN, Policy};

use crate::{PAY_GAP, changed};

#[track_caller]
fn refused(text: &str, line: usize, message: &str, help: &str) {
    let error = Policy::parse(text).unwrap_err();
    assert!(error.to_string().contains(message), "{error}");
    assert!(error.help().unwrap_or_default().contains(help), "{error:?}");
    assert_eq!(error.line(), Some(line), "{error}");
}

#[test]
fn a_slip_gets_its_line_and_a_suggestion() {
    refused(&changed("started_by", "startedby"), 19, "unknown key `startedby`", "`started_by`");
    refused(
        &changed("{ readers", "{ reader"),
        14,
        "unknown key `reader`",
        "did you mean `readers`",
    );
    refused(&changed("[files]", "[file]"), 11, "unknown key `file`", "`files`");
    refused(
        &changed(r#"["globex"]"#, r#"["Globex"]"#),
        13,
        "unknown principal `Globex`",
        "`globex`",
    );
    refused(
        &changed(r#""analyst""#, r#""nobody""#),
        18,
        "unknown principal",
        "add-principal nobody",
    );
    refused(&format!("{PAY_GAP}runs = 'mny'"), 24, "unknown choice `mny`", "`many`");
    refused(&changed("insecure_dev", "insecure"), 4, "unknown key `insecure`", "insecure_dev");
    refused(&changed("digest = ", "# digest = "), 16, "`digest` is missing", "policy pin");
    refused(&changed("started_by", "startedby").replace('\n', "\r\n"), 19, "unknown key", "");
}

#[test]
fn a_directory_without_its_slash_is_caught() {
    refused(
        &changed(r#"reads = ["/in/"]"#, r#"reads = ["/in"]"#),
        21,
        "names a file",
        "write `/in/`",
    );
    refused(&changed(r#""/out/" ="#, r#""/out" ="#), 14, "names a file", "write `/out/`");
}

#[test]
fn ambiguous_values_are_refused() {
    refused(&format!("{PAY_GAP}[limits]\nmemory = '1G'"), 25, "not a size", "");
    refused(&format!("{PAY_GAP}[limits]\nmemory = '99999999999TiB'"), 25, "not a size", "");
    refused(&format!("{PAY_GAP}[limits]\ntime = '5M'"), 25, "not a length of time", "");
    refused(&format!("{PAY_GAP}clock = '0s'"), 24, "not a clock", "");
    refused(&changed("feed", "fee"), 17, "not a digest", "");
    refused(&changed("acme = ", "'аcme' = "), 7, "not a name", "");
}

#[test]
fn entries_may_not_overlap() {
    refused(
        &changed("[files]", "[files]\n'/out/x' = { readers = ['analyst'] }"),
        12,
        "overlaps `/out/`",
        "",
    );
    refused(
        &changed(r#"writers = ["acme"]"#, "writers = ['acme', 'globex']"),
        12,
        "only one writer",
        "",
    );
    refused(&changed("00be", "00ac"), 8, "have the same key", "");
}

#[test]
fn no_grant_covers_the_isolates_own_paths() {
    for path in ["/", "/programs/", "/programs/average", "/dev/", "/dev/cloister/attest"] {
        refused(
            &changed(r#"reads = ["/in/"]"#, &format!("reads = ['{path}']")),
            21,
            "cannot be granted",
            "",
        );
        refused(
            &changed("[files]", &format!("[files]\n'{path}' = {{ readers = ['acme'] }}")),
            12,
            "cannot be granted",
            "",
        );
    }
    for path in ["/in/../programs/", "//programs/", "/./dev/", "in/", "/in/\0"] {
        assert!(path.parse::<GuestPath>().is_err(), "{path}");
    }
    refused(
        &changed(r#"reads = ["/in/"]"#, "reads = ['/in/*']"),
        21,
        "not a path that a policy can name",
        "",
    );
}

#[test]
fn a_program_cannot_replace_an_input() {
    refused(&changed(r#"["/out/"]"#, "['/in/acme.csv']"), 22, "could overwrite `/in/acme.csv`", "");
    refused(&changed("/out/log.txt", "/in/globex.csv"), 23, "could overwrite", "");
    let beside = changed(r#"["/out/"]"#, "['/in/']");
    assert!(Policy::parse(&beside).is_ok());
    refused(
        &beside.replace(r#"reads = ["/in/"]"#, "reads = ['/in/acme.csv']"),
        22,
        "`/in/globex.csv`",
        "",
    );
}

#[test]
fn a_computation_must_be_able_to_happen() {
    refused(
        &changed(r#"reads = ["/in/"]"#, "reads = ['/in/acm.csv']"),
        21,
        "nothing is ever put there",
        "/in/acme.csv",
    );
    refused(
        &changed(r#"started_by = ["acme", "globex"]"#, "started_by = []"),
        19,
        "nobody may start",
        "",
    );
    refused(&format!("rounds = 2\n{PAY_GAP}runs = 'many'"), 1, "a round ends", "");
    refused(&changed("[trust.insecure_dev]", "[trust]"), 4, "trusts no platform", "");
    refused(&changed("version = 1", "version = 2"), 1, "version 1, not 2", "upgrade");

    let mirror = PAY_GAP
        .split_once("[programs.average]")
        .unwrap()
        .1
        .replace("/out/", "/back/")
        .replace("/in/", "/out/");
    let cycle = changed(r#"["/in/"]"#, "['/in/', '/back/']") + "[programs.mirror]" + &mirror;
    refused(&cycle, 21, "average and mirror wait for each other", "");
}

#[test]
fn endless_text_is_refused() {
    assert!(
        Policy::parse(&"#".repeat(MAX_TEXT_LEN + 1)).unwrap_err().to_string().contains("the limit")
    );
    assert!(Policy::parse(&format!("version = {}", "[".repeat(100_000))).is_err());
}

#[test]
fn a_policy_that_pairs_everything_with_everything_is_refused() {
    let files: String =
        (0..5000).map(|index| format!("'/in/{index}' = {{ writers = ['acme'] }}\n")).collect();
    let program = PAY_GAP.split_once("[programs.average]").unwrap().1;
    let programs: String = (0..200).map(|index| format!("[programs.p{index}]{program}")).collect();
    let error = Policy::parse(&(changed("[files]\n", &format!("[files]\n{files}")) + &programs))
        .unwrap_err();
    assert!(error.to_string().contains("links too many"), "{error}");
}

use cloister_policy::{Name, Policy};

const STORES: &str = include_str!("../vectors/stores.toml");

fn changed(from: &str, to: &str) -> Result<Policy, cloister_policy::Error> {
    assert!(STORES.contains(from), "{from}");
    Policy::parse(&STORES.replacen(from, to, 1))
}

fn order(policy: &Policy) -> Vec<&str> {
    policy.run_order().into_iter().map(Name::as_str).collect()
}

#[test]
fn slips_in_a_store_are_refused_with_their_line() {
    let nitro = format!(
        "[trust.nitro]\nmeasurements = [{{ pcr0 = '{0}', pcr1 = '{0}', pcr2 = '{0}' }}]",
        "11".repeat(48)
    );
    for (from, to, message) in [
        ("stores.\"/cache/\"", "stores.\"/cache\"", "a store is a directory"),
        ("stores.\"/cache/\"", "stores.\"/data/cache/\"", "lies inside `/data/`"),
        ("stores.\"/cache/\"", "stores.\"/out/cache/\"", "lies inside `/out/`"),
        ("stores.\"/cache/\"", "stores.\"/programs/\"", "the isolate's own"),
        ("insecure_rollback = true", "", "put back an older"),
        ("insecure_rollback = true", "insecure_rollback = true\nprograms = true", "two stores"),
        ("programs = true", "insecure_rollback = true", "always refuses"),
        ("programs = true", "program = true", "unknown key"),
        ("8MiB", "8KiB", "needs a cache"),
        ("[authority]\nkey", "[principals.more]\nkey", "names none"),
        ("[trust.insecure_dev]", &nitro, "nitro has no key to seal with"),
        ("insecure_threshold = 1", "insecure_threshold = 3", "only 2 principals"),
        ("writes = [\"/data/db/\"]", "writes = [\"/data/\"]", "could overwrite"),
        ("\"/data/in/\" =", "\"/data/\" =", "one input as a whole"),
        ("\"/cache/\"]\nreads", "\"/cache\"]\nreads", "names a file"),
        ("[principals.globex]\nkey", "[principals.globex]\nrecovery", "exactly one of"),
    ] {
        let error = changed(from, to).unwrap_err();
        assert!(error.to_string().contains(message) && error.line().is_some(), "{to}: {error}");
    }
}

#[test]
fn only_a_reader_that_runs_once_waits_for_a_writer_that_does() {
    assert_eq!(order(&Policy::parse(STORES).unwrap()), ["load", "ask"]);
    assert_eq!(order(&Policy::parse(&format!("{STORES}runs = 'many'")).unwrap()), ["ask", "load"]);
    let sharing = changed("\"/cache/\"]\nreads", "\"/data/db/\"]\nreads").unwrap();
    assert_eq!(order(&sharing), ["ask", "load"]);
    assert!(sharing.conflict(sharing.run_order()[0], sharing.run_order()[1]));
}

#[cfg(feature = "tools")]
#[test]
fn explain_follows_data_through_a_store_that_a_program_only_writes() {
    use cloister_policy::{diff::Difference, explain::Explanation};

    let apart = changed("reads = [\"/data/db/\"]", "").unwrap();
    let sharing = changed("\"/cache/\"]\nreads = [\"/data/db/\"]", "\"/data/db/\"]").unwrap();
    let difference = Difference::between(&apart, &sharing).to_string();
    for path in ["/data/in/", "/data/"] {
        assert!(difference.contains(&format!("globex can now learn from {path}.")), "{difference}");
    }
    let text = Explanation::of(&apart).to_string();
    assert!(
        text.contains("The authority holds the key of /data/")
            && text.contains("older state of /cache/")
    );
}

use cloister_policy::{Destination, Policy};
use proptest::prelude::*;

const SERVICES: &str = include_str!("../vectors/services.toml");

fn changed(from: &str, to: &str) -> Result<Policy, cloister_policy::Error> {
    assert!(SERVICES.contains(from), "{from}");
    Policy::parse(&SERVICES.replacen(from, to, 1))
}

#[test]
fn slips_in_a_service_are_refused_with_their_line() {
    for (from, to, message) in [
        ("https://api", "http://api", "insecure_tcp://"),
        ("https://api", "api", "start it with"),
        ("https://api", "https://*", "whole DNS name"),
        ("https://api", "https://me@api", "whole DNS name"),
        ("/v1", "/v1/../admin", "plain path"),
        (":5432", "", "with a port"),
        ("db.example:5432", "10.0.0.0/8:5432", "only insecure ones"),
        ("fd00::/8", "fd00::1/8", "starts at its first address"),
        ("db.example:5432", "api.example:443", "share a host and a port"),
        ("db.example:5432", "api.example:80", "share a host and a port"),
        ("db.example", "lookup.cloister.internal", "the name of a service"),
        ("isolate://lookup", "isolate://lokup", "no service `lokup`"),
        ("isolate://lookup", "isolate://ask", "no service `ask`"),
        ("[\"globex\"]", "[\"globx\"]", "globx"),
        ("{ http = [\"globex\"] }", "[\"globex\"]", "{ http = "),
        ("listen =", "started_by = ['acme']\nlisten =", "starts by itself"),
        ("aes-gcm", "aes", "unknown choice"),
        ("modules =", "random = 'deny'\nmodules =", "randomness"),
        ("[\"lookup\"]", "[]", "is in no isolate"),
        ("[\"lookup\"]", "['lookup', 'ask']", "already"),
        ("listen =", "reads = ['/in/']\nlisten =", "is in the isolate"),
        ("name =", "rounds = 2\nname =", "round"),
    ] {
        let error = changed(from, to).unwrap_err();
        assert!(error.to_string().contains(message) && error.line().is_some(), "{to}: {error}");
    }
}

#[test]
fn the_spelling_of_a_destination_changes_nothing() {
    let digest = Policy::parse(SERVICES).unwrap().digest();
    for (from, to) in
        [("https://api.example/v1", "HTTPS://API.example:443/v1/"), ("fd00::/8", "FD00:0::0/8")]
    {
        assert_eq!(changed(from, to).unwrap().digest(), digest, "{to}");
    }
}

#[cfg(feature = "tools")]
#[test]
fn explain_follows_an_input_through_a_call_to_each_destination_and_caller() {
    use cloister_policy::{diff::Difference, explain::Explanation};

    let (calling, alone) =
        (Policy::parse(SERVICES).unwrap(), changed("\"isolate://lookup\"", "").unwrap());
    let difference = Difference::between(&alone, &calling).to_string();
    for learner in ["globex", "https://api.example/v1", "tls://db.example:5432", "the host"] {
        assert!(
            difference.contains(&format!("{learner} can now learn from /in/.")),
            "{difference}"
        );
    }
    assert!(
        Explanation::of(&calling)
            .to_string()
            .contains("The host can read and change all that lookup exchanges")
    );
    assert!(Explanation::of(&alone).to_string().contains("They trust acme"));
}

proptest! {
    #[test]
    fn a_destination_reads_back_as_it_was_written(text in "(https|tls|insecure_tcp)://(a|B|\\.|10|0|\\[|\\]|::|:|/|8|%){1,9}(:443|:1)?(/v1)?/?") {
        if let Ok(destination) = text.parse::<Destination>() {
            prop_assert_eq!(destination.to_string().parse().ok(), Some(destination));
        }
    }
}

//! Policies as their authors write them.

mod digest;
mod flow;
mod rules;
mod services;
mod stores;
#[cfg(feature = "tools")]
mod tools;

use cloister_policy::Policy;

const PAY_GAP: &str = include_str!("../vectors/pay-gap.toml");

/// The pay-gap policy with one piece of its text changed.
fn changed(from: &str, to: &str) -> String {
    assert!(PAY_GAP.contains(from), "{from}");
    PAY_GAP.replacen(from, to, 1)
}

/// A second stage, which reads /work/ where the first may write, and reports to the analyst.
fn pipeline() -> Policy {
    let text = changed(r#"writes = ["/out/"]"#, r#"writes = ["/out/", "/work/", "/tmp/"]"#)
        .replace("[files]", "[files]\n'/report' = { readers = ['analyst'] }");
    let second = format!(
        "[programs.a-report]\ndigest = 'sha256:{:064}'\nprovider = 'acme'\nreaders = ['globex']\n\
         started_by = ['analyst']\nreads = ['/work/']\nwrites = ['/report', '/tmp/']",
        7
    );
    Policy::parse(&(text + &second)).unwrap()
}

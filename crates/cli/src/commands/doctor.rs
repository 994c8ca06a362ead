//! `cloister doctor`.

use cloister_host::doctor::{self, Finding};
use cloister_policy::Policy;

use super::serve;
use crate::{args::Common, failure::Failure, output};

pub(super) fn run(common: &Common) -> Result<(), Failure> {
    let policy = Policy::parse("version = 1\nname = 'doctor'\n[trust.insecure_dev]")
        .map_err(Failure::other)?;
    let findings = doctor::examine(serve::start_private(&policy, None));
    let line = |Finding { subject, works, detail }: &Finding| {
        format!("{:<4} {subject:<22} {detail}\n", if *works { "yes" } else { "no" })
    };
    output::report(common, &findings, findings.iter().map(line).collect::<String>())
}

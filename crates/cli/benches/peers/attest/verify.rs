//! The processor time of one verification of recorded evidence, beside Google's libraries.

use cloister_attest::{Evidence, forget_signatures};

use crate::{
    cases::cases,
    table::{Row, cpu_time, medians},
    world::{World, finish, repository},
};

const ROUNDS: usize = 200;

/// The first two are the cases that the peers can read. Cloister refuses both, after every check.
const CASES: [(&str, &str, Option<&str>); 6] = [
    ("snp/milan-vcek-debug", "SEV-SNP", Some("go-sev-guest")),
    ("tdx/v4-debug", "TDX", Some("go-tdx-guest")),
    ("sgx/v3-platform-ca", "SGX", None),
    ("nitro/signed-image", "Nitro", None),
    ("cca/profile-2023", "CCA", None),
    ("tpm/gce-cos-sha256", "TPM with its event log", None),
];

pub(super) fn measure() -> Vec<Row> {
    let (world, cases) = (World::empty(), cases());
    let sources = repository().join("crates/cli/benches/peers/attest/go");
    finish(
        world
            .tool("go")
            .args(["build", "-buildvcs=false", "-o"])
            .arg(world.path("peer"))
            .current_dir(sources),
    )
    .ok();

    let mut rows = Vec::new();
    for (id, name, peer) in CASES {
        let Some(case) = cases.iter().find(|case| case.text("id") == id) else { continue };
        let (evidence, anchors, at) = case.load();
        // From the bytes that a client receives, as the peer starts from bytes too.
        let sent = serde_json::to_vec(&evidence).unwrap();
        let microseconds = |prepare: fn()| {
            let started = cpu_time();
            for _ in 0..ROUNDS {
                prepare();
                let appraisal =
                    serde_json::from_slice::<Evidence>(&sent).unwrap().inspect(None, &anchors, at);
                assert_eq!(appraisal.verdict().is_ok(), case.text("expect") == "accept");
            }
            (cpu_time() - started) * 1e6 / ROUNDS as f64
        };
        let theirs = || {
            let arguments = [
                case.text("platform"),
                case.directory.to_str().unwrap(),
                case.text("at"),
                &ROUNDS.to_string(),
            ];
            finish(world.tool(world.path("peer")).args(arguments))
                .ok()
                .stdout
                .trim()
                .parse()
                .unwrap()
        };
        let [first, again, theirs] = medians(5, || {
            [microseconds(forget_signatures), microseconds(|| ()), peer.map_or(0.0, |_| theirs())]
        });
        let [again, first] = [("a known machine", again), ("the first time", first)]
            .map(|(when, time)| Row::new(format!("{name}, {when}"), time, "µs"));
        rows.extend(match peer {
            Some(peer) => [again.beside(peer, theirs).speedup_of(2.0), first.beside(peer, theirs)],
            None => [again, first],
        });
    }
    rows
}

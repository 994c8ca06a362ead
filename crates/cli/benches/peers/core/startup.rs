//! From starting `serve` to holding a result, through the five commands that it takes.

use crate::{
    table::{Row, medians, seconds},
    world::{World, guest, probe, program, repository},
};

const FILES: &str =
    "[files]\n'/in/acme.csv' = { writers = ['acme'] }\n'/out/' = { readers = ['acme'] }\n";
const GRANTS: &str = "reads = ['/in/']\nstdout = '/out/result'";

pub(super) fn measure() -> Vec<Row> {
    let assets = repository().join("crates/cli/assets/demo");
    let mut world = World::empty();
    world.write("salaries", std::fs::read(assets.join("acme.csv")).unwrap());
    world.write("demo.wasm", wat::parse_file(assets.join("pay_gap.wat")).unwrap());
    let demo =
        program("p", &world.path("demo.wasm"), &format!("args = ['/in/acme.csv']\n{GRANTS}"));

    let programs = [
        ("the demo's program", world.path("demo.wasm"), demo),
        ("a C program with its libc", guest("probe.wasm"), probe("p", "cat /in/acme.csv", GRANTS)),
    ];
    let rows = programs.map(|(name, module, table)| {
        world.agree(&format!("{FILES}{table}"));
        let [time] = medians(11, || {
            world.stop();
            [seconds(|| {
                world.serve();
                world.by("analyst", &format!("put {} /programs/p", module.display())).ok();
                world.by("acme", "put --again salaries /in/acme.csv").ok();
                world.by("acme", "exec p").ok();
                assert!(!world.by("acme", "get /out/result").ok().stdout.is_empty());
            })]
        });
        Row::new(format!("`serve` to first result, {name}"), time * 1e3, "ms").under(100.0)
    });
    rows.into()
}

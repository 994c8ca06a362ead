//! The same modules in Cloister and in Wasmtime's own command.

use std::{fs::File, path::PathBuf, process::Command};

use crate::{
    table::{Row, medians, quickest, seconds},
    world::{World, finish, guest, program, repository},
};

/// In an isolate, beside Wasmtime on tmpfs. The guest times itself.
pub(super) fn files() -> Vec<Row> {
    let (mut world, module) = (super::world_in_memory(), guest("files.wasm"));
    let table = program(
        "files",
        &module,
        "args = ['/work']\nwrites = ['/work/']\nstdout = '/times'\nruns = 'many'",
    );
    world.agree(&format!("[files]\n'/times' = {{ readers = ['acme'] }}\n{table}"));
    world.serve();
    world.by("analyst", &format!("put {} /programs/files", module.display())).ok();

    let mut names = Vec::new();
    let times = medians(15, || {
        world.by("acme", "exec files").ok();
        let ours = world.by("acme", "get /times").ok().stdout;
        let theirs = finish(wasmtime(&world).args(["--dir", ".::/work"]).arg(&module).arg("/work"))
            .ok()
            .stdout;
        let both = ours + &theirs;
        let lines = both.lines().map(|line| line.rsplit_once(' ').unwrap());
        names = lines.clone().map(|(name, _)| name.to_owned()).collect();
        lines.map(|(_, time)| time.parse().unwrap()).collect::<Vec<f64>>()
    });
    let (ours, theirs) = times.split_at(times.len() / 2);
    let row = |(name, (ours, theirs)): (&String, (&f64, &f64))| {
        Row::new(format!("Guest files: {name}"), *ours, "ns")
            .beside("Wasmtime", *theirs)
            .speedup_of(3.0)
    };
    names.iter().zip(ours.iter().zip(theirs)).map(row).collect()
}

/// Whole commands, with compiled code in each one's cache.
pub(super) fn compute() -> Vec<Row> {
    let (world, sources) = (super::world_in_memory(), repository().join("tests/guests"));
    let amalgamation = guest("sources").join("libsqlite3-sys/sqlite3/sqlite3.c");
    let workloads: [(&str, &str, &[&str], PathBuf); 4] = [
        ("SQLite", "sqlite", &[":memory:"], sources.join("sqlite.sql")),
        ("zstd", "zstd", &["9"], amalgamation),
        ("Lua", "lua", &[], sources.join("lua/script.lua")),
        ("Numeric loops", "loops", &["650"], "/dev/null".into()),
    ];
    let rows = workloads.into_iter().flat_map(|(name, file, args, stdin)| {
        let module = guest(&format!("{file}.wasm"));
        let mut commands = [
            world.command("run"),
            world.command("run -C huge-pages=n"),
            wasmtime(&world),
            world.tool(guest(file)),
        ];
        commands[..3].iter_mut().for_each(|command| _ = command.arg(&module));
        commands.iter_mut().for_each(|command| _ = command.args(args));
        let run =
            |command: &mut Command| finish(command.stdin(File::open(&stdin).unwrap())).ok().bytes;

        let outputs = commands.each_mut().map(run);
        assert!(
            outputs.iter().all(|output| *output == outputs[3]),
            "{name} gives different results"
        );
        let [default, equal, wasmtime, native] =
            quickest(41, || commands.each_mut().map(|it| 1e3 * seconds(|| run(it))));
        [
            Row::new(format!("{name}, equal options"), equal, "ms")
                .beside("Wasmtime", wasmtime)
                .speedup_of(0.97),
            Row::new(format!("{name}, defaults"), default, "ms")
                .beside("Wasmtime", wasmtime)
                .speedup_of(1.0),
            Row::new(format!("{name}, beside native code"), default, "ms").beside("native", native),
        ]
    });
    rows.collect()
}

pub(crate) fn wasmtime(world: &World) -> Command {
    let mut command = world.tool(repository().join("target/tools/bin/wasmtime"));
    command.arg("run");
    command
}

//! Large files, small files, random reads and SQLite.

use super::{PLACES, Places, RUN, world_on_disk};
use crate::{
    core::{warm_memory, wasmtime},
    table::{Row, medians, quickest},
    world::{finish, guest},
};

/// Ten times a store's cache.
const MIB: usize = 640;

pub(super) fn throughput() -> Vec<Row> {
    let work = [
        ("write", "large", MIB),
        ("read", "large", MIB),
        ("random", "large", 100_000),
        ("create", "small", 20_000),
    ];
    let rates = medians(5, || {
        let places = Places::new();
        let each = work.map(|(mode, name, count)| {
            PLACES.map(|place| {
                warm_memory((2 * MIB) << 20);
                places.rate(place, mode, name, count)
            })
        });
        each.concat()
    });
    let rows = [
        ("Write 640 MiB and sync", "MiB/s", 2.0),
        ("Read it in order", "MiB/s", 2.0),
        ("Read 4 KiB of it at random", "calls/s", 5.0),
        ("Create files of 1 kB", "files/s", 2.0),
    ];
    let both = rows.into_iter().zip(rates.chunks(3)).flat_map(|((name, unit, target), rates)| {
        [
            Row::new(name, rates[0], unit).beside("gocryptfs", rates[1]).speedup_of(target),
            Row::new(name, rates[0], unit).beside("bare disk", rates[2]),
        ]
    });
    both.collect()
}

/// The guest times itself.
pub(super) fn sqlite() -> Vec<Row> {
    let (module, mut names) = (guest("database.wasm"), Vec::new());
    let times = quickest(11, || {
        let world = world_on_disk();
        let mut commands = [world.command(RUN), wasmtime(&world)];
        commands[1].args(["--dir", ".::/data"]);
        let printed = commands.map(|mut command| {
            rustix::fs::sync();
            warm_memory(512 << 20);
            finish(command.arg(&module).args(["time", "/data/db", "179200"])).ok().stdout
        });
        let lines =
            printed.iter().flat_map(|it| it.lines()).map(|line| line.rsplit_once(' ').unwrap());
        names = lines.clone().map(|(name, _)| name.to_owned()).collect();
        lines.map(|(_, time)| time.parse().unwrap()).collect::<Vec<f64>>()
    });
    let (ours, theirs) = times.split_at(times.len() / 2);
    let row = |(name, (ours, theirs)): (&String, (&f64, &f64))| {
        Row::new(format!("SQLite, 175 MiB: {name}"), *ours, "ms")
            .beside("Wasmtime, plain files", *theirs)
            .speedup_of(1.0 / 1.1)
    };
    names.iter().zip(ours.iter().zip(theirs)).map(row).collect()
}

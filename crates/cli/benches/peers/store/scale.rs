//! Opening large stores, and the space that rewriting takes.

use std::{fs, os::unix::fs::MetadataExt};

use super::{RUN, span, world_on_disk};
use crate::{
    table::{Row, medians, seconds},
    world::{CLOISTER, World, finish, guest},
};

/// Returns the seconds that it took by its own clock, and the most memory of the whole command in MiB.
fn disk(world: &World, line: &str) -> (f64, f64) {
    let line = format!("-f %M {CLOISTER} {RUN} {} {line}", guest("disk.wasm").display());
    let ran = finish(world.tool("/usr/bin/time").args(line.split(' '))).ok();
    (span(&ran.stdout), ran.stderr.lines().last().unwrap().parse::<f64>().unwrap() / 1024.0)
}

/// The whole command, which opens the store for writing, reads once, and commits.
pub(super) fn open() -> Vec<Row> {
    let cases =
        [("10 GiB", "write", 10_240, "read"), ("a million files", "create", 1_000_000, "stat")];
    let rows = cases.into_iter().flat_map(|(name, fill, count, visit)| {
        let [tenth, (world, filling, reading, memory)] = [count / 10, count].map(|count| {
            let world = world_on_disk();
            let [filled, read] =
                [fill, visit].map(|mode| disk(&world, &format!("{mode} /data/all {count}")));
            (world, filled.0, read.0, filled.1.max(read.1))
        });
        // A log that is nearly full takes the longest to replay.
        disk(&world, "append /data/log 450");
        let line = format!("{RUN} {} {visit} /data/all 1", guest("disk.wasm").display());
        let time = || 1e3 * seconds(|| world.run(&line).ok());
        let [warm, cold] = medians(9, || {
            let (warm, file) = (time(), fs::File::open(world.path("vault/sealed.blocks")).unwrap());
            rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
            [warm, time()]
        });
        [
            Row::new(format!("Open {name} and read once"), warm, "ms").under(100.0),
            Row::new("The same, with nothing cached", cold, "ms").under(100.0),
            Row::new(format!("Write {name}"), filling, "s")
                .beside("ten times a tenth", 10.0 * tenth.1),
            Row::new(format!("Visit all of {name}"), reading, "s")
                .beside("ten times a tenth", 10.0 * tenth.2),
            Row::new("Peak memory of either, with a cache of 64 MiB", memory, "MiB"),
        ]
    });
    rows.collect()
}

pub(super) fn space() -> Vec<Row> {
    let world = world_on_disk();
    let mut most = 0.0_f64;
    for line in [
        "write /data/file 512",
        "write /data/file 512",
        "overwrite /data/file 400000",
        "write /data/file 512",
    ] {
        disk(&world, line);
        let blocks = world.path("vault/sealed.blocks").metadata().unwrap().blocks();
        most = most.max(blocks as f64 * 512.0 / f64::from(512 << 20));
    }
    vec![
        Row::new(
            "Space after rewriting 512 MiB five times, in order and at random",
            most,
            "times the data",
        )
        .under(1.3),
    ]
}

//! Stores, beside gocryptfs, the bare disk and Wasmtime.

mod files;
mod scale;
mod syncs;

use std::{fs, path::PathBuf, process::Command};

use crate::{
    Part,
    world::{World, finish, guest, repository},
};

pub(crate) const PARTS: &[Part] = &[
    ("files", files::throughput),
    ("syncs", syncs::measure),
    ("sqlite", files::sqlite),
    ("open", scale::open),
    ("space", scale::space),
];

const RUN: &str = "run --store vault::/data --store-key key";

/// Three places on one disk: a store, a mounted gocryptfs, and a plain directory.
struct Places(World);

#[derive(Clone, Copy)]
enum Place {
    Store,
    Gocryptfs,
    Bare,
}

const PLACES: [Place; 3] = [Place::Store, Place::Gocryptfs, Place::Bare];

impl Places {
    fn new() -> Self {
        let world = world_on_disk();
        ["cipher", "mounted", "bare"]
            .iter()
            .for_each(|name| fs::create_dir(world.path(name)).unwrap());
        world.write("password", "benchmark");
        finish(
            world
                .tool("gocryptfs")
                .args("-q -init -scryptn 10 -passfile password cipher".split(' ')),
        )
        .ok();
        let mount = "-q -nosyslog -passfile password cipher mounted";
        assert!(world.tool("gocryptfs").args(mount.split(' ')).status().unwrap().success());
        Self(world)
    }

    /// The same C program: as Wasm on the store, and natively on the others.
    fn disk(&self, place: Place, mode: &str, name: &str, count: usize) -> Command {
        let (mut command, directory) = match place {
            Place::Store => {
                (self.0.command(&format!("{RUN} {}", guest("disk.wasm").display())), "/data")
            }
            Place::Gocryptfs => (self.0.tool(guest("disk")), "mounted"),
            Place::Bare => (self.0.tool(guest("disk")), "bare"),
        };
        command.args([mode, &format!("{directory}/{name}"), &count.to_string()]);
        command
    }

    /// How many times a second it did that, once the disk has nothing else to do.
    fn rate(&self, place: Place, mode: &str, name: &str, count: usize) -> f64 {
        rustix::fs::sync();
        count as f64 / span(&finish(&mut self.disk(place, mode, name, count)).ok().stdout)
    }
}

impl Drop for Places {
    fn drop(&mut self) {
        finish(self.0.tool("fusermount3").args(["-u", "mounted"])).ok();
    }
}

/// The seconds from the first to the last of the times that `disk` printed.
fn span(printed: &str) -> f64 {
    let times = printed.lines().map(|line| line.parse::<f64>().unwrap());
    times.clone().fold(0.0, f64::max) - times.fold(f64::MAX, f64::min)
}

fn world_on_disk() -> World {
    let parent: PathBuf = repository().join("target/bench");
    fs::create_dir_all(&parent).unwrap();
    World::within(&parent)
}

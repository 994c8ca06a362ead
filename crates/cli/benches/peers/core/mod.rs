//! The main job: starting, moving data, running programs and attesting.

mod engine;
mod handshake;
mod scale;
mod startup;
mod transfer;

use std::path::Path;

pub(crate) use engine::wasmtime;

use crate::{Part, world::World};

pub(crate) const PARTS: &[Part] = &[
    ("startup", startup::measure),
    ("transfer", transfer::measure),
    ("files", engine::files),
    ("compute", engine::compute),
    ("handshake", handshake::measure),
    ("scale", scale::measure),
];

/// A world on tmpfs, so that no disk is measured.
fn world_in_memory() -> World {
    World::within(Path::new("/dev/shm"))
}

/// Touches and frees `size` bytes. In a virtual machine, pages that have lain idle cost several times
/// as much to touch, which would count against whoever is measured first.
pub(crate) fn warm_memory(size: usize) {
    let mut memory = memmap2::MmapMut::map_anon(size).unwrap();
    memory.advise(memmap2::Advice::HugePage).unwrap();
    memory.fill(1);
}

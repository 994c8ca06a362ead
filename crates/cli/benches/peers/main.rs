//! Measures Cloister beside its peers, in one run: `make bench NAME=core`.
//!
//! `NAME=core/files` runs one part, and writes no file.

mod attest;
#[path = "../../tests/services/calling.rs"]
mod calling;
#[path = "../../tests/attestation/cases.rs"]
mod cases;
mod core;
#[path = "../../tests/attestation/forge/mod.rs"]
mod forge;
mod services;
mod store;
mod table;
#[path = "../../tests/cli/world.rs"]
mod world;

use std::{fs, process::ExitCode};

use table::Row;

/// A part of a benchmark: its name, and what measures it.
type Part = (&'static str, fn() -> Vec<Row>);

const BENCHMARKS: [(&str, &[Part]); 4] = [
    ("core", core::PARTS),
    ("attest", attest::PARTS),
    ("store", store::PARTS),
    ("services", services::PARTS),
];

fn main() -> ExitCode {
    let wanted = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    let (name, only) =
        wanted.split_once('/').map_or((&*wanted, None), |(name, part)| (name, Some(part)));
    let Some((_, parts)) = BENCHMARKS.iter().find(|(known, _)| *known == name) else {
        eprintln!("name a benchmark: {}", BENCHMARKS.map(|(name, _)| name).join(", "));
        return ExitCode::from(2);
    };

    println!("{}", table::HEADER);
    let chosen = parts.iter().filter(|(part, _)| only.is_none_or(|only| only == *part));
    let rows: Vec<_> =
        chosen.flat_map(|(_, measure)| measure()).inspect(|row| println!("{row}")).collect();
    if only.is_none() {
        let directory = world::repository().join("target/bench");
        fs::create_dir_all(&directory).unwrap();
        fs::write(
            directory.join(format!("{name}.json")),
            serde_json::to_string_pretty(&rows).unwrap(),
        )
        .unwrap();
    }
    ExitCode::SUCCESS
}

//! Large jobs beside a tenth of them. The figure is the cost per unit, which should not grow.

use std::{fs::File, io::Write};

use super::{transfer::peak_mib, warm_memory, world_in_memory};
use crate::{
    table::{Row, seconds},
    world::{World, guest, noise, probe, program},
};

const FILES: &str = "[files]\n'/in/' = { writers = ['acme'] }\n'/out/' = { readers = ['acme'] }\n";
const GRANTS: &str = "reads = ['/in/']\nwrites = ['/out/']";

/// The seconds that a job of some size takes, and the isolate's peak memory in MiB.
type Job = fn(usize) -> [f64; 2];

pub(super) fn measure() -> Vec<Row> {
    let jobs: [(&str, usize, Job); 3] = [
        ("A program of 100 MB, all code", 100_000_000, large_program),
        ("An input of 4 GiB, put, copied and got", 4 << 30, large_input),
        ("100,000 files, put, copied and got", 100_000, many_files),
    ];
    let rows = jobs.into_iter().flat_map(|(name, size, job)| {
        let ([small_time, small_memory], [time, memory]) = (job(size / 10), job(size));
        let peer = "10 × a tenth";
        [
            Row::new(name, time, "s").beside(peer, 10.0 * small_time).speedup_of(0.7),
            Row::new(format!("{name}: isolate's memory"), memory, "MiB")
                .beside(peer, 10.0 * small_memory)
                .speedup_of(0.7),
        ]
    });
    rows.collect()
}

fn large_program(size: usize) -> [f64; 2] {
    let mut world = world_in_memory();
    world.write("p.wasm", module_of(size));
    world.agree(&program("p", &world.path("p.wasm"), ""));
    world.serve();
    warm_memory(2 << 30);
    let time = seconds(|| {
        (world.by("analyst", "put p.wasm /programs/p").ok(), world.by("acme", "exec p").ok())
    });
    [time, peak_mib(&world.isolate_process()).unwrap()]
}

fn large_input(size: usize) -> [f64; 2] {
    let world = world_in_memory();
    world.write("in/data", "");
    let (mut file, piece) = (File::create(world.path("in/data")).unwrap(), noise(size / 64));
    (0..64).for_each(|_| file.write_all(&piece).unwrap());
    mirror(world, 1)
}

fn many_files(count: usize) -> [f64; 2] {
    let world = world_in_memory();
    (0..count).for_each(|number| world.write(&format!("in/{number}"), noise(500 + number % 1000)));
    mirror(world, count)
}

fn mirror(mut world: World, files: usize) -> [f64; 2] {
    world.agree(&format!("{FILES}{}", probe("p", "mirror /in /out", GRANTS)));
    world.serve();
    world.by("analyst", &format!("put {} /programs/p", guest("probe.wasm").display())).ok();
    let time = ["put in /in/", "exec p --receipt receipt", "get /out/ out"].map(|line| {
        warm_memory(6 << 30);
        seconds(|| world.by("acme", line).ok())
    });
    let memory = peak_mib(&world.isolate_process()).unwrap();
    world.stop();
    assert_eq!(std::fs::read_dir(world.path("out")).unwrap().count(), files);
    world.run("verify receipt receipt --input out --output in").ok();
    [time.iter().sum(), memory]
}

/// A module of about `size` bytes: functions of a thousand bytes that load, compute and store.
fn module_of(size: usize) -> Vec<u8> {
    // Five bytes, which LEB128 allows for any 32-bit number.
    let number = |value: usize| {
        (0..5).map(move |byte| (value >> (7 * byte)) as u8 & 0x7f | if byte < 4 { 0x80 } else { 0 })
    };
    let counted =
        |count: usize, items: &[u8]| number(count).chain(items.iter().copied()).collect::<Vec<_>>();
    let section = |id: u8, content: Vec<u8>| [vec![id], counted(content.len(), &content)].concat();

    let count = size / 1000;
    let body = |function: usize| {
        let step = |step: usize| {
            let load = [0x20, 0, 0x20, 0, 0x28, 2, (4 * (step % 32)) as u8, 0x41].into_iter();
            load.chain(number(function * 64 + step)).chain([0x73, 0x22, 0, 0x36, 2, 0])
        };
        let code: Vec<_> = [1, 1, 0x7f]
            .into_iter()
            .chain((0..if function == 0 { 0 } else { 52 }).flat_map(step))
            .chain([0x0b])
            .collect();
        counted(code.len(), &code)
    };
    [
        b"\0asm\x01\0\0\0".to_vec(),
        section(1, vec![1, 0x60, 0, 0]),
        section(3, counted(count, &vec![0; count])),
        section(5, vec![1, 0, 1]),
        section(7, b"\x01\x06_start\0\0".to_vec()),
        section(10, counted(count, &(0..count).flat_map(body).collect::<Vec<_>>())),
    ]
    .concat()
}

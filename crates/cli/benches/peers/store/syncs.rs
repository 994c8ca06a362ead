//! Writes of 4 KiB, each of which is synced.

use std::{
    process::{Command, Stdio},
    sync::Arc,
    thread,
};

use cloister_fs::{Clock, New};
use cloister_host::store::{Location, Options};

use super::{Place, Places, span};
use crate::{
    table::{Row, medians, seconds},
    world::{Daemon, Ran, World, guest, program},
};

const ALONE: usize = 3000;
const WRITERS: usize = 16;
const EACH: usize = 1000;

pub(super) fn measure() -> Vec<Row> {
    let mut places = Places::new();
    let _authority = serve(&mut places.0);
    let (world, mut rows) = (&places.0, Vec::new());
    world.by("acme", "exec write").ok();
    for place in [Place::Store, Place::Bare] {
        places.rate(place, "write", "write", 16);
    }
    for (mode, file, what) in
        [("append", "append", "appends"), ("overwrite", "write", "overwrites")]
    {
        let [key_file, authority, bare] = medians(9, || {
            [
                places.rate(Place::Store, mode, file, ALONE),
                ALONE as f64 / in_isolate(world, &[mode.into()]),
                places.rate(Place::Bare, mode, file, ALONE),
            ]
        });
        for (holder, rate) in [("key file", key_file), ("authority", authority)] {
            rows.push(
                Row::new(format!("Synced {what}, one writer, {holder}"), rate, "writes/s")
                    .beside("bare disk", bare)
                    .speedup_of(0.45),
            );
        }
    }

    let names: Vec<_> = (0..WRITERS).map(|writer| format!("writer-{writer}")).collect();
    let [key_file, authority, gocryptfs] = medians(7, || {
        let natively = names.iter().map(|name| places.disk(Place::Gocryptfs, "append", name, EACH));
        [in_threads(world), in_isolate(world, &names), span(&all_at_once(natively))]
            .map(|time| (WRITERS * EACH) as f64 / time)
    });
    for (holder, rate) in [("key file", key_file), ("authority", authority)] {
        rows.push(
            Row::new(format!("Synced appends, 16 writers, {holder}"), rate, "writes/s")
                .beside("gocryptfs", gocryptfs)
                .speedup_of(2.0),
        );
    }
    rows
}

/// An isolate with a program for each writer, and its authority on the same machine and disk.
fn serve(world: &mut World) -> Daemon {
    let pin = format!("[authority]\nkey = '{}'\n", world.run("authority init").ok().stdout.trim());
    let authority = world.daemon("authority serve --listen 127.0.0.1:0", "authority.log");
    let table = |name: &str, mode: &str, file: &str, count: usize| {
        let grants = format!(
            "args = ['{mode}', '/data/{file}', '{count}']\nwrites = ['/data/{file}']\nstdout = '/times/{name}'\nruns = 'many'"
        );
        program(name, &guest("disk.wasm"), &grants)
    };
    let mut tables = table("write", "write", "write", 16)
        + &table("append", "append", "append", ALONE)
        + &table("overwrite", "overwrite", "write", ALONE);
    tables.extend(
        (0..WRITERS)
            .map(|it| format!("writer-{it}"))
            .map(|name| table(&name, "append", &name, EACH)),
    );
    world.agree(&format!(
        "[stores.'/data/']\n[files]\n'/times/' = {{ readers = ['acme'] }}\n{pin}{tables}"
    ));
    world.serve_with(&format!("--state host --authority {}", authority.address));
    for name in world.policy().programs.keys() {
        world.by("analyst", &format!("put {} /programs/{name}", guest("disk.wasm").display())).ok();
    }
    authority
}

fn in_isolate(world: &World, programs: &[String]) -> f64 {
    all_at_once(programs.iter().map(|name| world.command(&format!("-k acme.key exec {name}"))));
    span(
        &programs
            .iter()
            .map(|name| world.by("acme", &format!("get /times/{name}")).ok().stdout)
            .collect::<String>(),
    )
}

fn all_at_once(commands: impl Iterator<Item = Command>) -> String {
    rustix::fs::sync();
    let running: Vec<_> = commands
        .map(|mut it| it.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
        .collect();
    running
        .into_iter()
        .map(|child| Ran::from(child.wait_with_output().unwrap()).ok().stdout)
        .collect()
}

/// `run` has one program, and WASI no threads, so these writers call the library.
fn in_threads(world: &World) -> f64 {
    let directory = tempfile::tempdir_in(world.path("")).unwrap();
    let location =
        Location { directory: directory.path().join("vault"), key: directory.path().join("key") };
    let store = location.open(Options::default()).unwrap();
    let root = store.files(cloister_store::Grants::all(), 0, Arc::new(Clock::denied()));
    rustix::fs::sync();
    seconds(|| {
        thread::scope(|scope| {
            for file in
                (0..WRITERS).map(|writer| root.create(&writer.to_string(), New::File).unwrap())
            {
                scope.spawn(move || {
                    (0..EACH)
                        .for_each(|_| file.append(&[1; 4096]).and_then(|_| file.sync()).unwrap())
                });
            }
        })
    })
}

//! `run --store` and the `store` commands.

use std::{fs, io::BufRead, process::Stdio};

use crate::{
    site::shell,
    world::{CLOISTER, Daemon, Ran, World, eventually, finish, guest, noise},
};

fn probe_line(flags: &str, steps: &str) -> String {
    format!(
        "run --store vault::/data --store-key key {flags} {} {steps}",
        guest("probe.wasm").display()
    )
}

fn probe(world: &World, steps: &str) -> Ran {
    world.run(&probe_line("", steps))
}

fn store(world: &World, command: &str, rest: &str) -> Ran {
    world.run(&format!("store {command} vault {rest} --store-key key"))
}

#[test]
fn files_outlive_the_run_and_the_disk_shows_nothing_of_them() {
    let world = World::empty();
    let first = probe(
        &world,
        "mkdir /data/PAYROLL write /data/PAYROLL/ALICE SALARY-100 mv /data/PAYROLL /data/MOVED",
    )
    .ok();
    assert!(first.stderr.contains("without that file, the store is lost"));
    shell(
        &world,
        "test $(stat -c %a key) = 600; ! grep -raE 'PAYROLL|ALICE|SALARY|MOVED' vault key; mv vault moved; cp -r moved vault",
    );
    assert_eq!(probe(&world, "cat /data/MOVED/ALICE").ok().prints("SALARY-100").stderr, "");
    assert_eq!(fs::read_dir(world.path("vault")).unwrap().count(), 1);
}

#[test]
fn import_and_export_give_back_the_same_tree() {
    let world = World::empty();
    world.write("tree/large", noise(5 << 20));
    world.write("tree/sub/d\u{e9}j\u{e0} \u{1b}[2Jvu", "text");
    shell(
        &world,
        "mkdir tree/empty; : > tree/nothing; ln -s sub tree/link; touch -d 2001-02-03 tree/large; truncate -s 3M tree/holes",
    );
    store(&world, "import", "tree").ok().prints("in 5 files");
    let listing = store(&world, "ls", "").ok().prints("5242880  /large").prints("/empty/").stdout;
    assert!(!listing.contains('\u{1b}'));
    assert_eq!(store(&world, "check", "--json").json()["files"], 5);
    store(&world, "export", "copy").ok();
    shell(
        &world,
        "diff -r --no-dereference tree copy; test $(stat -c %Y copy/large) = $(stat -c %Y tree/large)",
    );
    store(&world, "export", "copy").fails(1, "nothing is replaced");

    world.write("large", "replaced");
    store(&world, "import", "large").ok();
    store(&world, "import", "large /new/deep/").ok();
    store(&world, "import", "large /renamed").ok();
    probe(&world, "cat /data/large cat /data/new/deep/large")
        .ok()
        .prints("replacedcat: ok\nreplacedcat: ok");
    store(&world, "export", "one /renamed").ok();
    assert_eq!(world.read("one"), "replaced");
    store(&world, "rm", "/sub").fails(1, "not empty");
    store(&world, "rm", "/link").ok();
    store(&world, "rm", "-r /sub").ok().prints("removed 2");
    shell(&world, "mkdir odd into; ln -s /etc odd/absolute; truncate -s 300M odd/sparse");
    store(&world, "import", "odd").fails(1, "odd/absolute");
    store(&world, "export", "into /renamed").ok();
    shell(&world, "test -f into/renamed; test $(stat -c %s vault/sealed.blocks) -lt 30000000");
    store(&world, "ls", "/absent").fails(1, "no such file");
    store(&world, "import", "large /../escape").fails(1, "leads out");
}

#[test]
fn a_rollback_is_refused_until_its_root_is_accepted() {
    let world = World::empty();
    probe(&world, "write /data/file old").ok();
    shell(&world, "cp -r vault backup; cp key key.backup");
    probe(&world, "write /data/file new").ok();
    shell(&world, "mv vault latest");
    probe(&world, "ls /data").fails(3, "has been deleted");
    assert!(!world.path("vault").exists());

    let accept = |refusal: Ran| {
        store(
            &world,
            "accept",
            &format!("--root {}", refusal.stderr.split_whitespace().last().unwrap()),
        )
        .ok()
    };
    shell(&world, "cp -r backup vault");
    store(&world, "accept", &format!("--root 3:{:064}", 0)).fails(3, "found");
    accept(probe(&world, "ls /data").fails(3, "has been rolled back"));
    probe(&world, "cat /data/file").ok().prints("old");

    // The key file is the one from the backup.
    shell(&world, "rm -r vault; mv latest vault; cp key.backup key");
    accept(store(&world, "check", "").fails(3, "not in the state that its key holder knows"));
    probe(&world, "cat /data/file").ok().prints("new");
}

#[test]
fn damage_is_an_error_and_export_saves_the_rest() {
    let world = World::empty();
    world.write("tree/large", noise(3 << 20));
    world.write("tree/small", "sound");
    store(&world, "import", "tree").ok();
    shell(&world, "cp key key.backup; touch more");
    store(&world, "import", "more").ok();
    shell(&world, "mv key.backup key");
    let refusal = store(&world, "check", "").fails(3, "store accept").stderr;
    shell(&world, "printf xx | dd of=vault/sealed.blocks bs=1 seek=5000000 conv=notrunc");
    store(&world, "accept", &format!("--root {}", refusal.split_whitespace().last().unwrap())).ok();
    store(&world, "check", "").fails(3, "/large");
    store(&world, "export", "saved").fails(3, "/large");
    assert_eq!(shell(&world, "ls -A saved").stdout, "more\nsmall\n");
    probe(&world, "copy /data/large /data/copy")
        .fails(3, "changed, swapped or lost")
        .prints("I/O error");
}

#[test]
fn slips_are_refused_and_destroy_nothing() {
    let world = World::empty();
    probe(&world, "write /data/file content").ok();
    let run =
        |flags: &str| world.run(&format!("run {flags} {} ls .", guest("probe.wasm").display()));
    world.write("plain/notes", "text");
    run("--store other::/data --store-key other.key").ok();
    run("--store vault::/data").fails(2, "needs one --store-key");
    run("--store vault::/data --store-key typo").fails(2, "there is no key file");
    run("--store vault::/data --store-key other.key").fails(3, "under another key");
    run("--store vault::/data --store-key plain/notes").fails(2, "not a store's key file");
    run("--store plain::/data --store-key new.key").fails(2, "holds other files");
    run("--store new::/data --store-key new/key").fails(2, "in the store's own directory");
    world.run("store ls absent --store-key key").fails(2, "there is no store");
    assert!(["typo", "new.key", "new", "absent"].iter().all(|name| !world.path(name).exists()));
    probe(&world, "cat /data/file").ok().prints("content");
}

#[test]
fn a_second_writer_is_refused_and_what_nobody_synced_is_written_back() {
    let world = World::empty();
    let line = probe_line("", "write /data/file unsynced sleep 600");
    let mut first = Daemon {
        address: String::new(),
        process: world.command(&line).stdout(Stdio::piped()).spawn().unwrap(),
    };
    std::io::BufReader::new(first.process.stdout.as_mut().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    let key = fs::read(world.path("key")).unwrap();
    probe(&world, "ls /data").fails(1, "in use by another process");
    store(&world, "check", "").fails(1, "in use by another process");
    eventually(|| fs::read(world.path("key")).unwrap() != key);
    drop(first);
    probe(&world, "cat /data/file").ok().prints("unsynced");
}

#[test]
fn a_torn_update_of_the_key_file_costs_nothing() {
    let world = World::empty();
    for _ in 0..2 {
        probe(&world, "write /data/file content sync /data write /data/other x").ok();
        let mut key = fs::read(world.path("key")).unwrap();
        let count =
            |block: usize| u64::from_le_bytes(key[block * 4096 + 32..][..8].try_into().unwrap());
        let latest = if count(1) > count(2) { 1 } else { 2 };
        key[latest * 4096..][..512].fill(0x55);
        world.write("key", key);
        store(&world, "ls", "").ok().prints("/other");
    }
}

#[test]
fn a_program_cannot_reach_the_key_through_a_directory() {
    let world = World::empty();
    let steps = "cat /here/key rm /here/key link /here/key /here/alias write /here/vault/sealed.blocks x mv /here/vault /here/gone";
    let said = world.run(&probe_line("--dir .::/here", steps)).ok().stdout;
    assert_eq!(said.matches("Permission denied").count(), 5, "{said}");
}

#[test]
fn a_full_disk_is_a_clean_error() {
    let world = World::empty();
    let script = format!(
        "mount -t tmpfs -o size=24m none vault; {CLOISTER} {}; {CLOISTER} {}; {CLOISTER} store check vault --store-key key",
        probe_line("", "write /data/first kept fill /data/filler sync /data"),
        probe_line("", "cat /data/first rm /data/filler write /data/last again"),
    );
    fs::create_dir(world.path("vault")).unwrap();
    finish(world.tool("unshare").args(["--map-root-user", "--mount", "sh", "-ec", &script]))
        .ok()
        .prints("fill: No space left on device\nsync: ok\nkeptcat: ok\nrm: ok\nwrite: ok\nthe store is sound");
}

#[test]
fn a_drafted_policy_has_the_store_and_can_be_rehearsed() {
    let world = World::empty();
    world
        .run(&probe_line("--draft-policy cloister.toml", "write /data/file kept cat /data/file"))
        .ok();
    fs::copy(guest("probe.wasm"), world.path("probe.wasm")).unwrap();
    world.run("rehearse").ok().prints("keptcat: ok");
}

#[test]
fn an_interrupted_run_keeps_what_it_wrote() {
    let world = World::empty();
    let mut run = world
        .command(&probe_line("", "write /data/file unsynced sleep 600"))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    std::io::BufReader::new(run.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    shell(&world, &format!("kill -TERM {}", run.id()));
    assert_eq!(run.wait().unwrap().code(), Some(143));
    probe(&world, "cat /data/file").ok().prints("unsynced");
}

#[test]
fn only_what_looks_like_the_lock_of_a_dead_sqlite_is_removed() {
    let world = World::empty();
    world.write("tree/db", "SQLite format 3\0");
    world.write("tree/notes", "text");
    store(&world, "import", "tree").ok();
    let steps =
        "mkdir /data/db.lock mkdir /data/db.lock mkdir /data/notes.lock mkdir /data/alone.lock";
    probe(&world, steps).ok().prints("mkdir: ok\nmkdir: File exists\nmkdir: ok\nmkdir: ok");
    probe(&world, steps)
        .ok()
        .prints("mkdir: ok\nmkdir: File exists\nmkdir: File exists\nmkdir: File exists");
}

//! `cloister run`.

use std::{fs, os::unix::fs::symlink};

use crate::world::{Ran, World, finish, guest};

fn probe(world: &World, flags: &str, steps: &str) -> Ran {
    world.run(&format!("run {flags} {} {steps}", guest("probe.wasm").display()))
}

#[test]
fn it_takes_wasmtimes_flags_and_returns_the_guests_code() {
    let world = World::empty();
    world.write("data/file", "text ");
    let flags = "--dir data --dir data::/renamed --env A=b=c --env CLOISTER_STATE --env UNSET";
    let ran = probe(
        &world,
        flags,
        "cat data/file append /renamed/file more env A env PATH env CLOISTER_STATE exit 7",
    )
    .fails(7, "");
    assert_eq!(
        ran.stdout,
        format!(
            "text cat: ok\nappend: ok\nb=c env: ok\nunset env: ok\n{} env: ok\n",
            world.path("state").display()
        )
    );
    assert_eq!(world.read("data/file"), "text more");

    probe(&world, "", "env --json env -p exit 256")
        .fails(1, "")
        .prints("unset env: ok\nunset env: ok");
    probe(&world, "", "crash").fails(134, "in secret_function");
    probe(&world, "-W timeout=100ms", "spin").fails(134, "time limit of 100ms");
    probe(&world, "-W max-memory-size=16777216", "hoard").fails(134, "memory limit of 16MiB");
    probe(&world, "--tmp /t -W max-tmp-size=1MiB", "fill /t/file").fails(134, "file limit of 1MiB");
    probe(&world, "-W fuel=1", "").fails(2, "not supported");
    probe(&world, "--dir absent", "").fails(1, "absent cannot be given to the program");
}

#[test]
fn a_guest_cannot_leave_its_directory() {
    let world = World::empty();
    world.write("secret", "SECRET");
    world.write("given/file", "");
    symlink("../secret", world.path("given/relative")).unwrap();
    symlink(world.path("secret"), world.path("given/absolute")).unwrap();
    symlink("..", world.path("given/up")).unwrap();
    let steps = "cat ../secret cat relative cat absolute cat up/secret write relative x write up/new x link up/secret hard mv file ../moved touch relative";
    let stdout = probe(&world, "--dir given::/", steps).ok().stdout;
    assert_eq!(stdout.matches("Operation not permitted").count(), 9, "{stdout}");
    assert_eq!(world.read("secret"), "SECRET");
}

#[test]
fn a_copy_in_memory_leaves_the_original_alone() {
    let world = World::empty();
    world.write("given/sub/file", "old ");
    probe(&world, "--tmp given::/t", "append /t/sub/file new cat /t/sub/file")
        .ok()
        .prints("old newcat: ok");
    assert_eq!(world.read("given/sub/file"), "old ");
}

#[test]
fn compiled_code_is_cached_out_of_a_guests_reach() {
    let world = World::empty();
    probe(&world, "", "").ok();
    let cached =
        fs::read_dir(world.path("cache/cloister/compiled")).unwrap().next().unwrap().unwrap();
    let written = cached.metadata().unwrap().modified().unwrap();

    let steps = "ls cache/cloister/compiled write cache/cloister/compiled/x x mv cache/cloister/compiled away mv cache away";
    assert_eq!(
        probe(&world, "--dir .::/", steps).ok().stdout.matches("Permission denied").count(),
        4
    );
    assert_eq!(
        cached.path().metadata().unwrap().modified().unwrap(),
        written,
        "it was used, not rebuilt"
    );

    fs::write(cached.path(), "damaged").unwrap();
    probe(&world, "", "exit 3").fails(3, "");
}

#[test]
fn a_drafted_policy_allows_the_same_run() {
    let world = World::empty();
    for name in ["in/a", "in/b", "work/given", "top", "unused/file", "out/.keep"] {
        world.write(name, format!("{name} "));
    }
    let steps = "stdin ls /in cat /in/a copy work/given work/made copy top result mkdir /out/sub write /out/sub/x y write /t/x y env A";
    let mut command = world.command(&format!(
        "run --draft-policy cloister.toml --dir . --tmp /t --env A=b {} {steps}",
        guest("probe.wasm").display()
    ));
    let trial = finish(command.stdin(fs::File::open(world.path("top")).unwrap())).ok().stdout;

    let policy = world.policy();
    let paths = |paths: &std::collections::BTreeSet<_>| {
        paths.iter().map(ToString::to_string).collect::<Vec<String>>()
    };
    assert_eq!(paths(&policy.programs["probe"].reads), ["/in/", "/top", "/work/given"]);
    assert_eq!(paths(&policy.programs["probe"].writes), ["/out/", "/result", "/t/", "/work/"]);

    world
        .run(&format!(
            "rehearse . --put top::/stdio/stdin --put {}::/programs/probe",
            guest("probe.wasm").display()
        ))
        .ok();
    assert_eq!(world.read("rehearsal/stdio/stdout"), trial);
    assert_eq!(
        ["work/made", "result", "out/sub/x"].map(|name| world.read(&format!("rehearsal/{name}"))),
        ["work/given ", "top ", "y"]
    );
    probe(&world, "--draft-policy cloister.toml", "").fails(1, "already exists");
}

#[test]
fn a_draft_covers_what_was_only_looked_at_and_names_what_it_cannot_allow() {
    let world = World::empty();
    for name in ["data/seen", "data/appended", "data/moved", "data/overwritten"] {
        world.write(name, "old");
    }
    let steps = "mtime data/seen append data/appended x mv data/moved data/new write data/overwritten x mkdir top";
    let stderr = probe(&world, "--draft-policy cloister.toml --dir . --env CLOISTER_STATE", steps)
        .ok()
        .stderr;
    for warning in [
        "changed /data/appended",
        "changed /data/moved",
        "made /top/",
        "CLOISTER_STATE is left out",
    ] {
        assert!(stderr.contains(warning), "{stderr}");
    }
    let program = &world.policy().programs["probe"];
    assert!(!stderr.contains("overwritten") && program.env.is_empty());
    assert_eq!(program.reads, ["/data/seen".parse().unwrap()].into());
}

//! Files and directories, in and out.

use std::{fs, io::Write, os::unix::fs::symlink, process::Stdio};

use cloister_policy::Digest;

use crate::{
    FILES, GRANTS, ready,
    wiretap::Wiretap,
    world::{CLOISTER, World, finish, guest, noise, probe, program},
};

const DROP_BOX: &str = "[files]\n'/box/' = { writers = ['acme'], readers = ['globex'] }";

#[test]
fn a_directory_arrives_as_it_left() {
    let world = World::serving(DROP_BOX);
    for name in ["a b/ü%2f?#.txt", "a b/deep/er/empty", "a b.txt", "a", "line\nbreak", "-dash"] {
        world.write(&format!("sent/{name}"), noise(name.len() % 3 * 200_000));
    }
    world.write("sent/large", noise(9_000_001));
    fs::create_dir(world.path("sent/nothing")).unwrap();

    world.by("acme", "put sent /box").ok().prints("7 files");
    world.by("globex", "get /box got").ok();
    finish(world.tool("diff").args(["-r", "sent", "got"])).ok();
    assert!(world.by("globex", "get /box/large").ok().bytes == noise(9_000_001));
    world.by("globex", "get /box/").fails(2, "is a directory");
    world.by("globex", "get /box/a into/").ok();
    assert!(world.path("into/a").is_file());
}

#[test]
fn a_broken_upload_leaves_nothing_and_can_be_repeated() {
    let world = World::serving(DROP_BOX);
    world.write("sent/first", "small");
    world.write("sent/second", noise(20_000_000));
    let cut = Wiretap::before(&world.address, 1_000_000);
    for line in ["put sent /box/", "put sent/second /box/file"] {
        world
            .by("acme", &format!("-i {} {line}", cut.address))
            .fails(1, "the connection to the isolate broke");
        world.by("globex", "get /box/ got").fails(1, "there is nothing at");
    }

    let mut piped = world
        .command("-k acme.key put - /box/file")
        .stdin(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    piped.stdin.as_mut().unwrap().write_all(&noise(2_000_000)).unwrap();
    piped.kill().and_then(|()| piped.wait()).unwrap();
    world.by("acme", "put sent /box/").ok();
}

#[test]
fn a_stream_that_fails_is_not_taken_for_whole() {
    let world = World::serving(DROP_BOX);
    let unreadable = fs::File::open(world.path("")).unwrap();
    finish(world.command("-k acme.key put - /box/file").stdin(unreadable))
        .fails(1, "Is a directory");
    world.by("acme", "status").ok().prints("is missing");

    world.write("sent", noise(700_000));
    finish(
        world
            .command("-k acme.key put - /box/file")
            .stdin(fs::File::open(world.path("sent")).unwrap()),
    )
    .ok();
    assert!(world.by("globex", "get /box/file").ok().bytes == noise(700_000));
}

#[test]
fn a_broken_download_leaves_what_was_there() {
    let world = World::serving(DROP_BOX);
    world.write("sent", noise(5_000_000));
    world.by("acme", "put sent /box/").ok();
    world.write("got/sent", "old");
    let cut = Wiretap::before(&world.address, 1_000_000);
    for line in ["get /box/sent got/sent", "get --force /box/ got"] {
        world.by("globex", &format!("-i {} {line}", cut.address)).fails(1, "broke");
    }
    assert_eq!(
        (world.read("got/sent"), fs::read_dir(world.path("got")).unwrap().count()),
        ("old".into(), 1)
    );
}

#[test]
fn a_wrong_program_names_the_file_and_both_digests() {
    let mut world = World::with_policy(&probe("p", "", ""));
    world.serve();
    world.write("other.wasm", "other");
    let pinned = Digest::of(fs::read(guest("probe.wasm")).unwrap());
    let message = format!(
        "other.wasm is not the program that the policy pins at /programs/p\n  pinned  {pinned}\n  file    {}",
        Digest::of("other")
    );
    world.by("analyst", "put other.wasm /programs/p").fails(4, &message);
    world.by("acme", "exec p").fails(1, "/programs/p is missing");
}

#[test]
fn the_isolate_takes_no_native_code_even_if_it_is_pinned() {
    let mut world = World::empty();
    world.run(&format!("run {}", guest("probe.wasm").display())).ok();
    let compiled = fs::read_dir(world.path("cache/cloister/compiled"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    world.agree(&program("p", &compiled, ""));
    world.serve();
    world
        .by("analyst", &format!("put {} /programs/p", compiled.display()))
        .fails(1, "not a WebAssembly module");
    world.run(&format!("run {}", compiled.display())).fails(1, "not a WebAssembly module");
}

#[test]
fn get_writes_nothing_outside_local() {
    let world = ready(
        "mkdir /out/linked write /out/linked/x evil write /out/file evil symlink ../../escape /out/up symlink file /out/alias",
        "",
    );
    world.by("acme", "exec p").ok();
    world.write("outside/file", "mine");
    fs::create_dir(world.path("got")).unwrap();
    symlink("../outside", world.path("got/linked")).unwrap();
    symlink("../outside/file", world.path("got/file")).unwrap();

    world.by("acme", "get --force /out/ got").fails(1, "got/linked is in the way");
    fs::remove_file(world.path("got/linked")).unwrap();
    world.by("acme", "get --force /out/ got").ok();
    assert_eq!(
        (world.read("outside/file"), fs::read_dir(world.path("outside")).unwrap().count()),
        ("mine".into(), 1)
    );
    assert!(
        fs::read_dir(world.path("got")).unwrap().all(|entry| !entry.unwrap().path().is_symlink())
    );
    assert_eq!(world.read("got/alias"), "evil");
}

#[test]
fn a_program_cannot_choose_a_name_that_replaces_a_local_file() {
    let world = ready("write /out/acme.key evil", "");
    world.by("acme", "exec p").ok();
    world.by("acme", "get /out/ .").fails(1, "acme.key is in the way");
    assert!(!world.path("log").exists());
    world.by("acme", "get /out/ got").ok();
    world.by("acme", "get /out/ got").ok();
}

#[test]
fn put_follows_no_link_inside_a_directory() {
    let world = World::serving(DROP_BOX);
    world.write("sent/file", "x");
    symlink("../acme.key", world.path("sent/link")).unwrap();
    world.by("acme", "put sent /box/").fails(1, "sent/link cannot be sent");
}

#[test]
fn writers_who_share_a_directory_cannot_meet() {
    let files = FILES.replace(
        "'/in/acme' = { writers = ['acme'] }\n'/in/globex' = { writers = [",
        "'/in/' = { writers = ['acme', ",
    );
    let world =
        World::serving(&format!("{files}{}", probe("p", "ls /in cat /in/globex/upload", GRANTS)));
    world.put("acme", "x", "/in/globex/upload").fails(4, "you may put /in/acme/");
    world.put("acme", "from acme ", "/in/").ok().prints("/in/acme/upload");
    world.by("acme", "exec p").fails(1, "/in/globex/ is missing, from globex");
    world.put("globex", "from globex ", "/in/").ok();
    world.by("acme", "exec p").ok();
    assert_eq!(
        world.by("acme", "get /out/log").ok().stdout,
        "acme globex ls: ok\nfrom globex cat: ok\n"
    );
}

#[test]
fn a_programs_names_and_output_cannot_drive_a_terminal() {
    let table = program(
        "p",
        &guest("probe.wasm"),
        r#"args = ["write", "/out/\u001b[2J\u009b\u202e", "x", "write", "/out/text", "\u001b]0;title\u0007"]"#,
    );
    let world = World::serving(&format!("{FILES}{table}writes = ['/out/']"));
    world.by("acme", "exec p").ok();
    for line in ["ls", "ls --json", "get /out/text"] {
        let on_terminal = finish(world.tool("script").args([
            "-qec",
            &format!("{CLOISTER} -k acme.key {line}"),
            "/dev/null",
        ]))
        .ok()
        .stdout;
        assert!(
            on_terminal.contains("1b")
                && !on_terminal.contains(['\x1b', '\u{9b}', '\u{202e}', '\x07']),
            "{on_terminal:?}"
        );
    }
    assert_eq!(world.by("acme", "get /out/text").ok().stdout, "\x1b]0;title\x07");
}

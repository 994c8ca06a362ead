//! What the host can see and steer, which should be nothing.

use std::{fs, net::TcpStream, thread, time::Duration};

use crate::{
    FILES, GRANTS, ready,
    wiretap::Wiretap,
    world::{World, guest, noise, probe, status_field},
};

/// Root can look into the isolate's process. The user who started it must be unable to.
fn peek(path: &std::path::Path) -> Option<String> {
    let content = fs::read_to_string(path);
    assert_eq!(content.is_ok(), rustix::process::geteuid().is_root(), "{content:?}");
    content.ok()
}

#[test]
fn no_guest_data_reaches_the_host() {
    let steps = "cat /in/acme shout /in/acme copy /in/acme /out/SECRET-NAME exit 9";
    let mut world = World::with_policy(&format!(
        "{FILES}{}",
        probe("p", steps, "reads = ['/in/']\nwrites = ['/out/']")
    ));
    world.serve();
    let tap = Wiretap::before(&world.address, u64::MAX);
    world.address = tap.address.clone();

    world.by("analyst", &format!("put {} /programs/p", guest("probe.wasm").display())).ok();
    world.put("acme", "SECRET", "/in/acme").ok();
    world.put("globex", "SECRET", "/in/globex").ok();
    world.by("acme", "exec p").fails(1, "exited with code 9");
    world.by("acme", "ls").ok().prints("SECRET-NAME");
    world.by("acme", "get /out/SECRET-NAME").ok().prints("SECRET");
    world.by("analyst", "get /out/SECRET-NAME").fails(4, "does not let");

    let isolate = world.isolate_process();
    if let Some(maps) = peek(&isolate.join("maps")) {
        assert!(
            !maps.lines().any(|line| line.contains(" rw-s ")),
            "no memory is shared with a file"
        );
        for descriptor in fs::read_dir(isolate.join("fd")).unwrap().skip(3) {
            let target = fs::read_link(descriptor.unwrap().path()).unwrap_or_default();
            assert!(
                !target.is_absolute() || target.ends_with("dev/null"),
                "the isolate holds {target:?} open"
            );
        }
    }

    let wire = String::from_utf8_lossy(&tap.seen()).to_lowercase();
    for word in ["secret", "cloister", "evidence", "insecure_dev", "/in/acme", "outcome"] {
        assert!(!wire.contains(word), "`{word}` was on the wire");
    }
    assert_eq!(world.stop().unwrap(), "");
    assert_eq!(
        world.read("serve.log").lines().filter(|line| !line.contains("swap")).count(),
        1,
        "{}",
        world.read("serve.log")
    );
}

#[test]
fn the_isolate_leaves_no_core_dump_and_stays_out_of_swap() {
    let world = ready("", "");
    let isolate = world.isolate_process();
    let limits = fs::read_to_string(isolate.join("limits")).unwrap();
    let core = limits.lines().find(|line| line.starts_with("Max core file size")).unwrap();
    assert_eq!(core.split_whitespace().skip(4).take(2).collect::<Vec<_>>(), ["0", "0"]);

    let is_locked = status_field(&isolate, "VmLck").unwrap() != "0";
    let has_swap = fs::read_to_string("/proc/swaps").is_ok_and(|table| table.lines().count() > 1);
    assert_eq!(world.read("serve.log").contains("can be swapped"), has_swap && !is_locked);
    let doctor = world.run("doctor").ok().stdout;
    assert_eq!(doctor.contains("locks its memory"), is_locked, "{doctor}");
}

#[test]
fn the_hosts_environment_and_files_do_not_reach_the_isolate() {
    let world = ready(
        "env PATH env GIVEN cat cloister.toml cat /etc/passwd ls /",
        "env = { GIVEN = 'yes' }",
    );
    assert_eq!(peek(&world.isolate_process().join("environ")).unwrap_or_default(), "");
    world.by("acme", "exec p").ok();
    let log = "unset env: ok\nyes env: ok\ncat: No such file or directory\ncat: No such file or directory\nin out ls: ok\n";
    assert_eq!(world.by("acme", "get /out/log").ok().stdout, log);
}

#[test]
fn another_policy_is_refused_before_any_secret_is_sent() {
    let mut world = World::serving(&format!(
        "{}{}",
        FILES.replace("['acme', 'globex']", "['analyst']"),
        probe("p", "", GRANTS)
    ));
    let theirs = world.policy().digest();
    world.agree(&format!("{FILES}{}", probe("p", "", GRANTS)));
    let tap = Wiretap::before(&world.address, u64::MAX);
    world.address = tap.address.clone();

    world.write("big", noise(1 << 20));
    let message = format!(
        "a different policy\n  yours   {}\n  theirs  {theirs}\nhelp:",
        world.policy().digest()
    );
    for command in ["put big /in/acme", "get /out/log", "exec p", "ls", "status", "receipt p r"] {
        world.by("acme", command).fails(3, &message);
    }
    assert!(tap.seen().len() < 60_000);
}

#[test]
fn each_client_says_once_that_nothing_protects_it() {
    let world = ready("", "");
    for command in ["status", "ls", "exec p --receipt r", "get /out/log", "verify receipt r"] {
        let stderr = world.by("acme", command).ok().stderr;
        assert_eq!(
            stderr,
            "warning: the platform is insecure_dev, so nothing protects the data from the host\n"
        );
    }
}

#[test]
fn silent_connections_do_not_hold_up_a_principal() {
    let world = ready("", "");
    let _crowd: Vec<_> = (0..500).map(|_| TcpStream::connect(&world.address).unwrap()).collect();
    world.by("acme", "exec p").ok();
}

#[test]
fn the_isolate_ends_with_serve() {
    let mut world = ready("", "");
    world.stop();
    let gone = (0..500).any(|_| {
        thread::sleep(Duration::from_millis(10));
        TcpStream::connect(&world.address).is_err()
    });
    assert!(gone);
    world.by("acme", "status").fails(1, "cannot reach");
}

#[test]
fn serve_says_why_it_cannot_start() {
    let world = ready("", "");
    world.run(&format!("serve --listen {}", world.address)).fails(1, "Address already in use");
    world.run("serve --listen 7400").fails(2, "not an address");
    world.write(
        "cloister.toml",
        world.read("cloister.toml").replace("[trust.insecure_dev]", "[trust]"),
    );
    world.run("serve --listen 127.0.0.1:0").fails(2, "trusts no platform");
}

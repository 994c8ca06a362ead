//! What principals and programs are kept from.

use serde_json::json;

use crate::{
    FILES, GRANTS, ready,
    world::{World, guest, probe},
};

#[test]
fn a_principal_gets_only_what_it_was_granted() {
    let world = ready("copy /in/acme /out/result", "");
    world.by("acme", "exec p").ok();
    assert_eq!(world.by("globex", "get /out/result").ok().stdout, "ACME-SECRET\n");

    for (who, path) in [
        ("globex", "/in/acme"),
        ("acme", "/in/acme"),
        ("acme", "/in/"),
        ("acme", "/programs/p"),
        ("analyst", "/out/result"),
        ("analyst", "/"),
    ] {
        world.by(who, &format!("get {path} local")).fails(4, "does not let");
    }
    for (who, path) in [
        ("globex", "/in/acme"),
        ("acme", "/out/result"),
        ("acme", "/programs/p"),
        ("acme", "/in/other"),
    ] {
        world.put(who, "x", path).fails(4, "you may put /in/");
    }
    for command in
        ["status", "ls", "get /out/result", "exec p", "put upload /in/acme", "receipt p r"]
    {
        world.by("outsider", command).fails(4, "no principal with this key");
    }
    assert!(!world.path("local").exists());
}

#[test]
fn names_and_sizes_are_hidden_like_content() {
    let world = ready("write /out/there x", "");
    world.by("acme", "exec p").ok();
    for command in ["get", "ls"] {
        let [there, absent] = ["there", "absent"].map(|name| {
            world
                .by("analyst", &format!("{command} /out/{name}"))
                .fails(4, "")
                .stderr
                .replace(name, "")
        });
        assert_eq!(there, absent);
    }
    let listed = |who| {
        world.by(who, "ls --json").json()["entries"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["path"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(listed("globex"), ["/in/", "/in/globex", "/out/", "/out/log", "/out/there"]);
    assert_eq!(listed("analyst"), ["/programs/", "/programs/p"]);
}

#[test]
fn only_the_named_may_start_a_program_or_get_its_code() {
    let table = probe("p", "", "readers = ['globex']")
        .replace(r#"["acme", "globex", "analyst"]"#, "['acme']");
    let world = World::serving(&table);
    world.by("globex", "exec p").fails(4, "does not let globex start p");
    world.by("acme", "exec q").fails(4, "no program `q`");
    world.by("acme", "exec p").ok();
    assert!(
        world.by("globex", "get /programs/p").ok().bytes
            == std::fs::read(guest("probe.wasm")).unwrap()
    );
    world.by("acme", "get /programs/p").fails(4, "does not let");
}

#[test]
fn an_exit_code_goes_only_to_those_who_read_every_output() {
    let files =
        "[files]\n'/a' = { readers = ['acme'] }\n'/both' = { readers = ['acme', 'globex'] }\n";
    let world = World::serving(&format!(
        "{files}{}",
        probe("p", "write /both x exit 42", "writes = ['/a', '/both']\nruns = 'many'")
    ));
    for who in ["globex", "analyst"] {
        assert_eq!(world.by(who, "exec p --receipt r --json").json()["outcome"], json!(null));
        assert_eq!(world.by(who, "status --json").json()["programs"][0]["outcome"], json!(null));
        assert!(!(world.read("r") + &world.read("r.salts")).contains("exit"));
    }
    assert!(!world.by("globex", "get /both").ok().stderr.contains("did not succeed"));
    world.by("acme", "exec p").fails(1, "p exited with code 42");
    assert!(world.by("acme", "get /both").ok().stderr.contains("p did not succeed"));
}

#[test]
fn a_crash_names_functions_only_to_those_who_may_read_the_code() {
    assert!(
        !ready("crash", "")
            .by("acme", "exec p")
            .fails(1, "unreachable")
            .stderr
            .contains("secret_function")
    );
    ready("crash", "readers = ['acme', 'globex']")
        .by("acme", "exec p")
        .fails(1, "in secret_function");
}

#[test]
fn a_program_reaches_only_what_it_was_granted() {
    let (absent, denied) = ("No such file or directory", "Permission denied");
    let attempts = [
        ("cat /in/globex", absent),
        ("cat /programs/p", absent),
        ("cat /dev/tpm0", absent),
        ("cat /proc/self/mem", absent),
        ("cat /out/../../etc/passwd", "Operation not permitted"),
        ("write /in/acme x", denied),
        ("append /in/acme x", denied),
        ("rm /in/acme", denied),
        ("touch /in/acme", denied),
        ("write /in/new x", denied),
        ("mkdir /new", denied),
        ("link /in/acme /out/hard", "Cross-device link"),
        ("mv /in/acme /out/moved", "Cross-device link"),
        ("symlink ../in/acme /out/soft", "ok"),
        ("cat /out/soft", "Operation not permitted"),
    ];
    let steps = attempts.map(|(step, _)| step).join(" ");
    let world = World::serving(&format!(
        "{FILES}{}",
        probe("p", &steps, &GRANTS.replace("/in/", "/in/acme"))
    ));
    world.put("acme", "ACME-SECRET", "/in/acme").ok();
    world.put("globex", "GLOBEX-SECRET", "/in/globex").ok();
    world.by("acme", "exec p").ok();

    let expected = attempts
        .map(|(step, answer)| format!("{}: {answer}\n", step.split(' ').next().unwrap()))
        .concat();
    assert_eq!(world.by("acme", "get /out/log").ok().stdout, expected);
    world.by("globex", "get /out/soft").fails(1, "there is nothing at");
}

#[test]
fn a_limit_ends_the_run_and_the_isolate_serves_on() {
    let programs = [
        ("hoard", "hoard"),
        ("fill", "fill /fill/file"),
        ("spin", "write /spin/half x spin"),
        ("sleep", "sleep 9999"),
        ("fine", ""),
    ];
    let tables = programs.map(|(name, steps)| {
        probe(name, steps, &format!("writes = ['/{name}/']\nstdout = '/{name}/log'"))
    });
    let files =
        programs.map(|(name, _)| format!("'/{name}/' = {{ readers = ['acme'] }}\n")).concat();
    let world = World::serving(&format!(
        "[files]\n{files}{}[limits]\nmemory = '32MiB'\nfiles = '8MiB'\ntime = '2s'",
        tables.concat()
    ));

    world.by("acme", "exec hoard").fails(1, "hoard was stopped at its memory limit of 32MiB");
    world.by("acme", "exec fill").fails(1, "fill was stopped at its file limit of 8MiB");
    world.by("acme", "exec spin").fails(1, "spin was stopped at its time limit of 2s");
    world.by("acme", "exec sleep").fails(1, "time limit");
    world.by("acme", "exec fine").ok();

    world.by("acme", "get /spin/half").fails(1, "there is nothing at");
    world.by("acme", "get /spin/log").ok().prints("write: ok");
}

#[test]
fn one_writers_files_take_nothing_from_anothers_quota() {
    let world = World::serving(&format!("{FILES}[limits]\nfiles = '1MiB'"));
    world.put("acme", &"x".repeat(1_100_000), "/in/acme").fails(4, "file limit of 1MiB");
    world.put("acme", &"x".repeat(1_000_000), "/in/acme").ok();
    world.put("globex", &"x".repeat(1_000_000), "/in/globex").ok();
}

#[test]
fn clocks_and_randomness_can_be_coarsened_or_denied() {
    let log = |more| {
        let world = ready("realtime monotonic write /out/f x mtime /out/f random", more);
        world.by("acme", "exec p").ok();
        world.by("acme", "get /out/log").ok().stdout
    };
    let coarse = log("clock = '10s'\nengine = 'interpreter'");
    assert_eq!(coarse.matches("0.000000000 ").count(), 3, "{coarse}");
    assert!(coarse.ends_with("random: ok\n"));

    let none = "realtime: Capabilities insufficient\nmonotonic: Capabilities insufficient\nwrite: ok\n\
                0.000000000 mtime: ok\nrandom: Capabilities insufficient\n";
    assert_eq!(log("clock = 'deny'\nrandom = 'deny'"), none);
}

#[test]
fn links_do_not_multiply_an_output_past_the_limit() {
    let steps = "copy /in/acme /out/a link /out/a /out/b symlink a /out/c";
    let world =
        World::serving(&format!("{FILES}{}[limits]\nfiles = '1MiB'", probe("p", steps, GRANTS)));
    world.put("acme", &"x".repeat(400_000), "/in/acme").ok();
    world.put("globex", "x", "/in/globex").ok();
    world.by("acme", "exec p").fails(1, "file limit of 1MiB");
}

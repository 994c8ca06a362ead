//! Inputs are put once and programs run once, unless the policy says otherwise.

use std::{process::Stdio, thread, time::Duration};

use crate::{
    FILES, GRANTS, ready,
    world::{World, guest, probe},
};

#[test]
fn exec_says_what_is_missing_and_from_whom() {
    let mut world = World::with_policy(&format!("{FILES}{}", probe("p", "", GRANTS)));
    world.serve();
    world.put("acme", "a", "/in/acme").ok();
    world.by("acme", "exec p").fails(1, "p cannot run yet\n  /programs/p is missing, from analyst\n  /in/globex is missing, from globex\n");
    world
        .by("acme", "status")
        .ok()
        .prints("/in/acme from acme is in")
        .prints("/in/globex from globex is missing");
    world.by("acme", "get /out/log").fails(1, "outputs appear when a run ends");
}

#[test]
fn an_input_is_put_once_and_a_program_runs_once() {
    let world = ready("cat /in/acme", "");
    world.put("acme", "changed", "/in/acme").fails(4, "/in/acme is already in");
    let racers: Vec<_> = (0..6)
        .map(|_| {
            world
                .command("-k acme.key exec p")
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap()
        })
        .collect();
    assert_eq!(
        racers
            .into_iter()
            .map(|mut racer| racer.wait().unwrap())
            .filter(|status| status.success())
            .count(),
        1
    );
    world.by("globex", "exec p").fails(4, "p has already run");
    world.by("acme", "get /out/log").ok().prints("ACME-SECRET");
}

#[test]
fn outputs_appear_when_the_run_ends_even_if_its_starter_left() {
    let world = ready("write /out/early x sleep 3", "");
    let mut starter = world.command("-k acme.key exec p").stderr(Stdio::null()).spawn().unwrap();
    let wait_for = |state: &str| {
        while world.by("globex", "status --json").json()["programs"][0]["state"] != state {
            thread::sleep(Duration::from_millis(20));
        }
    };
    wait_for("running");
    starter.kill().and_then(|()| starter.wait()).unwrap();
    world.by("globex", "get /out/early").fails(1, "there is nothing at");
    wait_for("ended");
    world.by("globex", "get /out/early").ok();
    world.by("acme", "receipt p r").ok();
}

#[test]
fn a_client_gives_an_input_to_one_instance() {
    let mut world = ready("", "");
    world.serve();
    world.put("acme", "a", "/in/acme").fails(4, "already given to another instance");
    world.put("acme", "", "/in/acme").fails(4, "--again");
    world.by("acme", "status").ok().prints("/in/acme from acme is missing");
    world.by("acme", "put --again upload /in/acme").ok();
    world.by("analyst", &format!("put {} /programs/p", guest("probe.wasm").display())).ok();
}

#[test]
fn each_round_takes_every_input_afresh() {
    let world =
        World::serving(&format!("rounds = 2\n{FILES}{}", probe("p", "cat /in/acme", GRANTS)));
    for round in ["one", "two"] {
        world.put("acme", round, "/in/acme").ok();
        world.by("acme", "exec p").fails(1, "/in/globex is missing");
        world.put("globex", round, "/in/globex").ok();
        world.by("acme", &format!("exec p --receipt {round}")).ok();
        world.by("globex", "get /out/log").ok().prints(round);
    }
    world.by("globex", "get /out/log --round 1").ok().prints("one");
    world.run("verify receipt two").ok().prints("of round 2");
    world.put("acme", "three", "/in/acme").fails(4, "already in");
    world.by("acme", "exec p").fails(4, "already run");
}

#[test]
fn many_runs_see_replaced_inputs_and_nothing_of_each_other() {
    let world = ready("ls /out cat /in/acme write /out/left x", "runs = 'many'");
    world.by("acme", "exec p").ok();
    world.put("acme", "changed ", "/in/acme").ok();
    assert_eq!(world.by("acme", "exec p --json").json()["run"], 2);
    assert_eq!(
        world.by("acme", "get /out/log").ok().stdout,
        "log ls: ok\nchanged cat: ok\nwrite: ok\n"
    );
}

fn pipeline(first_steps: &str) -> World {
    let first = probe("first", first_steps, "reads = ['/in/acme']\nwrites = ['/work/', '/tmp/']");
    let steps =
        "ls /tmp append /work/half x copy /work/half /work/whole copy /work/whole /out/result";
    let second = probe(
        "second",
        steps,
        "reads = ['/work/']\nwrites = ['/out/', '/tmp/', '/work/']\nstdout = '/out/log'",
    );
    let world = World::serving(&format!("{FILES}{first}{second}"));
    world.put("acme", "data", "/in/acme").ok();
    world.by("acme", "exec second").fails(1, "first has to run first");
    world.by("acme", "exec first --receipt first").ok();
    world
}

#[test]
fn a_pipeline_passes_files_on_and_its_receipts_chain() {
    let world = pipeline("copy /in/acme /work/half write /tmp/private x");
    world.by("acme", "get /work/half").fails(4, "does not let");
    world.by("acme", "exec second --receipt second").ok();
    assert_eq!(world.by("acme", "get /out/result").ok().stdout, "data");
    assert_eq!(
        world.by("acme", "get /out/log").ok().stdout,
        "ls: ok\nappend: Permission denied\ncopy: ok\ncopy: ok\n"
    );

    let statement =
        |name| world.run(&format!("verify receipt {name} --json")).json()["statement"].clone();
    assert_eq!(statement("first")["outputs"], statement("second")["inputs"]);
}

#[test]
fn a_failed_stage_does_not_feed_the_next() {
    let world = pipeline("copy /in/acme /work/half exit 1");
    world.by("analyst", "exec second").ok();
    world.by("acme", "status").ok().prints("it did not run, because first failed");
    world.by("acme", "get /out/result").fails(1, "there is nothing at");
}

#[test]
fn programs_may_share_an_output_directory() {
    let [one, two] = ["one", "two"].map(|name| {
        probe(name, &format!("write /out/{name} x write /out/same {name}"), "writes = ['/out/']")
    });
    let world = World::serving(&format!("{FILES}{one}{two}"));
    world.by("acme", "exec two").ok();
    world.by("acme", "exec one").ok();
    world.by("acme", "get /out out").ok();
    assert_eq!(
        ["one", "two", "same"].map(|name| world.read(&format!("out/{name}"))),
        ["x", "x", "one"]
    );
}

#[test]
fn a_later_stage_never_runs_on_what_a_replaced_input_left() {
    let first = probe(
        "first",
        "copy /in/acme /work/x",
        "reads = ['/in/acme']\nwrites = ['/work/']\nruns = 'many'",
    );
    let second = probe(
        "second",
        "cat /work/x",
        "reads = ['/work/', '/in/globex']\nstdout = '/out/log'\nruns = 'many'",
    );
    let world = World::serving(&format!("{FILES}{first}{second}"));
    world
        .run("policy explain")
        .ok()
        .prints("second runs any number of times, and acme and globex can replace");
    world.put("globex", "x", "/in/globex").ok();
    for input in ["one", "two"] {
        world.put("acme", input, "/in/acme").ok();
        world.by("acme", "exec second").fails(1, "first has to run first");
        world.by("acme", "exec first").ok();
        world.by("acme", "exec second").ok();
        world.by("acme", "get /out/log").ok().prints(input);
    }
}

#[test]
fn a_directory_comes_from_a_round_in_which_it_is_complete() {
    let [one, two] = ["one", "two"].map(|name| {
        probe(name, "cat /in/acme", &format!("reads = ['/in/acme']\nstdout = '/out/{name}'"))
    });
    let world = World::serving(&format!("rounds = 2\n{FILES}{one}{two}"));
    for (input, programs) in [("old", &["one", "two"][..]), ("new", &["one"])] {
        world.put("acme", input, "/in/acme").ok();
        programs.iter().for_each(|program| drop(world.by("acme", &format!("exec {program}")).ok()));
    }
    assert!(world.by("acme", "get /out/ out").ok().stderr.contains("from round 1"));
    assert!(world.read("out/one").starts_with("old") && world.read("out/two").starts_with("old"));
    world.by("acme", "get /out/one").ok().prints("new");
    world.by("acme", "ls --round 3").fails(2, "there is no round 3");
}

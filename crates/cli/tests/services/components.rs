//! Commands of WASI 0.2, which must meet the same files and rules as those of preview 1.

use crate::{
    calling::service,
    world::{World, guest, program},
};

const STEPS: &str = "ls /in cat /in/a write /in/a x rm /in/a cat /secret cat /in/../secret mkdir /out/d write /out/d/f one \
    append /out/d/f two cat /out/d/f mv /out/d /out/e link /out/e/f /out/g symlink /secret /out/s symlink ../in/a /out/t cat /out/t \
    link /in/a /out/h touch /out/g mtime /out/g sync /out/g ls /out random env NAME exit 1";

fn outcome_of(module: &str, steps: &str, more: &str) -> (String, String) {
    let args: Vec<_> = steps.split_whitespace().collect();
    let keys = format!(
        "args = {args:?}\nreads = ['/in/']\nwrites = ['/out/']\nstdout = '/log'\nenv.NAME = 'value'\n{more}"
    );
    let files = "[files]\n'/in/'.writers = ['acme']\n'/secret'.writers = ['acme']\n'/log'.readers = ['acme']\n";
    let world = World::providing(&(files.to_owned() + &program("p", &guest(module), &keys)));
    world.put("acme", "input ", "/in/a").ok();
    world.put("acme", "secret", "/secret").ok();
    let ran = world.by("acme", "exec p").stderr;
    (world.by("acme", "get /log").ok().stdout, ran)
}

#[test]
fn a_component_fares_as_the_module_that_it_was_made_from() {
    let (module, component) =
        (outcome_of("probe.wasm", STEPS, ""), outcome_of("probe-component.wasm", STEPS, ""));
    assert!(
        module.0.contains("onetwocat: ok")
            && module.0.ends_with("value env: ok\n")
            && !module.0.contains("secret"),
        "{module:?}"
    );
    assert_eq!(component, module);
}

#[test]
fn a_component_meets_the_limits() {
    for (steps, more, ending) in [
        ("hoard", "[limits]\nmemory = '32MiB'", "memory limit"),
        ("fill /out/f", "[limits]\nfiles = '8MiB'", "file limit"),
        ("spin", "[limits]\ntime = '300ms'", "time limit"),
        ("sleep 600", "[limits]\ntime = '300ms'", "time limit"),
        ("realtime", "clock = 'deny'", "asked for the time"),
        ("random", "random = 'deny'", "asked for random bytes"),
    ] {
        let (_, ran) = outcome_of("probe-component.wasm", steps, more);
        assert!(ran.contains(ending), "{steps}: {ran}");
    }
}

#[test]
fn what_componentize_py_builds_runs_on_directories_memory_and_stores() {
    let world = World::empty();
    world.write("in/a.json", r#"{"n": [1, 2, 39]}"#);
    let flags = "--dir in::/in --tmp /tmp --store vault::/data --store-key key";
    let code = "import json, os, shutil\n\
        os.makedirs('/tmp/a/b')\n\
        for n in range(300): open(f'/tmp/a/b/{n}', 'w').write(str(sum(json.load(open('/in/a.json'))['n'])))\n\
        shutil.copytree('/tmp/a', '/data/a', copy_function=shutil.copyfile)\n\
        shutil.rmtree('/tmp/a')\n\
        print(os.listdir('/tmp'), os.path.exists('/in/../key'))";
    assert_eq!(world.python(flags, code).ok().stdout, "[] False\n");
    let code = "import os; print(len(os.listdir('/data/a/b')), open('/data/a/b/299').read())";
    assert_eq!(world.python(flags, code).ok().stdout, "300 42\n");
}

#[test]
fn a_program_of_the_wrong_kind_is_refused_with_the_reason() {
    let mut world = World::with_policy(
        &(service("web", "probe.wasm", "listen.http = []")
            + &program("job", &guest("handler.wasm"), "")),
    );
    world.serve();
    world
        .by("analyst", &format!("put {} /programs/web", guest("probe.wasm").display()))
        .fails(1, "not a `wasi:http` handler");
    world
        .by("analyst", &format!("put {} /programs/job", guest("handler.wasm").display()))
        .fails(1, "needs `listen`");
    world.run(&format!("run {}", guest("handler.wasm").display())).fails(2, "give --listen");
}

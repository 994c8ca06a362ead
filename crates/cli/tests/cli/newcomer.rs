//! The first hour: the demo, the tutorial, templates and help.

use std::{
    env, fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::Path,
    process::Command,
};

use crate::{
    FILES, GRANTS,
    world::{CLOISTER, World, finish, guest, probe, repository},
};

/// A shell that finds this build's `cloister`.
fn shell(world: &World, script: &str) -> Command {
    let mut shell = world.tool("bash");
    let path = format!(
        "{}:{}",
        Path::new(CLOISTER).parent().unwrap().display(),
        env::var("PATH").unwrap()
    );
    shell
        .args(["-euo", "pipefail", "-c", script])
        .env("PATH", path)
        .env_remove("CLOISTER_ISOLATE")
        .env_remove("MAKEFLAGS")
        .process_group(0);
    shell
}

#[test]
fn the_demo_computes_the_right_figures_and_refuses_everyone() {
    let salaries = ["acme", "globex"]
        .map(|name| {
            fs::read_to_string(repository().join(format!("crates/cli/assets/demo/{name}.csv")))
                .unwrap()
        })
        .concat();
    let women: Vec<u64> =
        salaries.lines().filter_map(|line| line.split_once(",F,")?.1.parse().ok()).collect();
    let world = World::empty();
    world.run("demo").ok().prints(&format!(
        "women: {} people, mean salary {}",
        women.len(),
        women.iter().sum::<u64>() / women.len() as u64
    ));

    let steps = world.run("demo --json").json();
    for who in ["analyst", "outsider", "host", "acme", "globex"] {
        assert!(
            steps
                .as_array()
                .unwrap()
                .iter()
                .any(|step| step["who"] == who && step["refused"] == true),
            "{who}"
        );
    }
    assert_eq!(fs::read_dir(world.path("")).unwrap().count(), 0, "it leaves nothing behind");
}

/// Runs each `sh` block of the tutorial, and expects each line of each `text` block, in order.
#[test]
fn the_tutorial_works_as_written() {
    let tutorial = fs::read_to_string(repository().join("docs/tutorial.md")).unwrap();
    let blocks = |language: &'static str| {
        tutorial
            .split("```")
            .skip(1)
            .step_by(2)
            .filter_map(move |block| block.strip_prefix(language))
    };
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
        .to_string();
    // A reader waits for the host's line before typing on.
    let wait = format!(
        " &\nuntil (: </dev/tcp/127.0.0.1/{port}) 2>/dev/null; do jobs %% >/dev/null; sleep 0.05; done\n"
    );
    let script = format!(
        "exec 2>&1; trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{}",
        blocks("sh\n").collect::<String>()
    );

    let world = World::empty();
    let output = finish(&mut shell(&world, &script.replace("7400", &port).replace(" &\n", &wait)))
        .ok()
        .stdout;
    let mut rest = output.as_str();
    for line in blocks("text\n").flat_map(str::lines) {
        for part in line.replace("7400", &port).split('…') {
            rest = rest.split_once(part).unwrap_or_else(|| panic!("`{line}` is not in\n{rest}")).1;
        }
    }
}

fn template_works(language: &str, environment: &str, variables: &str) {
    let world = World::empty();
    let script = format!(
        "cloister init --lang {language} project && cd project && {environment} make rehearse {variables}"
    );
    let ran =
        finish(&mut shell(&world, &script)).ok().prints("acme and globex would get /out/mean.txt");
    assert!(ran.stderr.contains("average: read 5 numbers"), "{}", ran.stderr);

    world.write("project/samples/in/globex.csv", "\u{feff}58000\r\n\r\n72000");
    finish(&mut shell(&world, "cd project && cloister rehearse")).ok();
    assert_eq!(world.read("project/rehearsal/out/mean.txt"), "58000.00\n");
    world.run(&format!("init --lang {language} project")).fails(1, "already exists");
}

#[test]
fn the_go_template_works() {
    template_works("go", "", "");
}

#[test]
fn the_c_template_works() {
    template_works("c", "", "");
}

/// With Debian's compiler, which comes with a standard library for WASI under its older name.
#[test]
fn the_rust_template_works() {
    template_works("rust", "PATH=/usr/bin:$PATH", "TARGET=wasm32-wasi");
}

#[test]
fn a_plain_init_is_a_valid_policy_that_takes_principals() {
    let world = World::empty();
    for line in ["init", "policy check", "keygen a", "policy add-principal a"] {
        world.run(line).ok();
    }
    assert_eq!(world.policy().principals.len(), 1);
    assert!(world.read("cloister.toml").contains("# The parties."));
    assert_eq!(world.path("a.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let key = world.read("a.key");
    world.run("keygen a").fails(1, "a.key already exists");
    assert_eq!(world.read("a.key"), key);
}

#[test]
fn a_fault_in_a_policy_is_shown_in_place() {
    let world = World::with_policy("[files]\n'/in' = { writer = ['acme'] }");
    let shown = "error: unknown key `writer`\n --> cloister.toml:4:11\n  |\n4 | '/in' = { writer = ['acme'] }\n  |           ^^^^^^\nhelp: did you mean `writers`?\n";
    assert_eq!(world.run("policy check").fails(2, "").stderr, shown);

    world.write("cloister.toml", b"\xff\xfev\0");
    world.run("policy check").fails(2, "save it as UTF-8");
    world.run("policy check /dev/zero").fails(2, "over the limit of 1MiB");
    world.run("policy check absent").fails(2, "cloister init");
}

#[test]
fn rehearse_shows_what_a_real_run_would_hide() {
    let first = probe("first", "shout /in/acme crash", "reads = ['/in/']\nwrites = ['/work/']");
    let world = World::with_policy(&format!(
        "{FILES}{first}{}",
        probe("second", "", &GRANTS.replace("/in/", "/work/"))
    ));
    fs::copy(guest("probe.wasm"), world.path("any-name.wasm")).unwrap();
    world.write("samples/in/acme", "a clue");
    world.run("rehearse").fails(2, "create samples/in/globex");
    world.write("samples/in/globex", "");
    world.run("rehearse --out .").fails(2, "holds files that no rehearsal made");
    world.run("rehearse").fails(1, "  first: a clue\n").fails(1, "in secret_function");
}

#[test]
fn completions_and_the_schema_are_generated() {
    let world = World::empty();
    for name in ["bash", "zsh", "fish", "powershell"] {
        world.run(&format!("completions {name}")).ok().prints("add-principal");
    }
    finish(&mut shell(&world, "source <(cloister completions bash); complete -p cloister")).ok();

    world.write("schema.json", world.run("policy schema").ok().stdout);
    let validate = |policy: &Path| {
        let check = "import json, jsonschema, sys, tomllib; jsonschema.validate(tomllib.load(open(sys.argv[1], 'rb')), json.load(open('schema.json')))";
        finish(world.tool("/usr/bin/python3").args(["-c", check]).arg(policy))
    };
    validate(&repository().join("crates/policy/tests/vectors/every-key.toml")).ok();
    validate(&repository().join("crates/policy/tests/vectors/platforms.toml")).ok();
    world.agree("[limits]\nmemry = '1GiB'");
    validate(&world.path("cloister.toml")).fails(1, "memry");
}

#[test]
fn the_command_reference_has_every_command_and_flag() {
    let (world, reference) =
        (World::empty(), fs::read_to_string(repository().join("docs/commands.md")).unwrap());
    let mut pending = vec![String::new()];
    while let Some(command) = pending.pop() {
        let help = world.run(&format!("{command} --help")).ok().stdout;
        let flags = help
            .split([' ', '\n'])
            .filter(|word| word.starts_with("--"))
            .map(|flag| flag.trim_end_matches([',', ']', ';']));
        for mention in flags.chain([command.trim()]) {
            assert!(reference.contains(mention), "docs/commands.md lacks `{mention}`");
        }
        let listed = help
            .split("Commands:\n")
            .skip(1)
            .flat_map(|list| list.lines().take_while(|line| !line.is_empty()));
        let names = listed
            .filter(|line| !line.starts_with("   "))
            .filter_map(|line| line.split_whitespace().next());
        pending
            .extend(names.filter(|name| *name != "help").map(|name| format!("{command} {name}")));
    }
}

//! Real programs give the same bytes natively, under `run` and under `serve`.

use std::fs::{self, File};

use crate::world::{World, finish, guest, program, repository};

/// Runs `name` three ways in a directory that has `in/` and `out/`, and compares `out/` and stdout.
fn same_everywhere(name: &str, args: &str, inputs: &[(&str, Vec<u8>)]) -> World {
    let (mut world, module) = (World::empty(), guest(&format!("{name}.wasm")));
    let args: Vec<_> = args.split_whitespace().collect();
    world.write("in/stdin", "");
    inputs.iter().for_each(|(name, content)| world.write(&format!("in/{name}"), content));

    let mut run = world.command("run --dir .::/");
    run.arg(&module);
    for (way, mut command) in [("native", world.tool(guest(name))), ("run", run)] {
        fs::create_dir(world.path("out")).unwrap();
        let stdout = finish(command.args(&args).stdin(File::open(world.path("in/stdin")).unwrap()))
            .ok()
            .bytes;
        world.write("out/stdout", stdout);
        fs::rename(world.path("out"), world.path(way)).unwrap();
    }

    let grants = format!(
        "args = {args:?}\nreads = ['/in/']\nwrites = ['/out/']\nstdin = '/in/stdin'\nstdout = '/out/stdout'"
    );
    world.agree(&format!(
        "[files]\n'/in/' = {{ writers = ['acme'] }}\n'/out/' = {{ readers = ['acme'] }}\n{}",
        program("p", &module, &grants)
    ));
    world.serve();
    world.by("analyst", &format!("put {} /programs/p", module.display())).ok();
    for line in ["put in /in/", "exec p", "get /out/ serve"] {
        world.by("acme", line).ok();
    }
    for way in ["run", "serve"] {
        finish(world.tool("diff").args(["-r", "native", way])).ok();
    }
    world
}

fn source(path: &str) -> Vec<u8> {
    fs::read(repository().join(path)).unwrap()
}

#[test]
fn esbuild() {
    let inputs = [
        (
            "app.tsx",
            "import { mean } from './lib/stats'; import pay from './pay.json'; import './app.css';\nexport const App = () => <b>{mean(pay) ?? 'é'}</b>;",
        ),
        (
            "lib/stats/index.ts",
            "export function mean(all: number[]): number { return all.reduce((a, b) => a + b) / all.length }\nexport const unused = 1;",
        ),
        ("pay.json", "[52000, 61000]"),
        ("app.css", "b { color: #ff0000; & i { margin: 0px } }"),
    ];
    let world = same_everywhere(
        "esbuild",
        "in/app.tsx --bundle --minify --sourcemap --format=esm --outdir=out",
        &inputs.map(|(name, text)| (name, text.into())),
    );
    assert!(world.read("serve/app.js").contains(".reduce("));
}

#[test]
fn sqlite() {
    let world =
        same_everywhere("sqlite", "out/pay.db", &[("stdin", source("tests/guests/sqlite.sql"))]);
    assert!(world.read("serve/stdout").ends_with("\nok\n"));
    assert!(world.path("serve/pay.db").metadata().unwrap().len() > 6_000_000);
}

#[test]
fn a_go_program() {
    let world = same_everywhere(
        "words",
        "in out/counts.gz",
        &[("a/lock", source("Cargo.lock")), ("b/c/probe", source("tests/guests/probe.c"))],
    );
    finish(world.tool("gzip").args(["-dc", "serve/counts.gz"])).ok().prints(r#""wasmtime":"#);
}

#[test]
fn zstd_and_lua_in_c() {
    let world = same_everywhere("zstd", "9", &[("stdin", source("Cargo.lock"))]);
    assert!(fs::read(world.path("serve/stdout")).unwrap().starts_with(b"\x28\xb5\x2f\xfd"));
    let world = same_everywhere("lua", "", &[("stdin", source("tests/guests/lua/script.lua"))]);
    assert!(world.read("serve/stdout").starts_with("832040\t"));
}

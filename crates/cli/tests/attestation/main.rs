//! Evidence from every platform, and the authority.

#![cfg(target_os = "linux")]

mod authority;
mod cases;
mod collateral;
mod connect;
mod devices;
mod forge;
mod recorded;
mod refusals;
mod swtpm;
#[path = "../cli/world.rs"]
mod world;

use world::{World, guest, probe};

/// A program that copies acme's input to globex.
fn relay_policy(more: &str) -> String {
    let files = "[files]\n'/in' = { writers = ['acme'] }\n'/out' = { readers = ['globex'] }\n";
    format!("{more}\n{files}{}", probe("p", "copy /in /out", "reads = ['/in']\nwrites = ['/out']"))
}

/// Does that job in the isolate that is being served, and checks its receipt offline.
fn compute(world: &mut World) {
    world.by("analyst", &format!("put {} /programs/p", guest("probe.wasm").display())).ok();
    assert_eq!(
        world.put("acme", "secret", "/in").ok().stderr,
        "",
        "real evidence needs no warning"
    );
    world.by("globex", "exec p --receipt receipt").ok();
    world.by("globex", "get /out").ok().prints("secret");
    world.stop();
    world.run("verify receipt receipt --output upload").ok();
}

const SEALED: &str =
    "\n[stores.'/data/']\nkey = 'platform'\ninsecure_rollback = true\nprograms = true\n";

/// Serves a policy with that store twice, and puts the program only the first time.
fn restarts_with_its_program(world: &mut World, flags: &str) {
    world.serve_with(flags);
    world.by("analyst", &format!("put {} /programs/p", guest("probe.wasm").display())).ok();
    world.serve_with(flags);
    assert!(world.read("serve.log").contains("programs kept: 1, compiled again: 0"));
    world.put("acme", "secret", "/in").ok();
    world.by("globex", "exec p").ok();
}

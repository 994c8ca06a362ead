//! The real commands, against a real isolate.

#![cfg(target_os = "linux")]

mod confinement;
mod fleets;
mod host;
mod local;
mod newcomer;
mod programs;
mod receipts;
mod running_once;
mod transfers;
mod wiretap;
mod world;

/// Two inputs, and a directory of results for both who gave them.
const FILES: &str = "[files]
'/in/acme' = { writers = ['acme'] }
'/in/globex' = { writers = ['globex'] }
'/out/' = { readers = ['acme', 'globex'] }
";

const GRANTS: &str = "reads = ['/in/']\nwrites = ['/out/']\nstdout = '/out/log'\n";

/// An isolate whose program `p` has the probe take `steps`, with both inputs in.
fn ready(steps: &str, more: &str) -> world::World {
    let world = world::World::serving(&format!(
        "{FILES}{}",
        world::probe("p", steps, &format!("{GRANTS}{more}"))
    ));
    world.put("acme", "ACME-SECRET\n", "/in/acme").ok();
    world.put("globex", "GLOBEX-SECRET\n", "/in/globex").ok();
    world
}

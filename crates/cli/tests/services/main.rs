//! Components, the network, services and native modules, through the real commands.

#![cfg(target_os = "linux")]

mod calling;
mod components;
mod handlers;
mod isolates;
mod modules;
mod outbound;
mod peers;
#[path = "../stores/site.rs"]
#[allow(dead_code, reason = "the tests of stores use the rest")]
mod site;
mod sockets;
#[path = "../cli/world.rs"]
mod world;

#[test]
fn the_credit_scoring_example_passes_its_own_checks() {
    let (world, script) =
        (world::World::empty(), world::repository().join("examples/credit-scoring/run"));
    world::finish(world.tool(script).env("CLOISTER", world::CLOISTER))
        .ok()
        .prints("Nothing reached the thief");
}

//! Programs that call services, in their own isolate and in another.

use crate::{
    calling::{greeter, handler},
    site::Site,
    world::World,
};

const APART: &str = "[isolates]\nnorth.programs = ['front']\nsouth.programs = ['back', 'hidden']\n";
const CALL: &str = "/http/back.cloister.internal/headers";
const REFUSED: &str = "error 6";

fn chain() -> String {
    handler("front", "connect = ['isolate://back']") + &handler("back", "") + &handler("hidden", "")
}

#[test]
fn a_program_calls_the_services_that_it_is_granted_under_its_own_name() {
    let world = World::providing(
        &(chain()
            + &greeter(
                "line",
                "reads = ['/ask']\nconnect = ['isolate://back']\n[files]\n'/ask'.writers = ['acme']",
            )),
    );
    world.put("acme", "GET /headers HTTP/1.1\r\ncloister-caller: acme\r\n\r\n", "/ask").ok();
    let seen = world.door("acme", "line").say("call connect/back.cloister.internal:80 /ask\n");
    assert!(
        seen.contains("cloister-caller: program:line\n") && !seen.contains("caller: acme"),
        "{seen}"
    );
    let door = world.door("acme", "front");
    assert!(door.get(CALL).contains("cloister-caller: program:front\n"));
    assert_eq!(door.get("/http/hidden.cloister.internal/hello"), "error 15");
}

#[test]
fn isolates_attest_each_other_and_each_takes_only_its_own() {
    let mut world = World::with_policy(&format!("{APART}{}", chain()));
    world.run("serve --listen 127.0.0.1:0").fails(2, "the policy's isolates are north and south");
    world.run("serve --listen 127.0.0.1:0 --as north").fails(2, "--peer");
    let south = world.daemon("serve --listen 127.0.0.1:0 --as south", "south.log");
    world.address = south.address.clone();
    world.provide_all("south");
    world.put("analyst", "", "/programs/front").fails(1, "is in the isolate north");
    world.by("acme", "connect --service front --listen ./s").fails(1, "is in the isolate north");
    assert!(!world.by("acme", "status").ok().prints("back is serving").stdout.contains("front"));

    world.serve_with(&format!("--as north --peer south={}", south.address));
    world.provide_all("north");
    assert!(world.door("acme", "front").get(CALL).contains("cloister-caller: program:front\n"));
}

#[test]
fn the_host_cannot_send_a_call_to_another_isolate_or_policy() {
    let mut world = World::with_policy(&format!("{APART}{}", chain()));
    world.write("other.toml", world.read("cloister.toml").replace("'test'", "'other'"));
    let impostors = ["-p other.toml --as south", "--as north --peer south=127.0.0.1:1"];
    let impostors = impostors
        .map(|flags| world.daemon(&format!("serve --listen 127.0.0.1:0 {flags}"), "impostor.log"));
    let module = crate::world::guest("handler.wasm");
    world
        .by(
            "analyst",
            &format!(
                "-p other.toml -i {} put {} /programs/back",
                impostors[0].address,
                module.display()
            ),
        )
        .ok();
    for impostor in impostors {
        world.serve_with(&format!("--as north --peer south={}", impostor.address));
        world.provide_all("north");
        assert_eq!(world.door("acme", "front").get(CALL), REFUSED);
    }
}

#[test]
fn each_isolate_has_its_own_store_with_the_authority() {
    let mut site = Site::new();
    let isolates = "[isolates]\na = { programs = ['a'], stores = ['/a/'] }\nb = { programs = ['b'], stores = ['/b/'] }\n";
    let stores = "[stores]\n'/a/'.programs = true\n'/b/'.programs = true\n";
    site.agree(
        &[isolates, stores, &handler("a", "writes = ['/a/']"), &handler("b", "writes = ['/b/']")]
            .concat(),
    );
    for name in ["a", "b"] {
        site.restart(&format!("--as {name}"));
        site.provide_all(name);
        assert_eq!(site.door("acme", name).get(&format!("/append/{name}/f -d {name}")), "kept");
    }
    for name in ["a", "b"] {
        site.restart(&format!("--as {name}"));
        assert_eq!(site.door("acme", name).get(&format!("/cat/{name}/f")), name);
    }
}

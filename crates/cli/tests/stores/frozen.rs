//! What format version 1 wrote. Every later release must open it.

use crate::{
    site::shell,
    world::{World, guest, repository},
};

fn unpacked() -> World {
    let world = World::empty();
    shell(
        &world,
        &format!(
            "tar -xzf {}",
            repository().join("crates/cli/tests/stores-v1/sample.tar.gz").display()
        ),
    );
    world
}

#[test]
fn a_store_with_a_key_file() {
    let world = unpacked();
    let root = "7:b554816e7dc59b2fdf27b7af4aedc2b797653a82b08c8eba7aefd94a014bbfc0";
    world
        .run("store check vault --store-key vault.key")
        .ok()
        .prints(root)
        .prints("31318 bytes in 905 files");
    let run = format!(
        "run --store vault::/d --store-key vault.key {} write /d/new x",
        guest("probe.wasm").display()
    );
    world.run(&run).ok();
    world.run("store export vault out --store-key vault.key").ok();
    shell(
        &world,
        "cd out; (seq 1 3000; printf end) | cmp - numbers; cmp numbers second-name; test -d empty -a ! -e gone",
    );
    let found = shell(&world, "cd out; cat logged sub/link sub/file-1 sub/file-900 new");
    assert_eq!(found.stdout, "in-the-loga small file\none900\nx");
}

/// Its policy took over from another, and has a store under each kind of key.
#[test]
fn the_state_of_a_host_and_of_its_authority() {
    let mut world = unpacked();
    let authority = world.daemon("authority serve --listen 127.0.0.1:0", "authority.log");
    world.serve_with(&format!(
        "--state host --authority {} --approval acme.approval",
        authority.address
    ));
    world.by("acme", "exec once").fails(4, "ran before");
    world.by("acme", "exec many").ok();
    assert_eq!(world.by("acme", "get /data/log").ok().stdout, "an input\nan input\n");
    assert_eq!(world.by("acme", "get /sealed/log").ok().stdout, "an input\n");

    world.stop();
    world.run("authority restore backup.json --state restored").ok();
    let restored =
        world.daemon("authority serve --listen 127.0.0.1:0 --state restored", "authority.log");
    let serve = format!("serve --listen 127.0.0.1:0 --state host --authority {}", restored.address);
    world.run(&serve).fails(3, "not known to its key holder");
}

//! Receipts, checked offline.

use std::{fs, os::unix::fs::PermissionsExt};

use cloister_policy::Digest;
use serde_json::Value;

use crate::{
    ready,
    world::{World, repository},
};

/// A run whose isolate is gone, with each party's receipt under the party's name.
fn finished() -> World {
    let mut world = ready("write /out/result 42", "");
    world.by("acme", "exec p --receipt acme").ok();
    world.by("globex", "receipt p globex").ok();
    world.by("analyst", "receipt p analyst").ok();
    world.by("globex", "get /out/ out").ok();
    world.stop();
    world.write("acme.in", "ACME-SECRET\n");
    world.write("globex.in", "GLOBEX-SECRET\n");
    world
}

#[test]
fn each_writer_checks_its_input_and_each_reader_its_output() {
    let world = finished();
    world
        .run("verify receipt acme --input acme.in")
        .ok()
        .prints("acme.in is the input /in/acme")
        .prints("exited with code 0");
    world
        .run("verify receipt globex --input globex.in::/in/globex --output out --output out/result")
        .ok()
        .prints("out is the output /out/");

    world.run("verify receipt acme --input globex.in::/in/acme").fails(3, "/in/acme differs");
    world
        .run("verify receipt acme --output acme.in")
        .fails(3, "is not what the receipt commits to");
    world.write("out/extra", "");
    world.run("verify receipt acme --output out").fails(3, "the run had no ./extra");
    fs::remove_file(world.path("out/log")).unwrap();
    world.run("verify receipt acme --output out").fails(3, "it lacks /out/log");
}

#[test]
fn a_writer_checks_a_receipt_that_it_was_sent() {
    let world = finished();
    fs::copy(world.path("analyst"), world.path("mailed")).unwrap();
    world.run("verify receipt mailed --input acme.in").ok();
    fs::remove_dir_all(world.path("state")).unwrap();
    world.run("verify receipt mailed").ok();
    world.run("verify receipt mailed --input acme.in").fails(3, "no salt at hand");
}

#[test]
fn a_receipt_confirms_no_guess_at_anothers_files() {
    let world = finished();
    fs::remove_dir_all(world.path("state")).unwrap();
    assert_eq!(world.read("acme"), world.read("analyst"));
    for secret in [
        Digest::of("GLOBEX-SECRET\n").to_string(),
        Digest::of("42").to_string(),
        "/out/result".into(),
    ] {
        assert!(!(world.read("analyst") + &world.read("analyst.salts")).contains(&secret));
    }
    assert!(!world.read("acme.salts").contains("/in/globex"));
    world.run("verify receipt acme --input globex.in").fails(3, "not what the receipt commits to");
    assert_eq!(world.path("acme.salts").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let commitment = |world: &World| {
        world.run("verify receipt acme --json").json()["statement"]["inputs"][0]["commitment"]
            .clone()
    };
    assert_ne!(commitment(&world), commitment(&finished()), "the same input is salted afresh");
}

#[test]
fn forged_salts_open_nothing() {
    let world = finished();
    let forged = world
        .read("acme.salts")
        .replace(&Digest::of("42").to_string(), &Digest::of("43").to_string());
    world.write("acme.salts", forged.replace(r#""exit":0"#, r#""exit":7"#));
    world.write("claimed", "43");
    world.run("verify receipt acme --output claimed").fails(3, "not what the receipt commits to");
    assert!(!world.run("verify receipt acme").ok().stdout.contains("outcome"));
}

fn leaves(value: &Value, pointer: String) -> Vec<String> {
    match value {
        Value::Object(map) => {
            map.iter().flat_map(|(key, value)| leaves(value, format!("{pointer}/{key}"))).collect()
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(index, value)| leaves(value, format!("{pointer}/{index}")))
            .collect(),
        _ => vec![pointer],
    }
}

#[test]
fn no_value_in_a_receipt_can_change() {
    let world = finished();
    let good: Value = serde_json::from_str(&world.read("acme")).unwrap();
    let pointers = leaves(&good, String::new());
    assert!(pointers.len() > 20);
    for pointer in pointers {
        let mut bad = good.clone();
        let value = bad.pointer_mut(&pointer).unwrap();
        *value = match &*value {
            Value::Number(number) => (number.as_u64().unwrap() + 1).into(),
            Value::String(time) if time.ends_with('Z') => "2027-01-01T00:00:00Z".into(),
            Value::String(text) => format!(
                "{}{}",
                &text[..text.len().saturating_sub(1)],
                if text.ends_with('0') { 1 } else { 0 }
            )
            .into(),
            other => panic!("{other}"),
        };
        world.write("bad", bad.to_string());
        assert_eq!(world.run("verify receipt bad").code, Some(3), "{pointer}");
    }

    world.write("reformatted", format!("\u{feff}{good:#}").replace('\n', "\r\n"));
    world.run("verify receipt reformatted").ok();
    world.write("cloister.toml", world.read("cloister.toml").replace("'test'", "'other'"));
    world.run("verify receipt acme").fails(3, "for a different policy");
}

/// Users have stored receipts like this one. It may be added to, and never changed.
#[test]
fn a_receipt_of_version_1_verifies_years_later() {
    let (world, stored) = (World::empty(), repository().join("crates/cli/tests/receipt-v1"));
    let verify = |more: &str| {
        let line =
            format!("verify receipt receipt.json --input input.txt --output output.txt {more}");
        crate::world::finish(world.command(&line).current_dir(&stored))
    };
    verify("").ok().prints("exited with code 0");
    verify("--time 2057-01-01T00:00:00Z").ok().prints("as of 2057-01-01T00:00:00Z");
    verify("--time 2020-01-01T00:00:00Z").fails(3, "which is after");
}

#[test]
fn only_what_the_program_could_see_passes_for_its_input() {
    let table = crate::world::probe("p", "", "reads = ['/in/wanted']");
    let world = World::serving(&format!("[files]\n'/in/' = {{ writers = ['acme'] }}\n{table}"));
    world.write("in/Wanted", "a slip");
    world.by("acme", "put in /in/").fails(1, "p reads /in/wanted, which is not in it");
    world.by("acme", "put - /in/wanted").fails(1, "standard input is empty");
    world.write("in/wanted", "right");
    world.by("acme", "put in /in/").ok();
    world.by("acme", "exec p --receipt r").ok();
    world.run("verify receipt r --input in/wanted").ok();
    world.run("verify receipt r --input in/Wanted").fails(3, "/in/wanted differs");
}

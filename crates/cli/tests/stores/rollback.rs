//! The authority against a host that turns a store back or runs it twice, and its own mishaps.

use std::{fs, thread, time::Duration};

use crate::{
    site::{STORE, Site, logbook, shell, suggested},
    world::eventually,
};

const ALL: &str = "acme globex analyst";

fn with_one_entry() -> Site {
    let site = Site::serving(&logbook(STORE, "x"));
    site.by("acme", "exec add").ok();
    site
}

#[test]
fn going_back_to_a_backup_takes_an_approval_that_works_once() {
    let mut site = with_one_entry();
    shell(&site, "cp -r host backup");
    site.by("acme", "exec add").ok();
    site.stop();
    shell(&site, "rm -r host");
    site.refused("").fails(3, "has been deleted");
    shell(&site, "rm -r host; cp -r backup host");
    let line = suggested(&site.refused("").fails(3, "has been rolled back"));

    site.by("outsider", &format!("approve {line}")).fails(4, "no principal approves with this key");
    site.approve("acme globex", &line, "back");
    site.refused("--approval back").fails(3, "1 more of analyst must approve");
    site.approve("analyst", &line, "back");
    site.restart("--approval back");
    assert_eq!(site.log(), "x");
    assert!(site.read("authority/audit.log").contains("instead_of"));

    site.by("acme", "exec add").ok();
    site.restart("--approval back");
    assert_eq!(site.log(), "xx");
    site.stop();
    shell(&site, "rm -r host; cp -r backup host");
    site.refused("--approval back").fails(3, "has been rolled back");
}

#[test]
fn opening_a_copy_fences_the_first_isolate() {
    let site = with_one_entry();
    shell(&site, "cp -r host clone");
    let clone = site.daemon(
        &format!("serve --listen 127.0.0.1:0 {}", site.flags.replace("host", "clone")),
        "clone.log",
    );
    site.by("acme", "get /data/book/log").fails(1, "passed to another isolate");
    site.by("acme", "exec add").fails(1, "passed to another isolate");
    site.by("acme", "status").fails(1, "passed to another isolate");
    eventually(|| site.read("serve.log").contains("the store /data/ has stopped"));
    site.by("acme", &format!("exec add -i {}", clone.address)).ok();
}

#[test]
fn a_sync_waits_out_a_short_outage_and_fails_cleanly_in_a_long_one() {
    let mut site = with_one_entry();
    site.authority = None;
    let mut waiting =
        site.command("-k acme.key exec add").stderr(std::process::Stdio::null()).spawn().unwrap();
    eventually(|| site.read("serve.log").contains("waiting for the authority"));
    thread::sleep(Duration::from_secs(1));
    assert!(waiting.try_wait().unwrap().is_none());
    site.start_authority();
    assert!(waiting.wait().unwrap().success());

    site.authority = None;
    site.by("acme", "exec add").fails(1, "its key holder cannot be reached");
    site.start_authority();
    site.by("acme", "exec add").ok();
    assert_eq!(site.log(), "xxx");
}

#[test]
fn a_crash_between_the_disk_and_the_authority_is_no_attack() {
    let mut site = with_one_entry();
    site.authority = None;
    let before = fs::read(site.path("host/stores/data/sealed.blocks")).unwrap();
    let mut waiting =
        site.command("-k acme.key exec add").stderr(std::process::Stdio::null()).spawn().unwrap();
    eventually(|| site.read("serve.log").contains("waiting for the authority"));
    site.stop();
    assert!(
        !waiting.wait().unwrap().success()
            && fs::read(site.path("host/stores/data/sealed.blocks")).unwrap() != before
    );
    site.start_authority();
    site.restart("");
    assert_eq!(site.log(), "x");
}

#[test]
fn one_early_backup_recovers_a_later_store_after_the_loss_of_the_disk() {
    let mut site = Site::new();
    site.run("authority backup early.json").ok();
    site.run("authority backup early.json").fails(1, "already exists");
    site.run("authority serve --listen 127.0.0.1:0").fails(1, "another authority is running");
    site.agree(&logbook(STORE, "x"));
    site.restart("");
    site.provide("add");
    site.by("acme", "exec add").ok();
    site.run("authority restore early.json").fails(1, "is not empty");

    let mut earlier = String::new();
    for (approvals, log) in [("first", "xx"), ("second", "xxx")] {
        site.authority = None;
        shell(&site, "rm -r authority");
        site.run("authority restore early.json").ok();
        site.start_authority();
        site.by("acme", "exec add").fails(1, "has forgotten it");

        // Nor can the host pass the store off as one that never existed.
        shell(&site, "mv host hidden");
        assert!(
            suggested(&site.refused("").fails(3, "not known to its key holder"))
                .contains("--root empty")
        );
        shell(&site, "rm -r host; mv hidden host");
        let line = suggested(&site.refused(&earlier).fails(3, "not known to its key holder"));
        site.approve(ALL, &line, approvals);
        earlier = format!("--approval {approvals}");
        site.restart(&earlier);
        site.by("acme", "exec add").ok();
        assert_eq!(site.log(), log);
    }
}

#[test]
fn each_policy_and_store_has_its_own_key() {
    let mut site = Site::serving(&logbook(&format!("{STORE}[stores.'/other/']\n"), "x"));
    site.stop();
    shell(&site, "cd host/stores; mv data swap; mv other data; mv swap other");
    site.refused("").fails(3, "under another key");
    shell(&site, "cd host/stores; mv data swap; mv other data; mv swap other");
    let agreed = site.read("cloister.toml");
    site.write("cloister.toml", agreed.replace("readers = ['acme']", "readers = ['globex']"));
    site.refused("").fails(3, "cloister approve NEW-POLICY");
    site.write("cloister.toml", agreed);
    site.restart("");
}

#[test]
fn a_start_that_fails_fences_nobody_and_spends_no_approval() {
    let mut site = with_one_entry();
    shell(&site, "cp -r host backup");
    site.by("acme", "exec add").ok();
    let flags = site.flags.clone();
    site.flags = flags.replace("host", "backup");
    site.approve(ALL, &suggested(&site.beside("").fails(3, "has been rolled back")), "back");
    assert_eq!(site.log(), "xx");

    site.flags = flags;
    site.refused("--approval back").fails(1, "not at the root that was approved");
    site.restart("");
    assert_eq!(site.log(), "xx");
}

#[test]
fn an_authority_that_has_lost_its_roots_does_not_start() {
    for lost in ["stores", "stores/heads"] {
        let mut site = with_one_entry();
        site.authority = None;
        shell(&site, &format!("rm -r authority/{lost}"));
        site.run("authority serve --listen 127.0.0.1:0")
            .fails(1, "what the authority knew of stores");
    }
}

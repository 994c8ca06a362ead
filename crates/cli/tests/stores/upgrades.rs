//! A new policy takes over the stores of an old one.

use std::fs;

use crate::{
    site::{PLATFORM_STORE, STORE, Site, logbook, shell, suggested},
    world::{finish, probe},
};

const ALL: &str = "acme globex analyst";
const UPGRADE: &str = "-p old.toml cloister.toml";

/// Puts a store to use, and then has `cloister.toml` log `word` instead.
fn about_to_upgrade(store: &str, word: &str) -> Site {
    let site = Site::serving(&logbook(store, "1"));
    site.by("acme", "exec add").ok();
    revise(&site, &logbook(store, word));
    site
}

fn revise(site: &Site, body: &str) {
    fs::rename(site.path("cloister.toml"), site.path("old.toml")).unwrap();
    site.agree(body);
}

#[test]
fn the_store_and_the_name_pass_once_all_have_approved_and_never_go_back() {
    let mut site = about_to_upgrade(STORE, "2");
    let first_name = site.run("policy name old.toml").ok().stdout;
    site.by("acme", &format!("approve {UPGRADE}"))
        .ok()
        .prints("programs.add.args")
        .prints("loses it for good");
    site.refused("--approval acme.approval").fails(3, "2 more of analyst and globex must approve");
    site.approve(ALL, UPGRADE, "second");
    // As a mail program on Windows might save it.
    site.write(
        "second/acme.approval",
        format!("\u{feff}{}", site.read("second/acme.approval").replace('\n', "\r\n")),
    );
    shell(&site, "cp -r host before; cp old.toml first.toml");
    site.restart("--approval second");
    site.by("acme", "exec add").ok();
    site.restart("");
    assert_eq!(site.log(), "12");

    revise(&site, &logbook(STORE, "3"));
    site.refused("--approval second").fails(2, "none of the approvals is for this policy");
    site.approve(ALL, UPGRADE, "third");
    site.restart("--approval third");
    site.by("acme", "exec add").ok();
    let curl = format!(
        "-sSf --noproxy * --cacert authority/root.crt --key acme.key --cert acme.crt --connect-to ::{} https://{}/v1/files/data/book/log",
        site.address,
        first_name.trim()
    );
    assert_eq!(finish(site.tool("curl").args(curl.split_whitespace())).ok().stdout, "123");

    site.flags = site.flags.replace("host", "before");
    site.refused("-p first.toml").fails(1, "has been replaced by");
    site.agree(&logbook(STORE, "fork"));
    site.approve(ALL, "-p first.toml cloister.toml", "fork");
    site.refused("--approval fork").fails(3, "has already been replaced");
}

#[test]
fn an_approval_cannot_be_bent_to_another_policy() {
    let mut site = about_to_upgrade(STORE, "2");
    site.approve(ALL, UPGRADE, "given");
    let approved = site.policy().digest().to_string();
    site.agree(&logbook(STORE, "evil"));
    shell(&site, &format!("sed -i s/{approved}/{}/ given/*", site.policy().digest()));
    site.refused("--approval given").fails(3, "altered");
    site.refused("--approval acme.key").fails(2, "is not an approval");
    site.by("acme", "approve cloister.toml").fails(2, "the same policy");
    site.agree(&logbook(PLATFORM_STORE, "2"));
    site.by("acme", &format!("approve {UPGRADE}")).fails(2, "changes who holds the key");
}

#[test]
fn a_stranger_cannot_plant_a_store_and_a_used_policy_cannot_swap_its_own() {
    let mut site = Site::new();
    site.agree(&logbook(STORE, "planted"));
    let own = site.read("cloister.toml").replace(
        &site.identity("analyst").id().to_string(),
        &site.identity("outsider").id().to_string(),
    );
    site.write("cloister.toml", format!("insecure_threshold = 1\n{own}"));
    site.restart("");
    revise(&site, &logbook(STORE, "honest"));
    site.approve("outsider", UPGRADE, "given");
    site.refused("--approval given").fails(3, "as principals of the new policy");

    let planted = site.flags.clone();
    site.flags = planted.replace("host", "fresh");
    site.restart("");
    site.approve(ALL, UPGRADE, "given");
    site.flags = planted;
    site.refused("--approval given").fails(3, "has been in use");
}

#[test]
fn a_recovery_key_a_ca_and_a_threshold_approve() {
    let mut site = Site::new();
    site.agree(&logbook(STORE, "1"));
    shell(
        &site,
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=ca -keyout fleet.key -out fleet.crt",
    );
    for line in [
        "keygen spare",
        "keygen renewed",
        "policy add-principal fleet --ca",
        "policy add-principal globex --recovery spare.crt",
    ] {
        site.run(line).ok();
    }
    site.restart("");
    site.by("spare", "status").fails(4, "no principal with this key");

    shell(
        &site,
        "cp cloister.toml old.toml; rm globex.key; sed -i '1a insecure_threshold = 2' cloister.toml",
    );
    site.run("policy add-principal globex renewed.crt --replace").ok();
    site.run("policy explain").ok().prints("Any 2 of the principals").prints("in globex's place");
    site.approve("acme analyst spare", UPGRADE, "given");
    site.refused("--approval given").fails(3, "1 more of fleet must approve");
    site.approve("fleet", UPGRADE, "given");
    site.restart("--approval given");
    site.by("renewed", "status").ok();

    shell(&site, "cp cloister.toml old.toml; sed -i s/test/third/ cloister.toml");
    site.approve("acme renewed", UPGRADE, "few");
    site.restart("--approval few");
}

#[test]
fn a_successor_takes_over_the_inputs_and_runs_afresh() {
    let body = |step: &str| {
        let files =
            "[files]\n'/data/in' = { writers = ['acme'] }\n'/out' = { readers = ['globex'] }\n";
        format!(
            "{STORE}{files}{}",
            probe("p", &format!("{step} /data/in"), "reads = ['/data/in']\nstdout = '/out'")
        )
    };
    let mut site = Site::serving(&body("mtime"));
    site.put("acme", "kept", "/data/in").ok();
    site.by("globex", "exec p").ok();
    revise(&site, &body("cat"));
    site.approve(ALL, UPGRADE, "given");
    site.restart("--approval given");
    site.by("globex", "exec p").ok();
    site.by("globex", "get /out").ok().prints("kept");
}

#[test]
fn an_upgraded_store_survives_the_loss_of_the_authority() {
    let mut site = about_to_upgrade(STORE, "2");
    site.run("authority backup backup.json").ok();
    site.approve(ALL, UPGRADE, "given");
    site.restart("--approval given");
    site.authority = None;
    shell(&site, "rm -r authority");
    site.run("authority restore backup.json").ok();
    site.start_authority();
    let line = suggested(&site.refused("").fails(3, "not known to its key holder"));
    site.approve(ALL, &line, "root");
    site.restart("--approval root");
    site.restart("--approval given");
    assert!(site.read("authority/audit.log").contains("succeeded"));
    assert_eq!(site.log(), "1");
}

#[test]
fn platform_keys_pass_from_the_running_isolate() {
    let mut site = about_to_upgrade(&format!("{PLATFORM_STORE}[stores.'/other/']\n"), "2");
    let predecessor = format!("--predecessor {}", site.address);
    site.approve("acme globex", UPGRADE, "given");
    site.beside(&format!("--approval given {predecessor}")).fails(3, "1 more of analyst");
    site.by("acme", "-p old.toml exec add").ok();
    site.approve("analyst", UPGRADE, "given");

    // The successor is on another machine, to which the stores are moved once they are closed.
    site.flags = site.flags.replace("host", "elsewhere");
    site.beside("--approval given").fails(3, "of the old policy is not here");
    site.beside(&format!("--approval given {predecessor}")).fails(3, "has been deleted");
    site.by("acme", "-p old.toml exec add").fails(1, "passed to another isolate");
    shell(&site, "cp -r host/stores elsewhere/");
    drop(site.daemon(
        &format!("serve --listen 127.0.0.1:0 {} --approval given {predecessor}", site.flags),
        "new.log",
    ));
    site.restart(&format!("--approval given {predecessor}"));
    site.by("acme", "exec add").ok();
    assert_eq!(site.log(), "112");

    site.stop();
    shell(&site, "cp -r elsewhere/stores host/");
    site.flags = site.flags.replace("elsewhere", "host");
    site.refused("-p old.toml").fails(3, "under another key");
}

#[test]
fn what_an_upgrade_drops_stays_out_of_reach() {
    let body = |stores: &str, files: &str, reads: &str| {
        let program =
            probe("p", "cat /data/in/secret", &format!("reads = [{reads}]\nstdout = '/out'"));
        format!("{stores}[files]\n'/out' = {{ readers = ['acme'] }}\n{files}\n{program}")
    };
    let input = "'/data/in/secret' = { writers = ['globex'] }";
    for drops_the_store in [false, true] {
        let mut site = Site::serving(&body(STORE, input, "'/data/in/'"));
        site.put("globex", "SECRET", "/data/in/secret").ok();
        if drops_the_store {
            revise(&site, &body("", "", ""));
            site.approve(ALL, UPGRADE, "between");
            site.restart("--approval between");
        }
        revise(&site, &body(STORE, "", "'/data/in/'"));
        site.approve(ALL, UPGRADE, "given");
        if drops_the_store {
            site.refused("--approval given between/acme.approval").fails(3, "under another key");
        } else {
            site.by("globex", &format!("approve {UPGRADE}"))
                .ok()
                .prints("What globex put at /data/in/secret is deleted");
            site.restart("--approval given");
            site.by("acme", "exec p").ok();
            site.by("acme", "get /out").ok().prints("No such file");
        }
    }
}

#[test]
fn forgetting_the_approvals_once_spoils_nothing() {
    let mut site = about_to_upgrade(STORE, "2");
    site.agree(&logbook(&format!("[stores.'/added/']\n{STORE}"), "2"));
    site.approve(ALL, UPGRADE, "given");
    site.refused("").fails(3, "under another key");
    site.restart("--approval given");
    assert_eq!(site.log(), "1");
}

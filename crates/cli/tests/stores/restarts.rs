//! What a restart keeps: files, inputs, programs, and the count of runs.

use crate::{
    site::{PLATFORM_STORE, STORE, Site, logbook, shell},
    world::{eventually, guest, noise, probe},
};

const INPUTS: &str = "[files]
'/data/in/acme/' = { writers = ['acme'], readers = ['acme'] }
'/in/globex' = { writers = ['globex'] }
'/out' = { readers = ['acme', 'globex'] }
";

fn joint(more: &str) -> String {
    let grants = format!("reads = ['/data/in/', '/in/globex']\nstdout = '/out'\n{more}");
    format!("{STORE}{INPUTS}{}", probe("p", "cat /data/in/acme/sub/file cat /in/globex", &grants))
}

#[test]
fn files_and_programs_outlive_the_isolate_and_the_host_sees_neither() {
    for store in [STORE, PLATFORM_STORE] {
        let mut site = Site::serving(&logbook(store, "SECRET"));
        site.by("acme", "exec add").ok();
        site.restart("");
        assert!(site.read("serve.log").contains("programs kept: 1, compiled again: 0"));
        assert_eq!(site.by("acme", "exec add --receipt receipt --json").json()["run"], 2);
        assert_eq!(site.log(), "SECRETSECRET");
        site.by("acme", "ls").ok().prints("/data/book/log");
        site.by("globex", "get /data/book/log").fails(4, "does not let globex");
        shell(
            &site,
            "! grep -raE 'SECRET|book|wasi_snapshot' host/stores serve.log authority authority.log",
        );
        site.beside("").fails(1, "in use by another process");
        site.by("acme", "exec add").ok();
    }
}

#[test]
fn an_input_is_kept_and_its_one_run_stays_used_up() {
    let mut site = Site::serving(&joint(""));
    site.write("tree/sub/file", "kept,");
    site.write("tree/large", noise(6 << 20));
    site.by("acme", "put tree /data/in/acme/").ok();
    site.restart("");
    site.by("acme", "put tree /data/in/acme/").fails(4, "already in");
    site.by("acme", "get /data/in/acme/ back").ok();
    shell(&site, "diff -r tree back");
    site.put("globex", "first", "/in/globex").ok();
    site.by("acme", "exec p --receipt receipt").ok();
    site.by("globex", "get /out").ok().prints("kept,cat: ok\nfirst");
    site.run("verify receipt receipt --input tree").ok();

    // The host and globex together want a second result.
    site.restart("");
    site.by("globex", "put --again upload /in/globex").ok();
    site.by("globex", "exec p").fails(4, "ran before the isolate was restarted");
    site.by("acme", "status").ok().prints("ended");
}

#[test]
fn a_run_that_is_killed_has_been_counted() {
    let first =
        probe("first", "write /data/half x sync /data/half sleep 600", "writes = ['/data/half']");
    let second = probe("second", "cat /data/half", "reads = ['/data/half']\nstdout = '/out'");
    let mut site = Site::serving(&format!(
        "{STORE}[files]\n'/out' = {{ readers = ['acme'] }}\n{first}{second}"
    ));
    site.by("acme", "exec second").fails(1, "first has to run first");
    let released = || shell(&site, "cat authority/stores/heads/*").bytes;
    let (before, mut exec) = (
        released(),
        site.command("-k acme.key exec first").stderr(std::process::Stdio::null()).spawn().unwrap(),
    );
    eventually(|| released() != before);
    site.restart("");
    exec.wait().unwrap();
    site.by("acme", "exec first").fails(4, "ran before");
    site.by("acme", "exec second").fails(1, "because first failed");
}

#[test]
fn rounds_go_on_where_they_were() {
    let mut site = Site::serving(&format!("rounds = 2\n{}", joint("")));
    for round in 1..=2 {
        site.write("tree/sub/file", format!("round {round}"));
        site.by("acme", "put tree /data/in/acme/").ok();
        site.restart("");
        site.write("upload", "x");
        site.by("globex", "put --again upload /in/globex").ok();
        assert_eq!(site.by("acme", "exec p --json").json()["round"], round);
        site.by("acme", "get /out").ok().prints(&format!("round {round}"));
        site.restart("");
    }
    site.by("acme", "exec p").fails(4, "ran before");
}

#[test]
fn an_input_is_replaced_whole_or_not_at_all() {
    let mut site = Site::serving(&format!("{}\n[limits]\nfiles = '2MiB'", joint("runs = 'many'")));
    site.write("old/sub/file", "old");
    site.write("old/only-old", "x");
    site.write("new/sub/file", "new");
    site.write("huge/sub/file", noise(3 << 20));
    site.by("acme", "put old /data/in/acme/").ok();
    site.by("acme", "put huge /data/in/acme/").fails(4, "file limit");
    site.restart("");
    site.by("acme", "get /data/in/acme/sub/file").ok().prints("old");
    site.by("acme", "put new /data/in/acme/").ok();
    site.restart("");
    assert!(!site.by("acme", "ls").ok().stdout.contains("only-old"));
    site.put("globex", "x", "/in/globex").ok();
    site.by("acme", "exec p").ok();
    site.by("acme", "get /out").ok().prints("new");
}

/// The authority has the key, and so can write whatever it likes into the store.
#[test]
fn machine_code_that_the_isolate_did_not_sign_is_not_run() {
    use cloister_store::{Access, DiskFile, Lease, Options, Store};

    let mut site = Site::serving(&logbook(PLATFORM_STORE, "x"));
    site.stop();
    let secret = std::fs::read(site.path("host/insecure_dev.secret")).unwrap();
    let key = cloister_wire::StoreKey::of_store(
        &secret,
        site.policy().digest(),
        "",
        &"/data/".parse().unwrap(),
    );
    let open = || DiskFile::open(&site.path("host/stores/data/sealed.blocks"), Access::Write);
    eventually(|| open().is_ok());
    let disk = std::sync::Arc::new(open().unwrap());
    let store = Store::open(
        disk,
        &Lease { key, earlier: Vec::new(), head: None },
        Box::new(|_| Ok(())),
        Options::default(),
    )
    .unwrap();
    let code = store.records().lookup("programs").unwrap().lookup("add.code").unwrap();
    code.write_at(5000, &[0xcc; 64]).unwrap();
    store.close();

    for compiled in [1, 0] {
        site.restart("");
        assert!(
            site.read("serve.log")
                .contains(&format!("programs kept: 1, compiled again: {compiled}"))
        );
        site.by("acme", "exec add").ok();
    }
}

#[test]
fn programs_are_kept_only_where_the_policy_says() {
    let mut site = Site::serving(&logbook("[stores.'/data/']\n", "x"));
    site.restart("");
    site.by("acme", "exec add").fails(1, "/programs/add is missing");
    site.run(&format!("rehearse --put {}::/programs/add", guest("probe.wasm").display()))
        .ok()
        .prints("acme would get /data/book/log");
    site.flags = site.flags.replace("--state host", "");
    site.refused("").fails(2, "give --state");
}

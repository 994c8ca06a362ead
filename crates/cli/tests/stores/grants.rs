//! In a store too, a program and a principal reach only what the policy grants.

use crate::{
    site::{STORE, Site},
    world::{eventually, probe},
};

fn site(programs: &[(&str, &str, &str)]) -> Site {
    let table = |(name, steps, grants): &(&str, &str, &str)| {
        probe(name, steps, &format!("{grants}\nstdout = '/out/{name}'\nruns = 'many'"))
    };
    let files =
        "[files]\n'/out/' = { readers = ['acme'] }\n'/data/public/' = { readers = ['acme'] }\n";
    Site::serving(&format!("{STORE}{files}{}", programs.iter().map(table).collect::<String>()))
}

fn said(site: &Site, program: &str) -> String {
    site.by("acme", &format!("exec {program}")).ok();
    site.by("acme", &format!("get /out/{program}")).ok().stdout
}

#[test]
fn grants_and_links_keep_to_their_parts() {
    let site = site(&[
        (
            "owner",
            "mkdir /data/secret write /data/secret/file SECRET mkdir /data/public write /data/public/file open \
             symlink ../secret/file /data/public/way-out symlink file /data/public/alias symlink secret /data/trap",
            "writes = ['/data/']",
        ),
        (
            "guest",
            "ls /data cat /data/secret/file cat /data/public/way-out cat /data/public/../secret/file write /data/public/file x rm /data/public/file touch /data/public/file",
            "reads = ['/data/public/']",
        ),
        ("trapped", "cat /data/trap/file", "reads = ['/data/trap/']"),
        (
            "nested",
            "write /data/public/new ok link /data/public/new /data/public/second write /data/new no link /data/secret/file /data/public/hard mv /data/secret /data/public/moved cat /data/public/way-out ls /data/.. ",
            "reads = ['/data/']\nwrites = ['/data/public/']",
        ),
    ]);
    said(&site, "owner");
    assert_eq!(
        said(&site, "guest"),
        "public ls: ok\ncat: No such file or directory\ncat: Operation not permitted\ncat: No such file or directory\n\
         write: Permission denied\nrm: Permission denied\ntouch: Permission denied\n"
    );
    assert_eq!(said(&site, "trapped"), "cat: No such file or directory\n");
    assert_eq!(
        said(&site, "nested"),
        "write: ok\nlink: Operation not permitted\nwrite: Permission denied\nlink: Cross-device link\nmv: Cross-device link\ncat: Operation not permitted\ndata out ls: ok\n"
    );

    site.by("acme", "get /data/public/way-out").fails(1, "there is nothing at");
    site.by("acme", "get /data/secret/file").fails(4, "does not let acme");
    site.by("acme", "get /data/ all").ok();
    assert_eq!(
        crate::site::shell(&site, "cd all; find . -type f | sort; cat public/alias").stdout,
        "./public/alias\n./public/file\n./public/new\nopen"
    );
}

#[test]
fn a_coarse_clock_stays_coarse() {
    let site = site(&[
        ("precise", "write /data/file x", "writes = ['/data/']"),
        ("coarse", "mtime /data/file", "reads = ['/data/']\nclock = '1s'"),
        ("blind", "mtime /data/file", "reads = ['/data/']\nclock = 'deny'"),
    ]);
    said(&site, "precise");
    assert!(said(&site, "coarse").ends_with(".000000000 mtime: ok\n"));
    assert_eq!(said(&site, "blind"), "0.000000000 mtime: ok\n");
}

#[test]
fn what_a_run_is_writing_is_not_read_or_written_beside_it() {
    let mut site = site(&[
        ("slow", "write /data/public/half x sleep 600", "writes = ['/data/public/']"),
        ("reader", "ls /data", "reads = ['/data/']"),
        ("apart", "write /data/other/file x", "writes = ['/data/other/']"),
    ]);
    let mut exec =
        site.command("-k acme.key exec slow").stderr(std::process::Stdio::null()).spawn().unwrap();
    eventually(|| site.by("acme", "status").stdout.contains("running"));
    site.by("acme", "get /data/public/half").fails(1, "slow is running");
    site.by("acme", "exec reader").fails(1, "slow is running");
    assert_eq!(said(&site, "apart"), "write: ok\n");
    assert!(!site.by("acme", "ls").ok().stdout.contains("half"));
    site.stop();
    exec.wait().unwrap();
}

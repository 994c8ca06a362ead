//! SQLite is killed again and again, and never loses a row that it said it had committed.

use std::{process::Stdio, thread, time::Duration};

use crate::{
    site::{STORE, Site},
    world::{Ran, World, guest, noise, program},
};

/// Checks what `check` printed, and returns the last row.
#[track_caller]
fn last_row(report: &str, committed: u64) -> u64 {
    let [verdict, last, count] = report.lines().collect::<Vec<_>>()[..] else { panic!("{report}") };
    assert_eq!((verdict, count), ("ok", last));
    // One more may have been committed, and not yet printed.
    assert!(
        (committed..=committed + 1).contains(&last.parse().unwrap()),
        "{last} after {committed}"
    );
    last.parse().unwrap()
}

#[test]
fn a_thousand_kills_under_a_key_file() {
    let (world, mut committed, mut kills_at_work) = (World::empty(), 0, 0);
    let line = |mode: &str| {
        format!(
            "run --store vault::/data --store-key key {} {mode} /data/db",
            guest("database.wasm").display()
        )
    };
    world.run(&line("check")).ok();
    let started = std::time::Instant::now();
    world.run(&line("check")).ok();
    let startup = started.elapsed();

    for chance in noise(1000) {
        let mut writer = world.command(&line("grow")).stdout(Stdio::piped()).spawn().unwrap();
        // Most kills come after a first commit. The rest fall wherever the start has got to.
        if chance % 4 == 0 {
            thread::sleep(startup * u32::from(chance) / 256);
        } else {
            let output = writer.stdout.as_ref().unwrap();
            rustix::event::poll(
                &mut [rustix::event::PollFd::new(output, rustix::event::PollFlags::IN)],
                None,
            )
            .unwrap();
            thread::sleep(Duration::from_micros(u64::from(chance) * 60));
        }
        writer.kill().unwrap();
        let killed = Ran::from(writer.wait_with_output().unwrap());
        assert_eq!(killed.code, None);
        if let Some(last) = killed.stdout.lines().last() {
            (committed, kills_at_work) = (last.parse().unwrap(), kills_at_work + 1);
        }
        committed = last_row(&world.run(&line("check")).ok().stdout, committed);
    }
    assert!(kills_at_work > 700);
    world.run("store check vault --store-key key").ok();
}

/// What the program says goes to the store too, so it is at most one commit behind.
#[test]
fn kills_of_the_isolate_and_of_the_authority() {
    let table = |mode: &str, more: &str| {
        program(
            mode,
            &guest("database.wasm"),
            &format!(
                "args = ['{mode}', '/data/sql/db']\nwrites = ['/data/sql/']\nruns = 'many'\n{more}"
            ),
        )
    };
    let (mut site, files) = (
        Site::new(),
        "[files]\n'/data/said' = { readers = ['acme'] }\n'/report' = { readers = ['acme'] }\n",
    );
    site.agree(&format!(
        "{STORE}{files}{}{}",
        table("grow", "stdout = '/data/said'"),
        table("check", "stdout = '/report'")
    ));
    site.restart("");
    for name in ["grow", "check"] {
        site.by("analyst", &format!("put {} /programs/{name}", guest("database.wasm").display()))
            .ok();
    }

    let mut last = 0;
    for (round, chance) in noise(30).into_iter().enumerate() {
        let mut exec = site.command("-k acme.key exec grow").stderr(Stdio::null()).spawn().unwrap();
        crate::world::eventually(|| site.by("acme", "status").stdout.contains("running"));
        thread::sleep(Duration::from_millis(chance.into()) / 2);
        if round % 2 == 0 {
            site.start_authority();
            thread::sleep(Duration::from_millis(chance.into()) / 4);
        }
        site.restart("");
        assert!(!exec.wait().unwrap().success());
        let said = site
            .by("acme", "get /data/said")
            .stdout
            .lines()
            .last()
            .map_or(0, |it| it.parse().unwrap());
        site.by("acme", "exec check").code.unwrap();
        last = last_row(&site.by("acme", "get /report").ok().stdout, last.max(said));
    }
    assert!(last > 30);
}

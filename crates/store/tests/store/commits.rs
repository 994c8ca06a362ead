//! Syncs: several at once, during an outage, and on a disk that fails.

use std::{thread, time::Duration};

use cloister_store::Error;

use crate::rig::{Outage, Random, Rig, TINY, create, read, root, write};

#[test]
fn concurrent_syncs_share_commits_and_each_is_durable_when_it_returns() {
    let rig = Rig::new();
    let store = rig.open(1 << 20).unwrap();
    rig.0.lock().flush_time = Duration::from_millis(20);
    thread::scope(|scope| {
        for writer in 0..16_u8 {
            let (store, rig) = (&store, &rig);
            scope.spawn(move || {
                let mut file = create(&root(store), &writer.to_string()).unwrap();
                let mut moments = Vec::new();
                for _ in 0..25 {
                    file.write(&[writer; 20_000]).unwrap();
                    store.sync().unwrap();
                    moments.push(rig.0.lock().clone());
                }
                for (earlier, moment) in moments.iter().enumerate() {
                    let crashed = Rig::of(moment.after_power_loss(&mut Random(earlier as u64)));
                    let kept =
                        read(&root(&crashed.inspect().unwrap()), &writer.to_string()).unwrap();
                    assert!(
                        kept.len() > earlier * 20_000 && kept.iter().all(|byte| *byte == writer)
                    );
                }
            });
        }
    });
    assert!(rig.0.lock().advances < 16 * 25 / 2);
}

#[test]
fn syncs_fail_during_an_outage_and_succeed_after_it() {
    for outage in [Outage::RequestLost, Outage::AnswerLost] {
        for len in [10, 2 << 20] {
            let rig = Rig::new();
            let store = rig.open(TINY).unwrap();
            write(&root(&store), "before", b"kept");
            store.sync().unwrap();
            rig.0.lock().outage = outage;
            for name in ["first", "second", "third"] {
                write(&root(&store), name, &vec![1; len]);
                assert!(matches!(store.sync(), Err(Error::Outage(_))));
            }

            let crashed = Rig::of(rig.0.lock().after_power_loss(&mut Random(1)));
            assert_eq!(root(&crashed.open(TINY).unwrap()).names().unwrap(), ["before", "first"]);
            rig.0.lock().outage = Outage::None;
            store.sync().unwrap();
            assert_eq!(read(&root(&rig.inspect().unwrap()), "third").unwrap().len(), len);
        }
    }
}

#[test]
fn a_failed_flush_is_never_followed_by_a_sync_that_succeeds() {
    let rig = Rig::new();
    let store = rig.open(TINY).unwrap();
    write(&root(&store), "file", b"content");
    rig.0.lock().flush_fails = true;
    assert!(matches!(store.sync(), Err(Error::Disk(_))));
    rig.0.lock().flush_fails = false;
    assert!(store.sync().is_err() && create(&root(&store), "other").is_err());
    rig.open(TINY).unwrap();
}

#[test]
fn removing_or_renaming_a_synced_file_is_synced_too() {
    let rig = Rig::new();
    let dir = root(&rig.open(TINY).unwrap());
    let kept = || root(&rig.inspect().unwrap()).names().unwrap();
    for name in ["journal", "draft"] {
        create(&dir, name).unwrap().node().sync().unwrap();
    }
    dir.remove_file("journal").unwrap();
    assert_eq!(kept(), ["draft"]);
    dir.rename("draft", &dir, "final").unwrap();
    assert_eq!(kept(), ["final"]);

    let advances = rig.0.lock().advances;
    write(&dir, "scratch", b"x");
    dir.remove_file("scratch").unwrap();
    assert_eq!(rig.0.lock().advances, advances);
}

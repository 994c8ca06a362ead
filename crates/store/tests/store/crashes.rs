//! The power fails after each write, flush and advance of a workload in turn.

use cloister_store::Lease;
use cloister_wire::StoreKey;
use proptest::prelude::*;

use crate::{
    model::Subject,
    rig::{Machine, Random, Rig, Snapshot, TINY, root, snapshot, write},
};

/// Runs random calls with syncs and restarts. Returns every moment of it, each with the states that
/// the store may be in after a crash then: any from the last that was synced on.
fn workload(seed: u64) -> Vec<(Machine, Vec<Snapshot>)> {
    let (rig, random) = (Rig::new(), &mut Random(seed));
    rig.0.lock().history = Some(Vec::new());
    let mut store = rig.open(TINY).unwrap();
    let (mut ours, mut model) = (Subject::of(root(&store)), Subject::in_memory());
    let (mut moments, mut allowed) = (Vec::new(), vec![Snapshot::new()]);
    for step in 0..120 {
        let call = random.below(usize::MAX) as u64;
        assert_eq!(ours.call(call), model.call(call));
        allowed.push(snapshot(&model.root).unwrap());
        // More than a record holds, so that the next sync is a checkpoint.
        if step % 40 == 20 {
            for side in [&ours.root, &model.root] {
                crate::rig::create(side, "large").unwrap();
            }
            allowed.push(snapshot(&model.root).unwrap());
            let content = random.bytes(1100 << 10);
            [&ours.root, &model.root].into_iter().for_each(|side| write(side, "large", &content));
            allowed.push(snapshot(&model.root).unwrap());
        }
        let syncs = random.below(4) == 0;
        if syncs {
            store.sync().unwrap();
        }
        let history = rig.0.lock().history.replace(Vec::new()).unwrap();
        moments.extend(history.into_iter().map(|machine| (machine, allowed.clone())));
        if syncs {
            allowed.drain(..allowed.len() - 1);
            moments.push((rig.0.lock().clone(), allowed.clone()));
        }
        if syncs && random.below(5) == 0 {
            model.open.clear();
            store = rig.open(TINY).unwrap();
            ours = Subject::of(root(&store));
        }
    }
    moments
}

/// Opens it, and returns every moment of that.
#[track_caller]
fn recover(machine: Machine, allowed: &[Snapshot], lease: impl Fn(&Rig) -> Lease) -> Vec<Machine> {
    let rig = Rig::of(Machine { history: Some(Vec::new()), ..machine });
    let store = rig.open_with(&lease(&rig), TINY).unwrap();
    assert!(allowed.contains(&snapshot(&root(&store)).unwrap()));
    assert_eq!(store.check().unwrap().damaged, [""; 0]);
    rig.0.lock().history.take().unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: ProptestConfig::default().cases / 16, max_shrink_iters: 0, ..ProptestConfig::default() })]

    #[test]
    fn a_crash_at_any_write_keeps_what_was_synced_and_tears_nothing(seed: u64) {
        let (moments, random) = (workload(seed), &mut Random(seed));
        prop_assert!(moments.len() > 100);
        for (machine, allowed) in moments {
            recover(machine.after_power_loss(random), &allowed, Rig::lease);
            // The same holds without a key holder to say which head is the latest.
            recover(machine.after_power_loss(random), &allowed, |rig| Lease { head: None, ..rig.lease() });
            // The process alone is killed, and then the power fails while the next one recovers.
            for moment in recover(machine, &allowed, Rig::lease) {
                if random.below(3) == 0 {
                    recover(moment.after_power_loss(random), &allowed, Rig::lease);
                }
            }
        }
    }
}

#[test]
fn a_crash_during_an_upgrade_loses_nothing_and_ends_the_old_key() {
    let (rig, random) = (Rig::new(), &mut Random(1));
    let store = rig.open(TINY).unwrap();
    write(&root(&store), "large", &random.bytes(2 << 20));
    store.sync().unwrap();
    write(&root(&store), "logged", b"only in the log");
    store.sync().unwrap();
    let allowed = [snapshot(&root(&store)).unwrap()];

    let upgraded =
        |rig: &Rig| Lease { key: StoreKey([2; 32]), earlier: vec![rig.lease().key], ..rig.lease() };
    for moment in recover(rig.0.lock().clone(), &allowed, upgraded) {
        let last = recover(moment.after_power_loss(random), &allowed, upgraded).pop().unwrap();
        let rig = Rig::of(last.clone());
        assert_eq!(
            rig.open_with(&Lease { head: None, ..rig.lease() }, TINY).err(),
            Some(cloister_store::Error::WrongKey)
        );
        recover(last, &allowed, |rig| Lease { earlier: Vec::new(), ..upgraded(rig) });
    }
}

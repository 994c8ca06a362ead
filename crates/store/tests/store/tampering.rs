//! What a host can do to the disk, and what it can see there.

use std::{collections::HashSet, sync::Arc};

use cloister_store::{Error, Lease};
use cloister_wire::{Head, StoreKey};

use crate::rig::{
    BLOCK, Image, LOG_END, Random, Rig, Snapshot, TINY, create, read, root, snapshot, write,
};

/// A store with a checkpoint and a log, an earlier image of it, and what it holds.
fn used_store() -> (Arc<Rig>, Image, Snapshot) {
    let (rig, random) = (Rig::new(), &mut Random(7));
    let store = rig.open(TINY).unwrap();
    let (dir, mut earlier) = (root(&store), Image::default());
    for _ in 0..3 {
        earlier = rig.0.lock().image.clone();
        for number in 0..60 {
            write(&dir, &format!("file-{number}"), &random.bytes(number * 200));
        }
        write(&dir, "filler", &vec![0; 1 << 20]);
        dir.remove_file("filler").unwrap();
        store.sync().unwrap();
        for name in ["logged-1", "logged-2"] {
            write(&dir, name, &random.bytes(5000));
            store.sync().unwrap();
        }
    }
    (rig, earlier, snapshot(&dir).unwrap())
}

#[test]
fn a_changed_swapped_dropped_or_older_block_never_gives_wrong_bytes() {
    let (rig, earlier, truth) = used_store();
    let image = rig.0.lock().image.clone();
    let written: Vec<_> =
        (0..image.0.len()).filter(|index| *image.0[*index] != [0; BLOCK]).collect();
    let mut noticed = [0; 4];
    for (position, &index) in written.iter().enumerate() {
        for (kind, noticed) in noticed.iter_mut().enumerate() {
            let victim = rig.copy();
            {
                let blocks = &mut victim.0.lock().image.0;
                match kind {
                    0 => Arc::make_mut(&mut blocks[index])[index * 31 % BLOCK] ^= 1,
                    1 => blocks.swap(index, written[(position + 1) % written.len()]),
                    2 => blocks[index] = Arc::new([0; BLOCK]),
                    _ => blocks[index] = earlier.0.get(index).unwrap_or(&image.0[index]).clone(),
                }
            }
            let store = victim.inspect();
            match store.as_ref().map(|store| snapshot(&root(store))) {
                // The block was free.
                Ok(Ok(found)) => assert!(found == truth, "block {index}, kind {kind}"),
                Ok(Err(error)) => {
                    assert_eq!(error, cloister_fs::Error::Store);
                    assert!(
                        store.unwrap().check().map_or(true, |census| !census.damaged.is_empty())
                    );
                    *noticed += 1;
                }
                Err(_) => *noticed += 1,
            }
        }
    }
    assert!(noticed.iter().all(|count| *count > 100), "{noticed:?}");
}

#[test]
fn a_store_that_was_rolled_back_cut_short_or_deleted_is_refused_and_left_alone() {
    let (rig, earlier, _) = used_store();
    let (expected, image) = (rig.lease().head.unwrap(), rig.0.lock().image.clone());
    let refusal = |image: Image| {
        let victim = rig.copy();
        victim.0.lock().image = image.clone();
        let error = victim.open(TINY).err().unwrap();
        assert!(victim.0.lock().image.0 == image.0 && victim.lease().head == Some(expected));
        error
    };
    assert!(refusal(earlier).to_string().contains("rolled back"));
    assert_eq!(refusal(Image::default()), Error::Mismatch { expected, found: Head::EMPTY });
    assert_eq!(refusal(Image(image.0[..LOG_END / BLOCK + 70].into())), Error::Damaged);

    // The last acknowledged write is cut off the log.
    let store = rig.open(TINY).unwrap();
    let before = rig.0.lock().image.clone();
    write(&root(&store), "last", b"acknowledged");
    store.sync().unwrap();
    rig.0.lock().image = before;
    assert!(
        matches!(rig.open(TINY), Err(Error::Mismatch { expected, found }) if expected.sequence == found.sequence + 1)
    );
}

#[test]
fn another_key_a_forgetful_holder_or_a_later_format_destroys_nothing() {
    let (rig, _, truth) = used_store();
    let store = rig.open(TINY).unwrap();
    let stale = rig.lease();
    for _ in 0..2 {
        root(&store).find("file-1", false).unwrap().set_len(200).unwrap();
        store.sync().unwrap();
    }
    let (fresh, open) = (Lease { head: Some(Head::EMPTY), ..rig.lease() }, |lease| {
        rig.open_with(&lease, TINY).err()
    });
    assert_eq!(open(Lease { key: StoreKey([9; 32]), ..fresh.clone() }), Some(Error::WrongKey));
    assert!(matches!(open(fresh), Some(Error::Mismatch { .. })));
    assert!(matches!(open(stale), Some(Error::Mismatch { .. })));
    assert!(snapshot(&root(&rig.inspect().unwrap())).unwrap() == truth);
    Arc::make_mut(&mut rig.0.lock().image.0[0])[16] = 2;
    assert_eq!(open(rig.lease()), Some(Error::Version(2)));
}

#[test]
fn a_commit_that_the_host_held_back_cannot_come_back_later() {
    let rig = Rig::new();
    let store = rig.open(TINY).unwrap();
    let before = rig.0.lock().clone();
    write(&root(&store), "ghost", b"never acknowledged");
    store.sync().unwrap();
    let with_ghost = rig.0.lock().image.clone();

    let rig = Rig::of(before);
    assert!(root(&rig.open(TINY).unwrap()).names().unwrap().is_empty());
    rig.0.lock().image = with_ghost;
    assert!(matches!(rig.open(TINY), Err(Error::Mismatch { .. })));
}

#[test]
fn a_writer_that_meets_damage_stops_and_a_reader_goes_on() {
    let rig = Rig::new();
    let store = rig.open(TINY).unwrap();
    write(&root(&store), "large", &vec![1; 2 << 20]);
    write(&root(&store), "small", b"sound");
    store.sync().unwrap();
    Arc::make_mut(&mut rig.0.lock().image.0[LOG_END / BLOCK + 3])[0] ^= 1;

    let mut buffer = vec![9; 1 << 20];
    assert!(
        create(&root(&store), "large").unwrap().read(&mut buffer).is_err()
            && buffer.iter().all(|byte| *byte == 0)
    );
    assert_eq!(
        (read(&root(&store), "small"), store.sync()),
        (Err(cloister_fs::Error::Store), Err(Error::Damaged))
    );
    let reader = rig.inspect().unwrap();
    assert_eq!(reader.check().unwrap().damaged, ["/large"]);
    assert_eq!(read(&root(&reader), "small").unwrap(), b"sound");
}

/// A nonce that came twice would give the same ciphertext twice, since the plaintext is all alike.
#[test]
fn copies_that_do_the_same_share_no_ciphertext_and_show_no_plaintext() {
    let rig = Rig::new();
    rig.open(TINY).unwrap();
    let (base, mut seen) = (rig.0.lock().image.clone(), HashSet::new());
    for copy in [rig.copy(), rig.copy(), rig.copy()] {
        let store = copy.open(TINY).unwrap();
        for len in [2 << 20, 100, 9000] {
            write(&root(&store), &format!("SECRETSECRET{len}"), &b"SECRETSE".repeat(len / 8));
            store.sync().unwrap();
        }
        for (index, block) in copy.0.lock().image.0.iter().enumerate() {
            if **block != [0; BLOCK] && base.0.get(index) != Some(block) {
                assert!(!block.windows(6).any(|part| part == b"SECRET"));
                assert!(block[64..].chunks(16).all(|part| seen.insert(part.to_vec())));
            }
        }
    }
}

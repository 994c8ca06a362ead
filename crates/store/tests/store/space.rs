//! Space on the disk, and what is read to open a store.

use cloister_fs::Error;
use cloister_store::Disk;

use crate::rig::{BLOCK, LOG_END, Random, Rig, TINY, create, read, root, write};

const ROOMY: u64 = 64 << 20;

#[test]
fn heavy_rewriting_stays_within_three_tenths_of_the_live_data() {
    const LIVE: usize = 96 << 20;
    let (rig, random) = (Rig::new(), &mut Random(1));
    let store = rig.open(ROOMY).unwrap();
    let (file, block) = (create(&root(&store), "file").unwrap(), random.bytes(BLOCK));
    (0..LIVE).step_by(BLOCK).for_each(|offset| file.write_at(offset as u64, &block).unwrap());
    for step in 0..4 * LIVE / BLOCK {
        file.write_at((random.below(LIVE / BLOCK) * BLOCK) as u64, &block).unwrap();
        if step % 100 == 0 && step > 2 * LIVE / BLOCK {
            store.sync().unwrap();
        }
        assert!((rig.size().unwrap() as f64) < 1.3 * LIVE as f64);
    }

    drop(file);
    root(&store).remove_file("file").unwrap();
    for _ in 0..2 {
        write(&root(&store), "next", &vec![0; 2 << 20]);
        store.sync().unwrap();
    }
    assert!(rig.size().unwrap() < LIVE as u64 / 3, "the free end is given back");
}

#[test]
fn a_full_disk_is_an_error_that_changes_nothing_and_can_be_put_right() {
    for (cache, len) in [(TINY, 50_000), (ROOMY, 50_000), (TINY, 900), (ROOMY, 900)] {
        let (rig, content) = (Rig::new(), Random(2).bytes(len));
        rig.0.lock().size_limit = Some(LOG_END + (6 << 20));
        let store = rig.open(cache).unwrap();
        let fill = |dir| {
            let attempt = |number: usize| create(&dir, &number.to_string())?.write(&content);
            (0..).find_map(|number| Some((number, attempt(number).err()?))).unwrap()
        };
        let (count, error) = fill(root(&store));
        assert!(error == Error::NoSpace && count * len > 3 << 20, "{error} after {count}");
        store.sync().unwrap();

        let store = rig.open(cache).unwrap();
        assert!(read(&root(&store), &count.to_string()).unwrap_or_default().is_empty());
        for number in (0..count).step_by(2).chain((1..count).step_by(2)) {
            assert!(read(&root(&store), &number.to_string()).unwrap() == content);
            root(&store).remove_file(&number.to_string()).unwrap();
        }
        assert!(fill(root(&store)).0 > count * 9 / 10);
    }
}

#[test]
fn a_file_that_was_open_without_a_name_at_a_crash_is_freed() {
    let rig = Rig::new();
    for _ in 0..8 {
        let store = rig.open(ROOMY).unwrap();
        let mut file = create(&root(&store), "temporary").unwrap();
        root(&store).remove_file("temporary").unwrap();
        file.write(&vec![1; 8 << 20]).unwrap();
        store.sync().unwrap();
    }
    assert!(rig.size().unwrap() < 24 << 20);
}

#[test]
fn opening_reads_no_more_of_a_large_store() {
    let reads = [3_000, 30_000].map(|files| {
        let rig = Rig::new();
        let store = rig.open(ROOMY).unwrap();
        (0..files).for_each(|number| write(&root(&store), &number.to_string(), b"content"));
        store.sync().unwrap();
        rig.0.lock().reads = 0;
        assert_eq!(read(&root(&rig.open(ROOMY).unwrap()), "2999").unwrap(), b"content");
        rig.0.lock().reads
    });
    assert!(reads[1] <= reads[0] + 6 && reads[1] < 25, "{reads:?}");
}

#[test]
fn holes_take_no_space_and_a_file_has_a_largest_size() {
    let rig = Rig::new();
    let store = rig.open(TINY).unwrap();
    let (file, last, mut buffer) =
        (create(&root(&store), "sparse").unwrap(), (16 << 40) - BLOCK as u64 - 1, [9; 3]);
    file.write_at(last, b"x").unwrap();
    assert_eq!(file.write_at(last, b"xy"), Err(Error::TooLarge));
    assert_eq!((file.read_at(last - 1, &mut buffer), &buffer), (Ok(2), b"\0x\x09"));
    assert_eq!(file.read_at(u64::MAX / 4, &mut buffer), Ok(0));
    file.set_len(last).unwrap();
    store.sync().unwrap();
    assert!(rig.size().unwrap() < 6 << 20);
}

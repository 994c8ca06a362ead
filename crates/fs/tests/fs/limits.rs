use std::{ops::ControlFlow, thread};

use cloister_fs::{Dir, Error, New, Quota};

use crate::{create, read, scratch};

#[test]
fn bytes_holes_and_names_all_count_against_the_quota() {
    let full = Err(Error::Quota { limit: 1 << 20 });
    let root = scratch(&Quota::new(1 << 20));
    let file = create(&root, "file").unwrap();
    assert_eq!(file.write_at(0, &vec![1; 1 << 20]), full);
    assert_eq!(file.set_len(1 << 50), full);
    assert_eq!(file.write_at(1 << 50, b"x"), full);
    assert_eq!(read(&root, "file").unwrap(), b"", "a refused write leaves nothing");
    assert_eq!(
        (0..10_000).try_for_each(|number| root.link(file.node().clone(), &number.to_string())),
        full
    );
}

#[test]
fn an_unlinked_file_counts_until_it_is_closed() {
    let root = scratch(&Quota::new(1 << 20));
    let first = create(&root, "first").unwrap();
    first.set_len(700_000).unwrap();
    root.remove_file("first").unwrap();
    let second = create(&root, "second").unwrap();
    assert!(second.set_len(700_000).is_err());
    drop(first);
    second.set_len(700_000).unwrap();
}

#[test]
fn directories_nested_deeper_than_the_stack_are_dropped() {
    let quota = Quota::new(u64::MAX);
    let root = scratch(&quota);
    (0..200_000).fold(root.node().clone(), |parent, _| parent.create("d", New::Directory).unwrap());
    drop(root);
    assert_eq!(quota.used(), 0);
}

#[test]
fn a_listing_goes_on_while_its_entries_are_removed() {
    let root = scratch(&Quota::new(u64::MAX));
    (0..1000).for_each(|number| drop(create(&root, &number.to_string()).unwrap()));
    let mut cursor = 0;
    for _ in 0..1000 {
        let mut found = None;
        let mut first = |entry: cloister_fs::DirEntry<'_>| {
            found = Some((entry.name.to_owned(), entry.next));
            ControlFlow::Break(())
        };
        root.node().read_dir(cursor, &mut first).unwrap();
        let (name, next) = found.unwrap();
        root.remove_file(&name).unwrap();
        cursor = next;
    }
    assert!(root.names().unwrap().is_empty());
}

#[test]
fn racing_renames_neither_deadlock_nor_lose_a_directory() {
    let root = scratch(&Quota::new(u64::MAX));
    ["a", "b"].iter().for_each(|name| root.create_dir(name).unwrap());
    let shuffle = |root: &Dir, own: &str, inside_other: &str| {
        for _ in 0..20_000 {
            if root.rename(own, root, inside_other).is_ok() {
                root.rename(inside_other, root, own).unwrap();
            }
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| shuffle(&root, "a", "b/a"));
        scope.spawn(|| shuffle(&root, "b", "a/b"));
    });
    assert_eq!(root.names().unwrap().len(), 2);
}

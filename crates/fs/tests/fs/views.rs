use std::{sync::Arc, time::Duration};

use cloister_fs::{Clock, Dir, Error, Quota, Times, Tree, View};

use crate::{create, read, tree};

/// An input, an input inside a writable directory, two writable directories and one writable file.
fn view() -> Dir {
    let quota = Quota::new(1 << 20);
    let upload = tree(2, &quota);
    let input = upload.file().unwrap();
    input.append(b"input").unwrap();
    upload.freeze();

    let mut view = View::new(&tree(1, &quota)).unwrap();
    for path in ["/out/", "/work/", "/logs/one.txt"] {
        view.allow_writing(path).unwrap();
    }
    view.add_read_only_directory("/work/given/").unwrap();
    view.mount("/in/a", input.clone()).unwrap();
    view.mount("/work/given/a", input.clone()).unwrap();
    view.mount("/work/a", input).unwrap();
    view.into_root().unwrap()
}

#[test]
fn inputs_cannot_be_changed_in_any_way() {
    let root = view();
    create(&root, "work/new").unwrap();
    for input in ["in/a", "work/a", "work/given/a"] {
        assert_eq!(read(&root, input).unwrap(), b"input");
        assert_eq!(create(&root, input).err(), Some(Error::Denied));
        assert_eq!(root.remove_file(input), Err(Error::Denied));
        assert_eq!(root.find(input, true).unwrap().set_times(Times::default()), Err(Error::Denied));
        assert!(root.rename(input, &root, "work/moved").is_err());
        assert!(root.rename("work/new", &root, input).is_err());
    }
    assert_eq!(root.rename("work/given", &root, "work/moved"), Err(Error::Denied));
}

#[test]
fn only_what_was_granted_can_be_made() {
    let root = view();
    for path in ["new", "in/new", "logs/two.txt", "work/given/new"] {
        assert_eq!(create(&root, path).err(), Some(Error::Denied), "{path}");
        assert_eq!(root.create_dir(path), Err(Error::Denied), "{path}");
    }
    assert_eq!(root.create_dir("logs/one.txt"), Err(Error::Denied));
    assert_eq!(root.symlink("../in/a", "logs/one.txt"), Err(Error::Denied));
    assert_eq!(root.remove_dir("out"), Err(Error::Denied));

    create(&root, "logs/one.txt").unwrap();
    assert_eq!(root.rename("logs/one.txt", &root, "logs/two.txt"), Err(Error::Denied));
    root.remove_file("logs/one.txt").unwrap();
}

#[test]
fn no_link_or_path_crosses_grants() {
    let root = view();
    create(&root, "out/own").unwrap();
    assert_eq!(root.link(root.find("in/a", true).unwrap(), "out/a"), Err(Error::CrossGrant));
    assert_eq!(root.link(root.find("out/own", true).unwrap(), "work/own"), Err(Error::CrossGrant));
    assert_eq!(root.rename("out/own", &root, "work/own"), Err(Error::CrossGrant));
    assert_eq!(root.symlink("/in/a", "out/absolute"), Err(Error::Escape));

    for (target, link) in [
        ("../in/a", "out/up"),
        ("a", "work/down"),
        ("given/a", "work/deeper"),
        ("../out/own", "out/round"),
    ] {
        root.symlink(target, link).unwrap();
        assert_eq!(read(&root, link), Err(Error::Escape), "{link}");
    }
    assert_eq!(read(&root, "out/../in/a").unwrap(), b"input");
    assert_eq!(read(&root, "../in/a"), Err(Error::Escape));
    assert_eq!(read(&root, "/in/a"), Err(Error::Escape));
}

#[test]
fn file_times_are_no_finer_than_the_clock() {
    let (start, hour) = (Duration::from_secs(1_800_000_123), Duration::from_secs(3600));
    let tree = Tree::new(0, Quota::new(1 << 20), Arc::new(Clock::new(start, hour)));
    let file = tree.file().unwrap();
    file.append(b"x").unwrap();
    assert_eq!(file.stat().unwrap().modified, 1_800_000_000_000_000_000);

    file.set_times(Times { accessed: Some(5), modified: None }).unwrap();
    file.read_at(0, &mut [0]).unwrap();
    assert_eq!(
        (file.stat().unwrap().accessed, file.stat().unwrap().modified),
        (5, 1_800_000_000_000_000_000)
    );
}

//! No sequence of calls on any paths changes an input, or leaks quota.

#![no_main]

use std::sync::Arc;

use cloister_fs::{Clock, Mode, OpenOptions, Quota, Tree, View};

libfuzzer_sys::fuzz_target!(|calls: Vec<(u8, &str, &str)>| {
    let quota = Quota::new(1 << 20);
    let [upload, run] = [1 << 32, 2 << 32]
        .map(|device| Tree::new(device, quota.clone(), Arc::new(Clock::denied())));
    let input = upload.file().unwrap();
    upload.freeze();
    let mut view = View::new(&run).unwrap();
    view.allow_writing("/w/").and(view.mount("/w/i", input.clone())).unwrap();
    let root = view.into_root().unwrap();

    let writing = OpenOptions { mode: Mode::WRITE, create: true, ..OpenOptions::default() };
    for (call, one, other) in calls {
        let _ = match call % 7 {
            0 => root.open_file(one, writing).and_then(|mut file| file.write(b"x")),
            1 => root.create_dir(one),
            2 => root.symlink(one, other),
            3 => root.find(one, true).and_then(|node| root.link(node, other)),
            4 => root.rename(one, &root, other),
            5 => root.remove_file(one),
            _ => root.remove_dir(one),
        };
    }
    assert_eq!(root.names().unwrap(), ["w"]);
    assert_eq!(root.find("w/i", false).unwrap().stat(), input.stat());
    assert_eq!((input.stat().unwrap().size, input.stat().unwrap().links), (0, 1));
    drop((root, input));
    assert_eq!(quota.used(), 0);
});

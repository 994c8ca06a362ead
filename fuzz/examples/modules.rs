//! No request makes a native module panic, or leaves memory charged once its file is closed.

#![no_main]

use std::sync::Arc;

use cloister_fs::{Clock, Dir, Mode, Quota, Tree, View};
use cloister_modules::Context;
use cloister_policy::Module;

libfuzzer_sys::fuzz_target!(|request: &[u8]| {
    let memory = Quota::new(1 << 20);
    let mut view =
        View::new(&Tree::new(0, Quota::new(1 << 20), Arc::new(Clock::denied()))).unwrap();
    let modules = [Module::Hash, Module::AesGcm, Module::Signatures];
    Context::new(memory.clone(), None, None).mount(modules, &mut view, "/").unwrap();
    let root = view.into_root().unwrap();
    for module in modules {
        let directory = Dir::new(root.find(&module.to_string(), false).unwrap()).unwrap();
        for name in directory.names().unwrap() {
            let function = directory.find(&name, false).unwrap().open(Mode::WRITE).unwrap();
            let _ = function.write_at(0, request).and_then(|()| function.read_at(0, &mut [0; 64]));
        }
    }
    assert_eq!(memory.used(), 0);
});

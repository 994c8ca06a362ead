//! The in-memory tree, beside the kernel and on its own.

#[cfg(target_os = "linux")]
mod kernel;
mod limits;
mod views;

use std::sync::Arc;

use cloister_fs::{Clock, Dir, File, Mode, OpenOptions, Quota, Result, Tree, View};

fn tree(device: u64, quota: &Arc<Quota>) -> Arc<Tree> {
    Tree::new(device << 32, quota.clone(), Arc::new(Clock::denied()))
}

fn scratch(quota: &Arc<Quota>) -> Dir {
    View::scratch(&tree(1, quota)).unwrap().into_root().unwrap()
}

fn create(dir: &Dir, path: &str) -> Result<File> {
    dir.open_file(
        path,
        OpenOptions {
            mode: Mode { read: true, write: true },
            create: true,
            ..OpenOptions::default()
        },
    )
}

fn read(dir: &Dir, path: &str) -> Result<Vec<u8>> {
    let mut file =
        dir.open_file(path, OpenOptions { mode: Mode::READ, ..OpenOptions::default() })?;
    let mut content = vec![0; file.node().stat()?.size as usize];
    file.read(&mut content).map(|_| content)
}

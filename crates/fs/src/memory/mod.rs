//! Inodes that live in memory.

mod content;
mod directory;
mod node;
mod view;

use std::{
    any::Any,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;
pub use view::View;

use self::node::Memory;
use crate::{Clock, Error, New, Node, Quota, Result};

/// The inodes that one writer makes: one upload, or one run of a program.
#[derive(Debug)]
pub struct Tree {
    device: u64,
    quota: Arc<Quota>,
    clock: Arc<Clock>,
    next_number: AtomicU64,
    frozen: AtomicBool,
    /// Held while names change, so that each inode can be locked on its own, in any order.
    names: Mutex<()>,
}

impl Tree {
    /// An empty tree. `device` should differ between the trees that one program sees.
    pub fn new(device: u64, quota: Arc<Quota>, clock: Arc<Clock>) -> Arc<Self> {
        let (next_number, frozen, names) =
            (AtomicU64::new(1), AtomicBool::new(false), Mutex::new(()));
        Arc::new(Self { device, quota, clock, next_number, frozen, names })
    }

    /// An empty file that is in no directory yet, to be mounted into views.
    pub fn file(self: &Arc<Self>) -> Result<Node> {
        Ok(Memory::new(self, self.device, New::File)?)
    }

    /// Makes every inode of the tree read-only, for good.
    pub fn freeze(&self) {
        self.frozen.store(true, Ordering::Release);
    }

    /// Whether `node` was made in this tree, rather than mounted into it.
    pub fn owns(self: &Arc<Self>, node: &Node) -> bool {
        let node: &dyn Any = node.as_ref();
        node.downcast_ref::<Memory>().is_some_and(|node| Arc::ptr_eq(&node.tree, self))
    }

    fn check_writable(&self) -> Result<()> {
        match self.frozen.load(Ordering::Acquire) {
            true => Err(Error::Denied),
            false => Ok(()),
        }
    }

    fn now(&self) -> u64 {
        self.clock.now().unwrap_or(0)
    }

    fn number(&self) -> u64 {
        self.next_number.fetch_add(1, Ordering::Relaxed)
    }
}

//! A copy-on-write B+ tree, of which only the part that was used lately is in memory.

use std::ops::ControlFlow;

use cloister_attest::Reader;

use super::{
    blocks::{Blocks, Pointer},
    page::Page,
};
use crate::{Error, Result};

pub(super) struct Tree {
    root: Box<Node>,
    pub(super) counts: Counts,
}

/// How many nodes there are, and a clock that ticks with each use of one.
#[derive(Default)]
pub(super) struct Counts {
    pub(super) all: u64,
    pub(super) resident: u64,
    pub(super) dirty: u64,
    clock: u64,
}

/// Above the leaves, an entry's key is the least that its child may hold, and the first is empty.
/// Its value points to the child, unless the child is in memory, where it knows better.
struct Node {
    page: Page,
    children: Vec<Option<Box<Node>>>,
    /// Where it is stored, unless it has changed since. Then so have all the nodes above it.
    home: Option<Pointer>,
    used_at: u64,
    last_insert: usize,
}

struct Context<'a> {
    blocks: &'a mut Blocks,
    counts: &'a mut Counts,
}

/// The later half of a node that has split, and the least key that it may hold.
type Sibling = (Vec<u8>, Box<Node>);

/// Is shown a key and its value.
pub(super) type Visit<'a> = dyn FnMut(&[u8], &[u8]) -> ControlFlow<()> + 'a;

impl Tree {
    pub(super) fn empty() -> Self {
        let mut counts = Counts::default();
        Self { root: Node::new(&mut counts, Page::default(), Vec::new()), counts }
    }

    pub(super) fn open(blocks: &mut Blocks, root: Pointer, nodes: u64) -> Result<Self> {
        let counts = Counts { all: nodes, resident: 1, ..Counts::default() };
        Ok(Self { root: Node::load(blocks, root)?, counts })
    }

    pub(super) fn height(&self) -> u64 {
        u64::from(self.root.page.level) + 1
    }

    pub(super) fn get(&mut self, blocks: &mut Blocks, key: &[u8]) -> Result<Option<&[u8]>> {
        let (mut node, mut context) = self.enter(blocks);
        while node.page.level > 0 {
            node = node.child(&mut context, node.route(key))?;
        }
        Ok(node.page.search(key).ok().map(|index| node.page.entry(index).1))
    }

    /// Visits the entries from `from` on, in order.
    pub(super) fn scan(
        &mut self,
        blocks: &mut Blocks,
        from: &[u8],
        visit: &mut Visit<'_>,
    ) -> Result<()> {
        let (root, mut context) = self.enter(blocks);
        root.scan(&mut context, from, visit).map(drop)
    }

    /// Sets the value of `key`, or removes it. `replaced` is shown the value that it had.
    pub(super) fn set(
        &mut self,
        blocks: &mut Blocks,
        key: &[u8],
        value: Option<&[u8]>,
        replaced: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        let (root, mut context) = self.enter(blocks);
        if let Some((least, later)) = root.set(&mut context, key, value, replaced)? {
            let mut page = Page::at_level(root.page.level + 1);
            page.insert(0, &[], &Pointer::NONE);
            page.insert(1, &least, &Pointer::NONE);
            let earlier =
                std::mem::replace(&mut self.root, Node::new(&mut self.counts, page, Vec::new()));
            self.root.children = vec![Some(earlier), Some(later)];
        } else if root.children.len() == 1 {
            root.child(&mut context, 0)?.change(&mut context);
            self.root = root.children.remove(0).expect("it was just loaded");
            self.counts.forget_one();
        }
        Ok(())
    }

    /// Stores every node that has changed, and returns the pointer to the root.
    pub(super) fn write(&mut self, blocks: &mut Blocks) -> Result<Pointer> {
        let (root, mut context) = self.enter(blocks);
        root.write(&mut context)
    }

    /// Drops the quarter of the nodes that has gone unused the longest, if there are over `limit`.
    pub(super) fn trim(&mut self, blocks: &mut Blocks, limit: u64) -> Result<()> {
        // Changed nodes cannot leave until the disk may be written.
        let stuck = if blocks.writable { 0 } else { 2 * self.counts.dirty };
        if self.counts.resident <= limit + stuck {
            return Ok(());
        }
        let mut times = Vec::with_capacity(self.counts.resident as usize);
        self.root.collect_times(&mut times);
        let rank = times.len() - (limit * 3 / 4) as usize - 1;
        let cutoff = *times.select_nth_unstable(rank).1;
        let (root, mut context) = self.enter(blocks);
        root.evict(&mut context, cutoff)
    }

    pub(super) fn audit(&self, blocks: &mut Blocks) -> Result<()> {
        self.root.audit(blocks)
    }

    fn enter<'a: 'b, 'b>(&'a mut self, blocks: &'b mut Blocks) -> (&'a mut Node, Context<'b>) {
        self.counts.clock += 1;
        self.root.used_at = self.counts.clock;
        (&mut self.root, Context { blocks, counts: &mut self.counts })
    }
}

impl Counts {
    /// For a changed node that is no longer part of the tree.
    fn forget_one(&mut self) {
        self.all = self.all.saturating_sub(1);
        self.resident -= 1;
        self.dirty -= 1;
    }
}

impl Node {
    fn new(counts: &mut Counts, page: Page, children: Vec<Option<Box<Self>>>) -> Box<Self> {
        counts.all += 1;
        counts.resident += 1;
        counts.dirty += 1;
        Box::new(Self { last_insert: 0, page, children, home: None, used_at: counts.clock })
    }

    fn load(blocks: &mut Blocks, pointer: Pointer) -> Result<Box<Self>> {
        let page = Page::parse(&blocks.read(pointer)?)?;
        let children = (0..page.len()).filter(|_| page.level > 0).map(|_| None).collect();
        Ok(Box::new(Self { page, children, home: Some(pointer), used_at: 0, last_insert: 0 }))
    }

    /// The child that `key` belongs to.
    fn route(&self, key: &[u8]) -> usize {
        self.page.search(key).unwrap_or_else(|after| after.saturating_sub(1))
    }

    fn load_child(&self, blocks: &mut Blocks, index: usize) -> Result<Box<Self>> {
        let child = Self::load(blocks, Pointer::read(&mut Reader(self.page.entry(index).1))?)?;
        (child.page.level + 1 == self.page.level).then_some(child).ok_or(Error::Damaged)
    }

    fn child(&mut self, context: &mut Context<'_>, index: usize) -> Result<&mut Self> {
        if self.children[index].is_none() {
            self.children[index] = Some(self.load_child(context.blocks, index)?);
            context.counts.resident += 1;
        }
        let child = self.children[index].as_mut().expect("it was just loaded");
        child.used_at = context.counts.clock;
        Ok(child)
    }

    fn change(&mut self, context: &mut Context<'_>) {
        if let Some(home) = self.home.take() {
            context.blocks.space.free(home.address);
            context.counts.dirty += 1;
        }
    }

    fn scan(
        &mut self,
        context: &mut Context<'_>,
        from: &[u8],
        visit: &mut Visit<'_>,
    ) -> Result<ControlFlow<()>> {
        if self.page.level == 0 {
            let first = self.page.search(from).unwrap_or_else(|after| after);
            let mut entries = (first..self.page.len()).map(|index| self.page.entry(index));
            return Ok(entries.try_for_each(|(key, value)| visit(key, value)));
        }
        for index in self.route(from)..self.page.len() {
            if self.child(context, index)?.scan(context, from, visit)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn set(
        &mut self,
        context: &mut Context<'_>,
        key: &[u8],
        value: Option<&[u8]>,
        replaced: &mut dyn FnMut(&[u8]),
    ) -> Result<Option<Sibling>> {
        self.change(context);
        let mut inserted = None;
        if self.page.level == 0 {
            let found = self.page.search(key).inspect(|index| replaced(self.page.entry(*index).1));
            match (found, value) {
                (Ok(index), Some(value)) => self.page.set_value(index, value),
                (Ok(index), None) => self.page.remove(index),
                (Err(index), Some(value)) => self.page.insert(*inserted.insert(index), key, value),
                (Err(_), None) => {}
            }
        } else {
            let index = self.route(key);
            let child = self.child(context, index)?;
            match child.set(context, key, value, replaced)? {
                Some((least, later)) => {
                    self.page.insert(*inserted.insert(index + 1), &least, &Pointer::NONE);
                    self.children.insert(index + 1, Some(later));
                }
                None if value.is_none() && child.page.is_sparse() => {
                    let _merged = (index > 0 && self.merge(context, index - 1)?)
                        || (index + 1 < self.page.len() && self.merge(context, index)?);
                }
                None => {}
            }
        }
        let run = inserted.filter(|index| matches!(index.wrapping_sub(self.last_insert), 1 | 2));
        self.last_insert = inserted.unwrap_or(self.last_insert);
        Ok(self.page.is_overfull().then(|| self.split(context, run)))
    }

    fn split(&mut self, context: &mut Context<'_>, run: Option<usize>) -> Sibling {
        let mut page = self.page.split(run);
        let (least, children) = match page.level {
            0 => (page.entry(0).0.to_vec(), Vec::new()),
            _ => (page.swap_first_key(&[]), self.children.split_off(self.page.len())),
        };
        (least, Self::new(context.counts, page, children))
    }

    /// Moves all of the child after `index` into the one at it, if that fits.
    fn merge(&mut self, context: &mut Context<'_>, index: usize) -> Result<bool> {
        self.child(context, index)?;
        self.child(context, index + 1)?;
        let [Some(earlier), Some(later)] = &mut self.children[index..index + 2] else {
            unreachable!("both were just loaded");
        };
        let least = self.page.entry(index + 1).0;
        if !earlier.page.can_take(&later.page, if later.page.level > 0 { least.len() } else { 0 }) {
            return Ok(false);
        }
        earlier.change(context);
        later.change(context);
        if later.page.level > 0 {
            later.page.swap_first_key(least);
        }
        earlier.page.append(&later.page);
        earlier.children.append(&mut later.children);
        self.page.remove(index + 1);
        self.children.remove(index + 1);
        context.counts.forget_one();
        Ok(true)
    }

    fn write(&mut self, context: &mut Context<'_>) -> Result<Pointer> {
        if let Some(home) = self.home {
            return Ok(home);
        }
        for (index, child) in self.children.iter_mut().enumerate() {
            if let Some(child) = child {
                self.page.set_value(index, &child.write(context)?.to_bytes());
            }
        }
        let (header, entries) = self.page.encode();
        let home = context.blocks.write(&[&header, entries])?;
        context.counts.dirty -= 1;
        Ok(*self.home.insert(home))
    }

    /// Keeps none of the nodes that it reads.
    fn audit(&self, blocks: &mut Blocks) -> Result<()> {
        if self.home.is_some_and(|home| !blocks.space.used().get(home.address)) {
            return Err(Error::Damaged);
        }
        self.children.iter().enumerate().try_for_each(|(index, child)| match child {
            Some(child) => child.audit(blocks),
            None => self.load_child(blocks, index)?.audit(blocks),
        })
    }

    fn collect_times(&self, times: &mut Vec<u64>) {
        times.push(self.used_at);
        self.children.iter().flatten().for_each(|child| child.collect_times(times));
    }

    fn evict(&mut self, context: &mut Context<'_>, cutoff: u64) -> Result<()> {
        for (index, slot) in self.children.iter_mut().enumerate() {
            let Some(child) = slot else { continue };
            child.evict(context, cutoff)?;
            let can_leave = child.children.iter().all(Option::is_none)
                && (child.home.is_some() || context.blocks.writable);
            if child.used_at <= cutoff && can_leave {
                self.page.set_value(index, &child.write(context)?.to_bytes());
                context.counts.resident -= 1;
                *slot = None;
            }
        }
        Ok(())
    }
}

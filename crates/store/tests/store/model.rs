//! The same random calls on a store and on the tree in memory must give the same answers.

use std::sync::Arc;

use cloister_fs::{Clock, Dir, File, Quota, Result, Tree, View};
use proptest::prelude::*;

use crate::rig::{BLOCK, Random, Rig, TINY, create, root, snapshot};

/// One side of the comparison.
pub(crate) struct Subject {
    pub(crate) root: Dir,
    pub(crate) open: Vec<File>,
}

impl Subject {
    pub(crate) fn in_memory() -> Self {
        let tree = Tree::new(1, Quota::new(u64::MAX), Arc::new(Clock::denied()));
        Self::of(View::scratch(&tree).unwrap().into_root().unwrap())
    }

    pub(crate) fn of(root: Dir) -> Self {
        Self { root, open: Vec::new() }
    }

    /// Makes the one call that `seed` stands for, and returns what it gave.
    pub(crate) fn call(&mut self, seed: u64) -> Result<Vec<u8>> {
        let random = &mut Random(seed);
        let (root, one, other) = (&self.root, path(random), path(random));
        let done = |()| Vec::new();
        match random.below(28) {
            0..=3 => create(root, &one).map(|file| self.open.push(file)).map(done),
            4 | 5 => root.create_dir(&one).map(done),
            6 => root.remove_dir(&one).map(done),
            7 => root.remove_file(&one).map(done),
            8..=10 => root.rename(&one, root, &other).map(done),
            11 => root.link(root.find(&one, false)?, &other).map(done),
            12 => root.symlink(&one, &other).map(done),
            13 => Ok(Dir::new(root.find(&one, true)?)?.names()?.join("/").into()),
            _ if self.open.is_empty() => Ok(Vec::new()),
            kind => {
                let index = random.below(self.open.len());
                let (file, offset, len) = (&self.open[index], size(random) as u64, size(random));
                match kind {
                    14..=17 => file.write_at(offset, &random.bytes(len)).map(done),
                    18 => {
                        file.node().append(&random.bytes(len)).map(|end| end.to_le_bytes().into())
                    }
                    19 | 20 => file.set_len(offset).map(done),
                    21 => self
                        .open
                        .swap_remove(index)
                        .node()
                        .stat()
                        .map(|stat| stat.size.to_le_bytes().into()),
                    22..=25 => {
                        let (mut buffer, file) = (vec![7; 1 + len / 8], &mut self.open[index]);
                        if kind == 22 {
                            file.seek(std::io::SeekFrom::Start(0))?;
                        }
                        let pieces = (0..random.below(8))
                            .map(|_| file.read(&mut buffer).map(|len| buffer[..len].to_vec()));
                        Ok(pieces.collect::<Result<Vec<_>>>()?.concat())
                    }
                    _ => {
                        let mut buffer = vec![7; len];
                        file.read_at(offset, &mut buffer).map(|len| buffer[..len].into())
                    }
                }
            }
        }
    }
}

/// Few names, so that calls meet, and some long ones, so that nodes fill.
fn path(random: &mut Random) -> String {
    let name = |random: &mut Random| {
        ["a", "b", "c"][random.below(3)].repeat([1, 1, 1, 255][random.below(4)])
    };
    let depth = [1, 1, 2, 2, 3][random.below(5)];
    (0..depth).map(|_| name(random)).collect::<Vec<_>>().join("/")
}

/// On both sides of the bounds of a block, and of what is kept in the tree.
fn size(random: &mut Random) -> usize {
    match random.below(5) {
        0 => random.below(3),
        1 => 1278 + random.below(5),
        2 => random.below(6) * BLOCK,
        3 => random.below(2 * BLOCK),
        _ => random.below(30 * BLOCK),
    }
}

proptest! {
    #[test]
    fn a_store_behaves_as_the_tree_in_memory_does(seeds in proptest::collection::vec(any::<u64>(), 1..400), roomy: bool) {
        let (rig, cache) = (Rig::new(), if roomy { 8 << 20 } else { TINY });
        let mut store = rig.open(cache).unwrap();
        let (mut ours, mut model) = (Subject::of(root(&store)), Subject::in_memory());
        for seed in seeds {
            prop_assert_eq!(ours.call(seed), model.call(seed));
            if seed % 8 == 0 {
                store.sync().unwrap();
            }
            if seed % 64 == 0 {
                model.open.clear();
                store = rig.open(cache).unwrap();
                ours = Subject::of(root(&store));
            }
        }
        store.sync().unwrap();
        let reader = rig.inspect().unwrap();
        prop_assert_eq!(snapshot(&root(&reader)), snapshot(&model.root));
        prop_assert!(reader.check().unwrap().damaged.is_empty() && store.check().unwrap().damaged.is_empty());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: ProptestConfig::default().cases / 32, ..ProptestConfig::default() })]

    /// Enough long names for a tree of four levels, which then shrinks to nothing.
    #[test]
    fn a_deep_tree_grows_and_shrinks(seed: u64) {
        let (rig, random) = (Rig::new(), &mut Random(seed));
        let store = rig.open(4 * TINY).unwrap();
        let sides = [root(&store), Subject::in_memory().root];
        let mut names = Vec::new();
        for number in 0..4000 {
            let name = format!("{:0width$}-{number}", random.below(1000), width = random.below(240));
            let len = random.below(1500);
            let content = random.bytes(len);
            sides.iter().for_each(|side| crate::rig::write(side, &name, &content));
            names.push(name);
        }
        while !names.is_empty() {
            if names.len() % 1000 == 0 {
                store.sync().unwrap();
                let reader = root(&rig.inspect().unwrap());
                prop_assert_eq!(reader.names(), sides[1].names());
                prop_assert_eq!(snapshot(&reader), snapshot(&sides[1]));
            }
            let index = if seed % 2 == 0 { random.below(names.len()) } else { 0 };
            let name = names.remove(index);
            sides.iter().for_each(|side| side.remove_file(&name).unwrap());
        }
        store.sync().unwrap();
        prop_assert_eq!(rig.inspect().unwrap().check().unwrap(), Default::default());
    }
}

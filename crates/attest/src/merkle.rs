//! The Merkle tree of RFC 9162 section 2.1, which lets many handshakes share one slow quote.

use cloister_policy::{Digest, Hasher};
use serde::{Deserialize, Serialize};

/// Shows that a leaf is under a root.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proof {
    /// Which leaf it is, from 0.
    pub index: u64,
    /// How many leaves the tree has.
    pub size: u64,
    /// The siblings on the way up.
    pub path: Vec<Digest>,
}

/// The hash of a leaf that holds `data`.
pub fn leaf(data: &[u8]) -> Digest {
    hash(0, &[data])
}

/// The root over the hashes of `leaves`, and a proof for each.
pub fn build(leaves: &[Digest]) -> (Digest, Vec<Proof>) {
    let size = leaves.len() as u64;
    let mut proofs: Vec<_> =
        (0..size).map(|index| Proof { index, size, path: Vec::new() }).collect();
    (subtree(leaves, &mut proofs), proofs)
}

impl Proof {
    /// The root that `leaf` leads to, unless the proof has the wrong shape (section 2.1.3.2).
    pub fn root(&self, leaf: Digest) -> Option<Digest> {
        if self.index >= self.size {
            return None;
        }
        let (mut index, mut last, mut root) = (self.index, self.size - 1, leaf);
        let mut path = self.path.iter();
        while last > 0 {
            if index % 2 == 1 {
                root = node(path.next()?, &root);
            } else if index < last {
                root = node(&root, path.next()?);
            }
            (index, last) = (index / 2, last / 2);
        }
        path.next().is_none().then_some(root)
    }
}

fn subtree(leaves: &[Digest], proofs: &mut [Proof]) -> Digest {
    match leaves {
        [] => Digest::of([]),
        [only] => *only,
        _ => {
            let split = leaves.len().next_power_of_two() / 2;
            let (left_proofs, right_proofs) = proofs.split_at_mut(split);
            let left = subtree(&leaves[..split], left_proofs);
            let right = subtree(&leaves[split..], right_proofs);
            left_proofs.iter_mut().for_each(|proof| proof.path.push(right));
            right_proofs.iter_mut().for_each(|proof| proof.path.push(left));
            node(&left, &right)
        }
    }
}

fn node(left: &Digest, right: &Digest) -> Digest {
    hash(1, &[&left.0, &right.0])
}

fn hash(prefix: u8, parts: &[&[u8]]) -> Digest {
    let mut hasher = Hasher::default();
    hasher.update(&[prefix]);
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finish()
}

//! Finds the state that the key holder vouches for, and loads it. Nothing here writes.

use std::sync::Arc;

use cloister_wire::{Head, StoreKey};

use crate::{
    Disk, Error, Lease, Result,
    commit::Position,
    log::{self, Entry},
    seal::Cipher,
    volume::Volume,
};

/// A root, and the records that follow it.
struct Chain {
    key: StoreKey,
    slot: usize,
    root: Entry,
    records: Vec<Entry>,
    end: u64,
}

/// A store as it was found.
pub(crate) struct Recovered {
    pub(crate) volume: Volume,
    pub(crate) position: Position,
    /// Whether an earlier key still opens one of the roots.
    pub(crate) has_old_root: bool,
}

/// `None` if there is no store yet, and the key holder expects none.
pub(crate) fn recover(
    disk: &Arc<dyn Disk>,
    lease: &Lease,
    cache: u64,
) -> Result<Option<Recovered>> {
    let chains = chains(&**disk, lease)?;
    let has_old_root = chains.iter().any(|chain| chain.key != lease.key);
    let Some(chain) = choose(chains, lease.head)? else {
        return Ok(None);
    };
    let mut volume = Volume::open(disk.clone(), &chain.key, &chain.root.content, cache)?;
    chain.records.iter().try_for_each(|record| volume.replay(&record.content))?;
    let position = Position { head: chain.last().head, slot: chain.slot, log_end: chain.end };
    Ok(Some(Recovered { volume, position, has_old_root }))
}

fn chains(disk: &dyn Disk, lease: &Lease) -> Result<Vec<Chain>> {
    let mut chains = Vec::new();
    if !log::is_formatted(disk)? {
        return Ok(chains);
    }
    for key in [&lease.key].into_iter().chain(&lease.earlier) {
        for slot in 0..log::ROOTS.len() {
            chains.extend(Chain::read(disk, key, slot)?);
        }
    }
    if chains.is_empty() { Err(Error::WrongKey) } else { Ok(chains) }
}

fn choose(mut chains: Vec<Chain>, expected: Option<Head>) -> Result<Option<Chain>> {
    chains.sort_by_key(|chain| chain.last().head.sequence);
    let found = chains.last().map_or(Head::EMPTY, |chain| chain.last().head);
    let Some(expected) = expected else {
        return Ok(chains.pop());
    };
    // A crash between the disk and the key holder leaves the disk one commit ahead. More than one
    // means that the key holder has gone back, and taking its word would lose data.
    let is_ahead = found.sequence > expected.sequence.saturating_add(1);
    let agrees = |chain: &Chain| expected == chain.last().head || expected == chain.last().previous;
    match chains.into_iter().rfind(agrees).filter(|_| !is_ahead) {
        None if found != expected => Err(Error::Mismatch { expected, found }),
        chain => Ok(chain),
    }
}

impl Chain {
    fn read(disk: &dyn Disk, key: &StoreKey, slot: usize) -> Result<Option<Self>> {
        let mut cipher = Cipher::of_one_key(key);
        let Some(root) = log::read_root(disk, &mut cipher, slot)? else {
            return Ok(None);
        };
        let mut chain = Self { key: key.clone(), slot, root, records: Vec::new(), end: log::START };
        while let Some(record) = log::read_record(disk, &mut cipher, chain.end, chain.last().head)?
        {
            chain.end += log::record_len(&record.content) as u64;
            chain.records.push(record);
        }
        Ok(Some(chain))
    }

    fn last(&self) -> &Entry {
        self.records.last().unwrap_or(&self.root)
    }
}

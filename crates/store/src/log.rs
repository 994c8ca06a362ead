//! The fixed part at the start of the disk: a header, two roots, and the log.
//!
//! Roots and records are the two kinds of commit. Each is bound to the head before it.

use cloister_attest::Reader;
use cloister_policy::{Digest, Hasher};
use cloister_wire::{Head, StoreKey};

use crate::{
    BLOCK, Disk, Error, Result,
    seal::{Cipher, Seal},
};

const MAGIC: &[u8; 16] = b"cloister store\n\0";
const VERSION: u32 = 1;
const ROOT_CONTEXT: &[u8] = b"root";

pub(crate) const ROOTS: [u64; 2] = [BLOCK as u64, 2 * BLOCK as u64];
pub(crate) const START: u64 = 3 * BLOCK as u64;
pub(crate) const END: u64 = 4 << 20;
/// The most changes that one record holds. Beyond that, writing them in place is quicker.
pub(crate) const MAX_RECORD_LEN: usize = 1 << 20;

/// A record's seal, its length in blocks and the length of its changes.
const RECORD_OVERHEAD: usize = Seal::LEN + 2 + 4;

/// What makes the next head, once it is on the disk.
pub(crate) struct Commit {
    pub(crate) offset: u64,
    pub(crate) bytes: Vec<u8>,
    pub(crate) head: Head,
}

/// A commit that has been read back.
pub(crate) struct Entry {
    pub(crate) previous: Head,
    pub(crate) head: Head,
    pub(crate) content: Vec<u8>,
}

/// Makes an empty store, whose root is all zeros.
pub(crate) fn format(disk: &dyn Disk, key: &StoreKey) -> Result<()> {
    let mut header = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
    header.resize(BLOCK, 0);
    disk.resize(END)?;
    disk.write_at(0, &header)?;
    // The log is written once now, so that appending changes nothing else in the host's file system.
    // Block by block, or a kernel may cache them as one, and write them all at each append.
    (ROOTS[0]..END).step_by(BLOCK).try_for_each(|offset| disk.write_at(offset, &[0; BLOCK]))?;
    let first = root(&mut Cipher::of_one_key(key), 0, Head::EMPTY, &[]);
    disk.write_at(first.offset, &first.bytes)?;
    disk.flush()?;
    Ok(disk.resize(END + BLOCK as u64)?)
}

/// Whether the disk holds a store, under whatever key. It outgrows the log only once it does.
pub(crate) fn is_formatted(disk: &dyn Disk) -> Result<bool> {
    if disk.size()? <= END {
        return Ok(false);
    }
    let mut header = [0; 20];
    disk.read_at(0, &mut header)?;
    let mut reader = Reader(&header);
    match (reader.array()?, reader.u32_le()?) {
        (MAGIC, VERSION) => Ok(true),
        (MAGIC, other) => Err(Error::Version(other)),
        _ => Err(Error::NotAStore),
    }
}

pub(crate) fn root(cipher: &mut Cipher, slot: usize, previous: Head, content: &[u8]) -> Commit {
    let sequence = previous.sequence.to_le_bytes();
    let mut bytes = [&[0; Seal::LEN], &sequence[..], &previous.digest.0, content].concat();
    bytes.resize(BLOCK, 0);
    let seal = cipher.seal(ROOT_CONTEXT, &mut bytes[Seal::LEN..]);
    bytes[..Seal::LEN].copy_from_slice(&seal.to_bytes());
    Commit { offset: ROOTS[slot], bytes, head: after(previous, &seal) }
}

/// `None` if the slot is blank, torn, or under another key.
pub(crate) fn read_root(
    disk: &dyn Disk,
    cipher: &mut Cipher,
    slot: usize,
) -> Result<Option<Entry>> {
    let mut bytes = vec![0; BLOCK];
    disk.read_at(ROOTS[slot], &mut bytes)?;
    let seal = Seal::read(&mut Reader(&bytes))?;
    if cipher.open(&seal, ROOT_CONTEXT, &mut bytes[Seal::LEN..]).is_err() {
        return Ok(None);
    }
    let mut reader = Reader(&bytes[Seal::LEN..]);
    let previous = Head { sequence: reader.u64_le()?, digest: Digest(*reader.array()?) };
    Ok(Some(Entry { previous, head: after(previous, &seal), content: reader.0.into() }))
}

/// A record starts on a block of its own, so that a torn one cannot harm the one before.
pub(crate) fn record_len(changes: &[u8]) -> usize {
    (RECORD_OVERHEAD + changes.len()).next_multiple_of(BLOCK)
}

pub(crate) fn record(cipher: &mut Cipher, offset: u64, previous: Head, changes: &[u8]) -> Commit {
    let len = record_len(changes);
    let mut bytes = Vec::with_capacity(len);
    bytes.extend([0; Seal::LEN]);
    bytes.extend(((len / BLOCK) as u16).to_le_bytes());
    bytes.extend((changes.len() as u32).to_le_bytes());
    bytes.extend(changes);
    bytes.resize(len, 0);
    let seal = cipher.seal(previous.digest.as_ref(), &mut bytes[Seal::LEN + 2..]);
    bytes[..Seal::LEN].copy_from_slice(&seal.to_bytes());
    Commit { offset, bytes, head: after(previous, &seal) }
}

/// `None` where the log ends: at whatever is not the whole record that follows `previous`.
pub(crate) fn read_record(
    disk: &dyn Disk,
    cipher: &mut Cipher,
    offset: u64,
    previous: Head,
) -> Result<Option<Entry>> {
    if offset >= END {
        return Ok(None);
    }
    let mut bytes = vec![0; BLOCK];
    disk.read_at(offset, &mut bytes)?;
    let mut reader = Reader(&bytes);
    let (seal, len) = (Seal::read(&mut reader)?, usize::from(reader.u16_le()?) * BLOCK);
    if len == 0 || offset + len as u64 > END {
        return Ok(None);
    }
    bytes.resize(len, 0);
    disk.read_at(offset + BLOCK as u64, &mut bytes[BLOCK..])?;
    let sealed = &mut bytes[Seal::LEN + 2..];
    if cipher.open(&seal, previous.digest.as_ref(), sealed).is_err() {
        return Ok(None);
    }
    let content = Reader(sealed).sized_le()?.into();
    Ok(Some(Entry { previous, head: after(previous, &seal), content }))
}

fn after(previous: Head, seal: &Seal) -> Head {
    let link = Hasher::labelled("cloister store head v1").field(previous.digest);
    Head {
        sequence: previous.sequence.saturating_add(1),
        digest: link.field(seal.to_bytes()).finish(),
    }
}

//! The key holder of a store that is used without an isolate.
//!
//! Its first block has the key, and is never written again. The two after it have the head.

use std::{io::Write, path::Path};

use cloister_policy::Digest;
use cloister_store::{Access, Disk, DiskFile, Error, KeyHolder, Lease, Register};
use cloister_wire::{Head, StoreKey};

const MAGIC: &[u8; 24] = b"cloister store key 1\n\0\0\0";
const BLOCK: usize = 4096;

pub(super) struct KeyFile {
    key: StoreKey,
    pub(super) head: Head,
    register: Register<DiskFile>,
}

impl KeyFile {
    /// The file appears whole, for its owner alone, and replaces nothing.
    pub(super) fn create(path: &Path) -> std::io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(&first_block(&StoreKey::random()))?;
        // Block by block, so that the kernel writes back only the one that changes.
        let register = Register::<DiskFile>::image(Head::EMPTY.to_string().as_bytes());
        register.chunks(BLOCK).try_for_each(|block| file.write_all(block))?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        DiskFile::flush_name(path)
    }

    pub(super) fn open(file: DiskFile, access: Access) -> Result<Self, Error> {
        let mut block = [0; BLOCK];
        file.read_at(0, &mut block)?;
        let key = StoreKey(*block[MAGIC.len()..].first_chunk().ok_or(Error::Damaged)?);
        if first_block(&key) != block {
            return Err(Error::Damaged);
        }
        let (register, head) = Register::open(file, BLOCK as u64)?;
        if access != Access::Read {
            register.flush()?;
        }
        let head =
            str::from_utf8(&head).ok().and_then(|head| head.parse().ok()).ok_or(Error::Damaged)?;
        Ok(Self { key, head, register })
    }

    pub(super) fn lease(&self, head: Head) -> Lease {
        Lease { key: self.key.clone(), earlier: Vec::new(), head: Some(head) }
    }
}

impl KeyHolder for KeyFile {
    fn advance(&mut self, head: Head) -> Result<(), Error> {
        if head != self.head {
            self.register.set(head.to_string().as_bytes())?;
            self.head = head;
        }
        Ok(())
    }
}

fn first_block(key: &StoreKey) -> Vec<u8> {
    let mut block = [&MAGIC[..], &key.0].concat();
    block.extend(Digest::of(&block).0);
    block.resize(BLOCK, 0);
    block
}

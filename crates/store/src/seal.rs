//! AES-256-GCM, under keys that are never used by two processes.
//!
//! A counter kept on the disk could be turned back, so each opening draws a random *session*,
//! derives a key from it and counts from zero.

use std::collections::{BTreeMap, btree_map::Entry};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use cloister_attest::{Reader, Salt};
use cloister_wire::StoreKey;

use crate::{Error, Result};

/// Keeps what one key encrypts far below the limits of GCM.
const SEALS_PER_SESSION: u32 = 1 << 24;
const MAX_CACHED_SESSIONS: usize = 1024;

/// The generation of the store's key, as two bytes, and fourteen random ones.
type Session = [u8; 16];

/// With the store's keys, all that it takes to decrypt one piece, and no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Seal {
    session: Session,
    counter: u32,
    tag: [u8; 16],
}

pub(crate) struct Cipher {
    /// By generation. The last is written under.
    keys: Vec<StoreKey>,
    sessions: BTreeMap<Session, LessSafeKey>,
    writing: Option<(Session, u32)>,
}

impl Seal {
    pub(crate) const LEN: usize = 36;

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self> {
        Ok(Self { session: *reader.array()?, counter: reader.u32_le()?, tag: *reader.array()? })
    }

    pub(crate) fn to_bytes(self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..16].copy_from_slice(&self.session);
        bytes[16..20].copy_from_slice(&self.counter.to_le_bytes());
        bytes[20..].copy_from_slice(&self.tag);
        bytes
    }

    fn nonce(&self) -> Nonce {
        let mut nonce = [0; 12];
        nonce[..4].copy_from_slice(&self.counter.to_le_bytes());
        Nonce::assume_unique_for_key(nonce)
    }
}

impl Cipher {
    pub(crate) fn new(keys: Vec<StoreKey>) -> Self {
        Self { keys, sessions: BTreeMap::new(), writing: None }
    }

    /// Opens what was sealed under `key`, whichever generation that was.
    pub(crate) fn of_one_key(key: &StoreKey) -> Self {
        Self::new(vec![key.clone()])
    }

    pub(crate) fn keys(&self) -> &[StoreKey] {
        &self.keys
    }

    /// Writes under `key` from now on.
    pub(crate) fn add_key(&mut self, key: StoreKey) {
        self.keys.push(key);
        self.writing = None;
    }

    pub(crate) fn seal(&mut self, context: &[u8], data: &mut [u8]) -> Seal {
        let unspent = self.writing.filter(|(_, counter)| *counter < SEALS_PER_SESSION);
        let (session, counter) = unspent.unwrap_or_else(|| (self.new_session(), 0));
        self.writing = Some((session, counter + 1));

        let mut seal = Seal { session, counter, tag: [0; 16] };
        let tag =
            self.key(session).seal_in_place_separate_tag(seal.nonce(), Aad::from(context), data);
        seal.tag.copy_from_slice(tag.expect("no piece is too long for GCM").as_ref());
        seal
    }

    pub(crate) fn open(&mut self, seal: &Seal, context: &[u8], data: &mut [u8]) -> Result<()> {
        let key = self.key(seal.session);
        let opened =
            key.open_in_place_separate_tag(seal.nonce(), Aad::from(context), &seal.tag, data);
        opened.map(drop).map_err(|_| Error::Damaged)
    }

    fn new_session(&self) -> Session {
        let mut session = [0; 16];
        session[..2].copy_from_slice(&(self.keys.len() as u16 - 1).to_le_bytes());
        session[2..].copy_from_slice(&Salt::random().0[..14]);
        session
    }

    fn key(&mut self, session: Session) -> &LessSafeKey {
        if self.sessions.len() > MAX_CACHED_SESSIONS {
            self.sessions.clear();
        }
        match self.sessions.entry(session) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let generation = usize::from(u16::from_le_bytes([session[0], session[1]]));
                let secret = &self.keys[generation.min(self.keys.len() - 1)].0;
                let key = StoreKey::derive(secret, &[b"cloister store session v1", &session]);
                let key = UnboundKey::new(&AES_256_GCM, &key.0).expect("it has 32 bytes");
                unknown.insert(LessSafeKey::new(key))
            }
        }
    }
}

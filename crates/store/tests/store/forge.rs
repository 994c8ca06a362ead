//! Writes a store from `docs/store-format.md` alone, with any bytes as its node and its log record.

use std::{io, sync::Arc};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use cloister_fs::{Clock, Dir};
use cloister_policy::Hasher;
use cloister_store::{Disk, Error, Grants, Lease, Options, Store};
use cloister_wire::StoreKey;

const BLOCK: usize = 4096;
const KEY: [u8; 32] = [3; 32];

/// The blocks that are not zero, by their index.
struct Forged(Vec<(u64, Vec<u8>)>);

/// Returns the seal and the ciphertext.
fn seal(counter: u32, context: &[u8], parts: &[&[u8]], len: usize) -> (Vec<u8>, Vec<u8>) {
    let (session, mut data, mut nonce) = ([0; 16], parts.concat(), [0; 12]);
    let key = StoreKey::derive(&KEY, &[b"cloister store session v1", &session]);
    let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key.0).unwrap());
    data.resize(len, 0);
    nonce[..4].copy_from_slice(&counter.to_le_bytes());
    let tag = key.seal_in_place_separate_tag(
        Nonce::assume_unique_for_key(nonce),
        Aad::from(context),
        &mut data,
    );
    ([&session[..], &counter.to_le_bytes(), tag.unwrap().as_ref()].concat(), data)
}

/// Opens it and reads all that it can. Returns the names in its root.
pub(crate) fn read_forged(node: &[u8], record: &[u8]) -> Result<Vec<String>, Error> {
    let mut blocks = vec![(0, b"cloister store\n\0\x01\0\0\0".to_vec())];
    let mut block = |address: u32, parts: &[&[u8]]| {
        let (seal, data) = seal(address, b"block", parts, BLOCK);
        blocks.push((1024 + u64::from(address), data));
        [&address.to_le_bytes()[..], &seal].concat()
    };
    let (top, map) = (block(0, &[node]), block(1, &[&[1]]));
    let table = block(2, &[&[0xff; 40], &[0, 0], &1_u32.to_le_bytes(), &map]);
    let (root_seal, root) =
        seal(3, b"root", &[&[0; 40], &top, &1_u64.to_le_bytes(), &table], BLOCK - 36);
    let head = Hasher::labelled("cloister store head v1").field([0; 32]).field(&root_seal).finish();
    let record = &record[..record.len().min(4000)];
    let (record_seal, record) =
        seal(4, head.as_ref(), &[&(record.len() as u32).to_le_bytes(), record], BLOCK - 38);
    blocks
        .extend([(1, [root_seal, root].concat()), (3, [record_seal, vec![1, 0], record].concat())]);

    let lease = Lease { key: StoreKey(KEY), earlier: Vec::new(), head: None };
    let store =
        Store::inspect(Arc::new(Forged(blocks)), &lease, Options { cache: 0, write_back: None })?;
    store.check()?;
    let root = Dir::new(store.files(Grants::default(), 0, Arc::new(Clock::denied())))?;
    let names = root.names()?;
    for node in names.iter().filter_map(|name| root.find(name, true).ok()) {
        let _ = node.read_at(1, &mut [0; 3 * BLOCK]);
    }
    Ok(names)
}

impl Disk for Forged {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        for (index, start, part) in cloister_fs::pieces::<BLOCK>(offset, buffer.len()) {
            let block = self.0.iter().find(|(at, _)| *at == index as u64);
            cloister_fs::copy_padded(
                block.map_or(&[], |(_, block)| block),
                start,
                &mut buffer[part],
            );
        }
        Ok(())
    }

    fn write_at(&self, _: u64, _: &[u8]) -> io::Result<()> {
        panic!("a reader wrote")
    }

    fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok((1024 + 64) * BLOCK as u64)
    }

    fn resize(&self, _: u64) -> io::Result<()> {
        panic!("a reader wrote")
    }
}

/// A leaf with the file `a`, and a record that adds the name `b` for it and writes to it.
pub(crate) fn sample() -> [Vec<u8>; 2] {
    let key =
        |inode: u64, part: u8, rest: &[u8]| [&inode.to_be_bytes()[..], &[part], rest].concat();
    let value = |numbers: &[u64], name: &[u8]| {
        [vec![1], numbers.iter().flat_map(|it| it.to_le_bytes()).collect(), name.into()].concat()
    };
    let name = |name: &[u8], arrival: u64| {
        [
            (key(1, 1, name), value(&[3, arrival], b"")),
            (key(1, 2, &arrival.to_be_bytes()), value(&[9], name)),
        ]
    };
    let file = [
        (key(3, 0, b""), value(&[9, 2, 5000, 1, 0, 0, 0], b"")),
        (key(3, 3, &[0; 4]), b"\0hello".into()),
    ];

    let (mut node, mut record) = (vec![0, 4, 0], Vec::new());
    for (key, value) in name(b"a", 0).into_iter().chain(file) {
        node.extend(
            [
                &(key.len() as u16).to_le_bytes()[..],
                &(value.len() as u16).to_le_bytes(),
                &key,
                &value,
            ]
            .concat(),
        );
    }
    for (key, value) in name(b"b", 1) {
        record.extend(
            [
                &[1][..],
                &(key.len() as u32).to_le_bytes(),
                &key,
                &(value.len() as u32).to_le_bytes(),
                &value,
            ]
            .concat(),
        );
    }
    record.extend(
        [
            &[3][..],
            &3_u64.to_le_bytes(),
            &4090_u64.to_le_bytes(),
            &9_u32.to_le_bytes(),
            b"two block",
        ]
        .concat(),
    );
    [node, record]
}

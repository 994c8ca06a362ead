//! The body of a get, made a chunk at a time as the connection takes it.

use std::{
    collections::btree_map,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use cloister_fs::Node;
use cloister_policy::GuestPath;
use cloister_wire::archive;
use hyper::body::{Body, Frame, SizeHint};

use crate::{bundle::Overlay, computation::Freshness};

const CHUNK: usize = 256 << 10;

pub(crate) struct Download {
    unsent: u64,
    /// The file that is being sent, and the range of it that is left.
    file: Option<(Node, std::ops::Range<u64>)>,
    /// The records to come, if this is a directory whose end has not been sent.
    records: Option<btree_map::IntoIter<GuestPath, Option<(u64, Node)>>>,
    /// Set if some of it may lie in a store, which can be slow and can change.
    freshness: Option<Freshness>,
}

impl Download {
    pub(crate) fn file(size: u64, node: Node) -> Self {
        Self { unsent: size, file: Some((node, 0..size)), records: None, freshness: None }
    }

    pub(crate) fn directory(Overlay(records): Overlay) -> Self {
        let unsent = archive::len(records.iter().map(|(path, file)| (path, file_size(file))));
        Self { unsent, file: None, records: Some(records.into_iter()), freshness: None }
    }

    /// It breaks off if a program starts that could change it.
    pub(crate) fn while_fresh(self, freshness: Freshness) -> Self {
        Self { freshness: Some(freshness), ..self }
    }

    fn next_chunk(&mut self) -> cloister_fs::Result<Vec<u8>> {
        let mut chunk = Vec::with_capacity(self.unsent.min(CHUNK as u64) as usize);
        while chunk.len() < CHUNK {
            if let Some((node, left)) = self.file.as_mut().filter(|(_, left)| !left.is_empty()) {
                let start = chunk.len();
                let len = (left.end - left.start).min((CHUNK - start) as u64);
                chunk.resize(start + len as usize, 0);
                // A service may have cut the file short.
                if node.read_at(left.start, &mut chunk[start..])? < len as usize {
                    return Err(cloister_fs::Error::Invalid);
                }
                left.start += len;
            } else if let Some((path, file)) = self.records.as_mut().and_then(Iterator::next) {
                archive::write_header(&mut chunk, &path, file_size(&file));
                self.file = file.map(|(size, node)| (node, 0..size));
            } else {
                chunk.extend(self.records.take().iter().flat_map(|_| archive::END));
                break;
            }
        }
        self.unsent -= chunk.len() as u64;
        self.freshness
            .as_ref()
            .is_none_or(Freshness::holds)
            .then_some(chunk)
            .ok_or(cloister_fs::Error::Store)
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = cloister_fs::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let chunk = (self.unsent > 0).then(|| match self.freshness {
            Some(_) => tokio::task::block_in_place(|| self.next_chunk()),
            None => self.next_chunk(),
        });
        Poll::Ready(chunk.map(|chunk| Ok(Frame::data(chunk?.into()))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.unsent)
    }
}

pub(crate) fn file_size(file: &Option<(u64, Node)>) -> u64 {
    file.as_ref().map_or(0, |(size, _)| *size)
}

//! Takes in the body of a put, hashing it as it arrives.

use std::sync::Arc;

use bytes::Bytes;
use cloister_fs::{Clock, Node, Quota, Tree};
use cloister_policy::{GuestPath, Hasher};
use cloister_wire::{
    Entry, Refusal,
    archive::{Decoder, Event},
};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};

use crate::{
    bundle::{Builder, Bundle},
    instance::unavailable,
    kept::Staged,
    sandbox::device_of,
    stall,
};

struct Upload<'a> {
    tree: Arc<Tree>,
    /// Takes the files in place of the tree, if they go to a store.
    staged: Option<&'a Staged>,
    bundle: Builder,
    open: Option<OpenFile>,
}

struct OpenFile {
    path: GuestPath,
    node: Node,
    hasher: Hasher,
    announced: u64,
    written: u64,
}

/// Reads the file or directory that goes to `path`, which is `root` or lies in it.
pub(crate) async fn receive(
    root: &GuestPath,
    path: &GuestPath,
    quota: &Arc<Quota>,
    staged: Option<&Staged>,
    body: &mut Incoming,
) -> Result<Bundle, Refusal> {
    // Files carry no time: when a party put its input is none of the program's business.
    let tree = Tree::new(device_of(root.as_str()), quota.clone(), Arc::new(Clock::denied()));
    let mut upload =
        Upload { tree, staged, bundle: Bundle::builder(root, quota).map_err(refusal)?, open: None };
    for directory in path.ancestors().filter(|ancestor| root.covers(ancestor)) {
        upload.take(Event::Directory(directory))?;
    }

    // What cannot fit is refused before the client is told to go on.
    let announced = body.size_hint().exact().unwrap_or(0);
    if path.is_directory() {
        quota.charge(announced).map_err(refusal)?;
        upload.take(Event::Directory(path.clone()))?;
        let mut decoder = Decoder::new(path);
        while let Some(chunk) = next_chunk(body).await? {
            let mut rest = chunk.as_ref();
            while let Some(event) = decoder.next(&mut rest).map_err(malformed)? {
                upload.take(event)?;
            }
        }
        decoder.finish().map_err(malformed)?;
    } else {
        upload.take(Event::File(path.clone(), announced))?;
        while let Some(chunk) = next_chunk(body).await? {
            upload.take(Event::Data(&chunk))?;
        }
    }
    upload.close().map_err(refusal)?;
    upload.tree.freeze();
    Ok(upload.bundle.finish())
}

pub(crate) async fn next_chunk(body: &mut Incoming) -> Result<Option<Bytes>, Refusal> {
    let frame = tokio::time::timeout(stall::PATIENCE, body.frame()).await;
    let frame =
        frame.map_err(|_| malformed("the upload stalled"))?.transpose().map_err(malformed)?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

impl Upload<'_> {
    fn take(&mut self, event: Event<'_>) -> Result<(), Refusal> {
        match self.staged {
            None => self.apply(event).map_err(refusal),
            Some(staged) => tokio::task::block_in_place(|| {
                self.apply(event).map_err(|error| match error {
                    cloister_fs::Error::Quota { .. } => refusal(error),
                    other => staged.kept().refusal(other),
                })
            }),
        }
    }

    fn apply(&mut self, event: Event<'_>) -> cloister_fs::Result<()> {
        match event {
            Event::Directory(path) => {
                self.bundle.add(Entry::directory(path.clone()), None)?;
                self.staged.map_or(Ok(()), |staged| staged.create(&path).map(drop))
            }
            Event::File(path, size) => self.begin(path, size),
            Event::Data(data) => self.write(data),
        }
    }

    fn begin(&mut self, path: GuestPath, size: u64) -> cloister_fs::Result<()> {
        self.close()?;
        let node = match self.staged {
            None => self.tree.file().and_then(|node| node.set_len(size).map(|()| node))?,
            Some(staged) => self.bundle.charge(size).and_then(|()| staged.create(&path))?,
        };
        self.open =
            Some(OpenFile { path, node, hasher: Hasher::default(), announced: size, written: 0 });
        Ok(())
    }

    fn write(&mut self, data: &[u8]) -> cloister_fs::Result<()> {
        let Some(file) = &mut self.open else {
            return Ok(());
        };
        let end = file.written + data.len() as u64;
        if self.staged.is_some() {
            self.bundle.charge(end.saturating_sub(file.announced.max(file.written)))?;
        }
        file.node.write_at(file.written, data)?;
        file.hasher.update(data);
        file.written = end;
        Ok(())
    }

    fn close(&mut self) -> cloister_fs::Result<()> {
        let Some(OpenFile { path, node, hasher, written, .. }) = self.open.take() else {
            return Ok(());
        };
        self.bundle.add(Entry { path, size: written, digest: hasher.finish() }, Some(node))
    }
}

fn refusal(error: cloister_fs::Error) -> Refusal {
    match error {
        cloister_fs::Error::Quota { limit } => {
            Refusal::OverQuota { limit: cloister_policy::Bytes(limit) }
        }
        other => unavailable(other),
    }
}

fn malformed(reason: impl ToString) -> Refusal {
    Refusal::BadRequest { reason: reason.to_string() }
}

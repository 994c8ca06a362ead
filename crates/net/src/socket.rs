//! A connection as a guest has it: calls that never wait, and ways to wait until they would succeed.
//!
//! A task moves the bytes, so that what a guest has written leaves while the guest computes.

use std::{
    future::poll_fn,
    io::ErrorKind,
    mem::MaybeUninit,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    sync::{RwLock, mpsc, oneshot},
};

use crate::{Caller, Error, Result, Stream};

/// The most that one read takes from the network, or one write from the guest.
const CHUNK: usize = 64 << 10;
/// How many of those may wait in each direction.
const BACKLOG: usize = 2;
/// How long a peer has to take the rest, once the guest has closed its end.
const LINGER: Duration = Duration::from_secs(60);
const WOULD_BLOCK: Error = Error::Io(ErrorKind::WouldBlock);

/// One connection. It closes when its last clone is dropped.
#[derive(Clone)]
pub struct Socket(Arc<Ends>);

struct Ends {
    caller: Option<Arc<Caller>>,
    _open: oneshot::Sender<()>,
    inbox: Mutex<Inbox>,
    /// `None` once the guest has shut that side down.
    outbox: Mutex<Option<mpsc::Sender<Bytes>>>,
}

struct Inbox {
    arriving: mpsc::Receiver<Result<Bytes>>,
    /// What the next read gives. The end, and a failure, stay for good.
    next: Option<Result<Bytes>>,
}

impl Socket {
    /// The most that [`write`](Self::write) takes at a time.
    pub const MAX_WRITE: usize = CHUNK;

    /// The future moves the bytes, calls `moved` as it does, and ends once the guest has closed the socket.
    /// `sending` is locked for reading until all that is written has been sent.
    pub(crate) fn with_pump(
        stream: impl Stream,
        caller: Option<Caller>,
        sending: Option<Arc<RwLock<()>>>,
        moved: impl Fn() + Copy + Send + Sync,
    ) -> (Self, impl Future<Output = ()> + Send) {
        let ((arrivals, arriving), (outbox, departures)) =
            (mpsc::channel(BACKLOG), mpsc::channel(BACKLOG));
        let (guard, (reader, writer)) =
            (sending.and_then(|lock| lock.try_read_owned().ok()), tokio::io::split(stream));
        let (_open, mut closed) = oneshot::channel::<()>();
        let pump = async move {
            let mut moving = std::pin::pin!(async {
                tokio::join!(receive(reader, arrivals, moved), async move {
                    let _sending = guard;
                    send(writer, departures, moved).await
                })
            });
            tokio::select! {
                _ = &mut moving => drop(closed.await),
                _ = &mut closed => drop(tokio::time::timeout(LINGER, moving).await),
            }
        };
        let (inbox, outbox) =
            (Mutex::new(Inbox { arriving, next: None }), Mutex::new(Some(outbox)));
        (Self(Arc::new(Ends { caller: caller.map(Arc::new), _open, inbox, outbox })), pump)
    }

    pub(crate) fn caller(&self) -> Option<&Arc<Caller>> {
        self.0.caller.as_ref()
    }

    /// Up to `limit` bytes, none at the end of the stream, or `WouldBlock`.
    pub fn read(&self, limit: usize) -> Result<Bytes> {
        let mut inbox = self.0.inbox.lock();
        // Looking must not displace whoever is waiting.
        if inbox.next.is_none() && (!inbox.arriving.is_empty() || inbox.arriving.is_closed()) {
            let _ = inbox.poll_next(&mut Context::from_waker(Waker::noop()));
        }
        match &mut inbox.next {
            None => Err(WOULD_BLOCK),
            Some(Ok(bytes)) if bytes.len() > limit || bytes.is_empty() => {
                Ok(bytes.split_to(limit.min(bytes.len())))
            }
            Some(Err(error)) => Err(*error),
            whole => whole.take().unwrap_or(Err(WOULD_BLOCK)),
        }
    }

    /// Waits until [`read`](Self::read) would not say `WouldBlock`.
    pub async fn readable(&self) {
        poll_fn(|cx| self.0.inbox.lock().poll_next(cx)).await
    }

    /// Whether a write would be taken, or else why not.
    pub fn check_write(&self) -> Result<()> {
        match &*self.0.outbox.lock() {
            Some(outbox) if outbox.is_closed() => Err(Error::Io(ErrorKind::BrokenPipe)),
            Some(outbox) if outbox.capacity() == 0 => Err(WOULD_BLOCK),
            Some(_) => Ok(()),
            None => Err(Error::Io(ErrorKind::BrokenPipe)),
        }
    }

    /// Takes all of `data`, which is no longer than [`MAX_WRITE`](Self::MAX_WRITE), or none of it.
    pub fn write(&self, data: Bytes) -> Result<()> {
        self.check_write()?;
        let sent = self
            .0
            .outbox
            .lock()
            .as_ref()
            .filter(|_| data.len() <= CHUNK)
            .map(|outbox| outbox.try_send(data));
        sent.and_then(|sent| sent.ok()).ok_or(Error::Io(ErrorKind::BrokenPipe))
    }

    /// Waits until [`write`](Self::write) would not say `WouldBlock`.
    pub async fn writable(&self) {
        let outbox = self.0.outbox.lock().clone();
        if let Some(outbox) = outbox {
            let _ = outbox.reserve().await;
        }
    }

    /// Ends one direction, or both.
    pub fn shutdown(&self, reading: bool, writing: bool) {
        if reading {
            let mut inbox = self.0.inbox.lock();
            inbox.arriving.close();
            inbox.next = Some(Ok(Bytes::new()));
        }
        self.0.outbox.lock().take_if(|_| writing);
    }
}

impl Inbox {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.next.is_none() {
            let next = self
                .arriving
                .try_recv()
                .map_or_else(|_| self.arriving.poll_recv(cx), |next| Poll::Ready(Some(next)));
            self.next = Some(ready!(next).unwrap_or(Ok(Bytes::new())));
        }
        Poll::Ready(())
    }
}

/// Holds no buffer while it waits.
async fn receive(
    mut reader: impl AsyncRead + Unpin,
    arrivals: mpsc::Sender<Result<Bytes>>,
    moved: impl Fn(),
) {
    while let Ok(room) = arrivals.reserve().await {
        let chunk = poll_fn(|cx| {
            let mut buffer = [MaybeUninit::uninit(); CHUNK];
            let mut buffer = ReadBuf::uninit(&mut buffer);
            ready!(Pin::new(&mut reader).poll_read(cx, &mut buffer))?;
            Poll::Ready(Ok(Bytes::copy_from_slice(buffer.filled())))
        });
        let chunk: Result<_> = tokio::select! {
            chunk = chunk => chunk,
            () = arrivals.closed() => return,
        };
        let goes_on = chunk.as_ref().is_ok_and(|bytes| !bytes.is_empty());
        room.send(chunk);
        moved();
        if !goes_on {
            return;
        }
    }
}

async fn send(
    mut writer: impl AsyncWrite + Unpin,
    mut departures: mpsc::Receiver<Bytes>,
    moved: impl Fn(),
) -> Option<()> {
    while let Some(chunk) = departures.recv().await {
        writer.write_all(&chunk).await.ok()?;
        moved();
        if departures.is_empty() {
            writer.flush().await.ok()?;
        }
    }
    writer.shutdown().await.ok()
}

//! Files, standard streams and sockets as the streams of `wasi:io`.

use std::{io::ErrorKind, sync::Arc};

use bytes::Bytes;
use cloister_fs::Node;
use cloister_net::Socket;
use parking_lot::Mutex;
use wasmtime_wasi_io::{
    async_trait,
    poll::Pollable,
    streams::{InputStream, OutputStream, StreamError, StreamResult},
};

use crate::{Stream, bounds::Stop};

/// The most that one call moves.
pub(super) const MAX_TRANSFER: usize = 1 << 20;

/// One that is always ready. With an inode, each write is synced.
pub(super) struct Ready(pub(super) Arc<Mutex<Stream>>, pub(super) Option<Node>);

pub(super) struct Receiving(pub(super) Socket);
pub(super) struct Sending(pub(super) Socket);

#[async_trait]
impl Pollable for Ready {
    async fn ready(&mut self) {}
}

impl InputStream for Ready {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        let mut buffer = vec![0; size.min(MAX_TRANSFER)];
        match self.0.lock().read(&mut buffer).map_err(failed)? {
            0 if size > 0 => Err(StreamError::Closed),
            len => Ok(Bytes::from(buffer).slice(..len)),
        }
    }
}

impl OutputStream for Ready {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.0
            .lock()
            .write(&bytes)
            .and_then(|()| self.1.as_ref().map_or(Ok(()), super::filesystem::sync_node))
            .map_err(failed)
    }

    fn flush(&mut self) -> StreamResult<()> {
        self.0.lock().flush().map_err(failed)
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_TRANSFER)
    }
}

#[async_trait]
impl Pollable for Receiving {
    async fn ready(&mut self) {
        self.0.readable().await
    }
}

impl InputStream for Receiving {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        match self.0.read(size) {
            Ok(bytes) if bytes.is_empty() && size > 0 => Err(StreamError::Closed),
            read => read.or_else(|error| unless_blocked(error, Bytes::new())),
        }
    }
}

#[async_trait]
impl Pollable for Sending {
    async fn ready(&mut self) {
        self.0.writable().await
    }
}

impl OutputStream for Sending {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        if bytes.is_empty() {
            Ok(())
        } else {
            self.0.write(bytes).map_err(|error| StreamError::LastOperationFailed(error.into()))
        }
    }

    /// What has been written leaves by itself.
    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        self.0.check_write().map(|()| Socket::MAX_WRITE).or_else(|error| unless_blocked(error, 0))
    }
}

fn failed(error: cloister_fs::Error) -> StreamError {
    Stop::of(error).map_or_else(
        || StreamError::LastOperationFailed(error.into()),
        |stop| StreamError::Trap(stop.into()),
    )
}

fn unless_blocked<T>(error: cloister_net::Error, nothing: T) -> StreamResult<T> {
    match error {
        cloister_net::Error::Io(ErrorKind::WouldBlock) => Ok(nothing),
        other => Err(StreamError::LastOperationFailed(other.into())),
    }
}

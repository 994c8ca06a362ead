//! Reads a socket in large pieces, since rustls asks for ciphertext a few kilobytes at a time.

use std::{
    io,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

const CAPACITY: usize = 64 << 10;

/// A buffered reader that holds no buffer while there is nothing to read.
pub struct Buffered<S> {
    inner: S,
    bytes: Vec<u8>,
    taken: usize,
}

impl<S> Buffered<S> {
    /// Wraps `inner`.
    pub fn new(inner: S) -> Self {
        Self { inner, bytes: Vec::new(), taken: 0 }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Buffered<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { inner, bytes, taken } = self.get_mut();
        if *taken == bytes.len() {
            *taken = 0;
            bytes.clear();
            bytes.reserve_exact(CAPACITY);
            let read = pin!(inner.read_buf(bytes)).poll(cx);
            if read.is_pending() {
                *bytes = Vec::new();
            }
            ready!(read)?;
        }
        let len = buf.remaining().min(bytes.len() - *taken);
        buf.put_slice(&bytes[*taken..][..len]);
        *taken += len;
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Buffered<S> {
    crate::delegate_writes!(inner);
}

/// The methods of an `AsyncWrite` that only passes each call on to a field.
#[macro_export]
macro_rules! delegate_writes {
    ($field:ident) => {
        fn poll_write(
            mut self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            buf: &[u8],
        ) -> Poll<io::Result<usize>> {
            Pin::new(&mut self.$field).poll_write(cx, buf)
        }

        fn poll_write_vectored(
            mut self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            bufs: &[io::IoSlice<'_>],
        ) -> Poll<io::Result<usize>> {
            Pin::new(&mut self.$field).poll_write_vectored(cx, bufs)
        }

        fn is_write_vectored(&self) -> bool {
            self.$field.is_write_vectored()
        }

        fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            Pin::new(&mut self.$field).poll_flush(cx)
        }

        fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            Pin::new(&mut self.$field).poll_shutdown(cx)
        }
    };
}

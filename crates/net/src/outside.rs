//! Whatever carries a guest's traffic once the grants have allowed it.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr},
    pin::Pin,
    task::{Context, Poll},
};

use cloister_policy::Name;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpStream, UdpSocket, lookup_host},
};

/// A connection of any kind.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

/// What will come of an attempt.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = io::Result<T>> + Send + 'a>>;

/// Makes connections. It is trusted with nothing but services, which it must authenticate.
pub trait Outside: Send + Sync {
    /// Connects to a name or an address.
    fn stream<'a>(&'a self, host: &'a str, port: u16) -> Pending<'a, Box<dyn Stream>>;

    /// Exchanges datagrams with one.
    fn datagrams<'a>(&'a self, host: &'a str, port: u16) -> Pending<'a, Box<dyn Datagrams>>;

    /// Connects to a service of the same policy.
    fn service<'a>(&'a self, name: &'a Name) -> Pending<'a, Box<dyn Stream>>;
}

/// A socket for datagrams to and from one peer.
pub trait Datagrams: Send + Sync {
    /// Sends one.
    fn send<'a>(&'a self, datagram: &'a [u8]) -> Pending<'a, usize>;

    /// Receives one.
    fn poll_receive(&self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>>;
}

/// This machine's resolver and sockets.
#[derive(Debug)]
pub struct System;

impl Outside for System {
    fn stream<'a>(&'a self, host: &'a str, port: u16) -> Pending<'a, Box<dyn Stream>> {
        Box::pin(async move {
            let stream = TcpStream::connect((host, port)).await?;
            stream.set_nodelay(true).map(|()| Box::new(stream) as _)
        })
    }

    fn datagrams<'a>(&'a self, host: &'a str, port: u16) -> Pending<'a, Box<dyn Datagrams>> {
        Box::pin(async move {
            // No handshake tells which address works, and IPv4 is the one that most often does.
            let peer = lookup_host((host, port))
                .await?
                .min_by_key(|it| it.is_ipv6())
                .ok_or(io::ErrorKind::NotFound)?;
            let any: std::net::IpAddr = if peer.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            };
            let socket = UdpSocket::bind((any, 0)).await?;
            socket.connect(peer).await.map(|()| Box::new(socket) as _)
        })
    }

    fn service<'a>(&'a self, _: &'a Name) -> Pending<'a, Box<dyn Stream>> {
        Box::pin(async { Err(io::ErrorKind::HostUnreachable.into()) })
    }
}

impl Datagrams for UdpSocket {
    fn send<'a>(&'a self, datagram: &'a [u8]) -> Pending<'a, usize> {
        Box::pin(UdpSocket::send(self, datagram))
    }

    fn poll_receive(&self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.poll_recv(cx, buffer)
    }
}

//! A local port or socket that lets in only the user who opened it.

use std::{fmt, io, net::SocketAddr};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {
    /// Makes its end an error to the client, where the kind of socket can.
    fn spoil(&self) {}
}

impl Stream for tokio::net::TcpStream {
    fn spoil(&self) {
        let _ = socket2::SockRef::from(self).set_linger(Some(std::time::Duration::ZERO));
    }
}

#[cfg(unix)]
impl Stream for tokio::net::UnixStream {}

pub(super) enum Door {
    Port(TcpListener, SocketAddr),
    #[cfg(unix)]
    Socket(tokio::net::UnixListener, String),
}

impl Door {
    /// `address` is a loopback address and a port, or the path of a Unix socket.
    pub(super) async fn open(address: &str) -> io::Result<Self> {
        #[cfg(unix)]
        if address.contains('/') {
            remove_if_abandoned(address);
            return Ok(Self::Socket(tokio::net::UnixListener::bind(address)?, address.into()));
        }
        if !cfg!(target_os = "linux") {
            return Err(io::Error::other(
                "only Linux tells which user is at the other end of a port",
            ));
        }
        let resolved =
            tokio::net::lookup_host(address).await?.find(|address| address.ip().is_loopback());
        let listener = TcpListener::bind(
            resolved.ok_or_else(|| io::Error::other("it is not a loopback address"))?,
        )
        .await?;
        let address = listener.local_addr()?;
        Ok(Self::Port(listener, address))
    }

    /// The next connection, unless it is another user's.
    pub(super) async fn accept(&self) -> io::Result<Option<Box<dyn Stream>>> {
        let (stream, user): (Box<dyn Stream>, _) = match self {
            Self::Port(listener, address) => {
                let (stream, peer) = listener.accept().await?;
                stream.set_nodelay(true)?;
                (Box::new(stream), owner(peer, *address))
            }
            #[cfg(unix)]
            Self::Socket(listener, _) => {
                let (stream, _) = listener.accept().await?;
                let user = stream.peer_cred()?.uid();
                (Box::new(stream), Some(user))
            }
        };
        Ok(user.is_some_and(is_this_user).then_some(stream))
    }
}

impl fmt::Display for Door {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Port(_, address) => address.fmt(f),
            #[cfg(unix)]
            Self::Socket(_, path) => path.fmt(f),
        }
    }
}

/// The user whose socket at `local` is connected to `remote`, from the tables that proc_net(5) describes.
fn owner(local: SocketAddr, remote: SocketAddr) -> Option<u32> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"]
        .map(|table| std::fs::read_to_string(table).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).find_map(|row| {
        let [_, from, to, _, _, _, _, user, _, inode, ..] =
            row.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        // A socket that its process has closed has no inode, and is listed as root's.
        (spells(from, local) && spells(to, remote) && inode != "0").then(|| user.parse().ok())?
    })
}

/// An address is in 32-bit words of the machine's byte order, and an IPv4 one may be mapped to IPv6.
fn spells(field: &str, address: SocketAddr) -> bool {
    let Some(digits) = field.strip_suffix(&format!(":{:04X}", address.port())) else {
        return false;
    };
    let words = |octets: &[u8]| {
        octets
            .as_chunks()
            .0
            .iter()
            .map(|word| format!("{:08X}", u32::from_ne_bytes(*word)))
            .collect::<String>()
    };
    match address {
        SocketAddr::V4(v4) => {
            digits == words(&v4.ip().octets())
                || digits == words(&v4.ip().to_ipv6_mapped().octets())
        }
        SocketAddr::V6(v6) => digits == words(&v6.ip().octets()),
    }
}

#[cfg(unix)]
fn is_this_user(user: u32) -> bool {
    user == rustix::process::geteuid().as_raw()
}

#[cfg(not(unix))]
fn is_this_user(_: u32) -> bool {
    false
}

/// A socket outlives a process that was killed.
#[cfg(unix)]
fn remove_if_abandoned(path: &str) {
    use std::os::unix::{fs::FileTypeExt, net::UnixStream};
    let is_socket =
        std::fs::symlink_metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket());
    if is_socket
        && UnixStream::connect(path)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    {
        let _ = std::fs::remove_file(path);
    }
}

//! One program's way out.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr},
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use cloister_channel::Buffered;
use cloister_policy::{Certificate, Destination};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::{OwnedSemaphorePermit, RwLock, Semaphore},
    task::AbortHandle,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use crate::{
    Error, Outside, Result, Socket, Stream,
    grants::{Grants, Route, Wrapping},
    http::Pool,
    tls,
};

const CONNECT_DEADLINE: Duration = Duration::from_secs(30);
/// How long what a program has written may take to leave once the program has ended.
const LINGER: Duration = Duration::from_secs(10);
const RELAY_LINGER: Duration = Duration::from_secs(2);
const PIPE_CAPACITY: usize = 64 << 10;

/// What a [`Network`] is made from.
pub struct Settings {
    /// The program's `connect`.
    pub destinations: Vec<Destination>,
    /// Its `roots`.
    pub roots: Vec<Certificate>,
    /// How many connections it may have at a time.
    pub connections: u32,
    /// Tells the time since 1970, for certificates.
    pub now: tls::Now,
    /// Carries the traffic.
    pub outside: Arc<dyn Outside>,
}

/// All that one program can reach. Its calls must be made on a Tokio runtime.
pub struct Network {
    pub(crate) grants: Grants,
    pub(crate) outside: Arc<dyn Outside>,
    pub(crate) pool: Pool,
    /// Each socket with something yet to send holds a read lock.
    pub(crate) sending: Arc<RwLock<()>>,
    seats: Arc<Semaphore>,
    roots: Vec<Certificate>,
    now: tls::Now,
    tls: OnceLock<TlsConnector>,
}

/// A connection that counts against the limit for as long as it lasts.
struct Seated {
    stream: Box<dyn Stream>,
    /// Set before it ends, if its end must not pass for that of an answer.
    is_cut: Arc<AtomicBool>,
    _seat: OwnedSemaphorePermit,
}

impl Network {
    /// Does no I/O.
    pub fn new(Settings { destinations, roots, connections, now, outside }: Settings) -> Arc<Self> {
        let (grants, seats) =
            (Grants::new(destinations), Arc::new(Semaphore::new(connections as usize)));
        Arc::new(Self {
            grants,
            outside,
            pool: Pool::default(),
            sending: Arc::default(),
            seats,
            roots,
            now,
            tls: OnceLock::new(),
        })
    }

    /// One that reaches nothing.
    pub fn none() -> Arc<Self> {
        let (now, outside) = (Arc::new(|| Duration::ZERO), Arc::new(crate::System));
        Self::new(Settings {
            destinations: Vec::new(),
            roots: Vec::new(),
            connections: 0,
            now,
            outside,
        })
    }

    /// Answers a guest's lookup from the grants. The address means something only to this network.
    pub fn resolve(&self, name: &str) -> Option<IpAddr> {
        self.grants.resolve(name)
    }

    /// Connects to an address, which may have come from [`resolve`](Self::resolve).
    pub async fn connect_to(self: Arc<Self>, address: SocketAddr) -> Result<Socket> {
        self.connect(&self.grants.host_at(address.ip()), address.port()).await
    }

    /// Connects to a name or an address. To an `https://` destination, the guest speaks plain HTTP.
    pub async fn connect(self: &Arc<Self>, host: &str, port: u16) -> Result<Socket> {
        let route = self.grants.stream(host, port)?;
        if route.wrapping != Wrapping::Requests {
            return Ok(self.socket(self.dial(&route).await?, None));
        }
        let (seat, (guests, mut ours), is_cut) =
            (self.seat()?, tokio::io::duplex(PIPE_CAPACITY), Arc::<AtomicBool>::default());
        let (network, guests) = (
            self.clone(),
            Seated { stream: Box::new(guests), is_cut: is_cut.clone(), _seat: seat },
        );
        let relay = tokio::spawn(async move {
            is_cut.store(network.relay(route, &mut ours).await.is_err(), Ordering::SeqCst)
        });
        Ok(self.socket(guests, Some(relay.abort_handle())))
    }

    /// Waits until what the program wrote to sockets that it has closed is on its way.
    pub async fn drain(&self) {
        let _ = timeout(LINGER, self.sending.write()).await;
    }

    /// Whether [`drain`](Self::drain) has nothing to wait for.
    pub fn is_drained(&self) -> bool {
        self.sending.try_write().is_ok()
    }

    /// `relay` has a moment to send the last request on, and no answer is waited for after that.
    fn socket(&self, stream: impl Stream, relay: Option<AbortHandle>) -> Socket {
        let (socket, pump) = Socket::with_pump(stream, None, Some(self.sending.clone()), || ());
        tokio::spawn(async move {
            pump.await;
            if let Some(relay) = relay {
                tokio::time::sleep(RELAY_LINGER).await;
                relay.abort();
            }
        });
        socket
    }

    pub(crate) fn seat(&self) -> Result<OwnedSemaphorePermit> {
        self.seats.clone().try_acquire_owned().map_err(|_| Error::TooMany)
    }

    pub(crate) async fn dial(&self, route: &Route) -> Result<impl Stream + use<>> {
        let seat = self.seat()?;
        let connecting = async {
            let stream = match &route.wrapping {
                Wrapping::Service(name) => return self.outside.service(name).await,
                _ => self.outside.stream(&route.host, route.port).await?,
            };
            if route.wrapping == Wrapping::None {
                return Ok(stream);
            }
            let name = route.host.clone().try_into().map_err(|_| ErrorKind::InvalidInput)?;
            let connector = self.tls.get_or_init(|| tls::connector(&self.roots, self.now.clone()));
            Ok(Box::new(connector.connect(name, Buffered::new(stream)).await?) as Box<dyn Stream>)
        };
        let stream = timeout(CONNECT_DEADLINE, connecting)
            .await
            .map_err(|_| Error::Io(ErrorKind::TimedOut))??;
        Ok(Seated { stream, is_cut: Arc::default(), _seat: seat })
    }
}

impl AsyncRead for Seated {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        let is_cut = buf.filled().len() == before && self.is_cut.load(Ordering::SeqCst);
        Poll::Ready(if is_cut { Err(ErrorKind::ConnectionAborted.into()) } else { Ok(()) })
    }
}

impl AsyncWrite for Seated {
    cloister_channel::delegate_writes!(stream);
}

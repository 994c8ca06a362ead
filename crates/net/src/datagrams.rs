//! A guest's socket for datagrams.

use std::{
    collections::HashMap,
    future::poll_fn,
    mem::MaybeUninit,
    net::SocketAddr,
    sync::Arc,
    task::{Poll, ready},
};

use parking_lot::Mutex;
use tokio::{io::ReadBuf, sync::mpsc};

use crate::{Error, Network, Result};

const MAX_LEN: usize = 65_535;
/// How many may wait for each peer, and for the guest. More are dropped, as a network would.
const BACKLOG: usize = 16;

type Datagram = (SocketAddr, Vec<u8>);

/// It hears only from the peers that it has sent to, each of which counts as a connection.
pub struct DatagramSocket {
    network: Arc<Network>,
    peers: Mutex<HashMap<SocketAddr, mpsc::Sender<Vec<u8>>>>,
    arrivals: mpsc::Sender<Datagram>,
    inbox: Mutex<(mpsc::Receiver<Datagram>, Option<Datagram>)>,
}

impl DatagramSocket {
    /// Does no I/O.
    pub fn new(network: Arc<Network>) -> Self {
        let (arrivals, arriving) = mpsc::channel(BACKLOG);
        Self { network, peers: Mutex::default(), arrivals, inbox: Mutex::new((arriving, None)) }
    }

    /// Never waits.
    pub fn send(&self, to: SocketAddr, datagram: Vec<u8>) -> Result<()> {
        let host = self.network.grants.host_at(to.ip());
        self.network.grants.allow_datagrams(&host, to.port())?;
        if datagram.len() > MAX_LEN {
            return Err(Error::Io(std::io::ErrorKind::InvalidInput));
        }
        let mut peers = self.peers.lock();
        if peers.get(&to).is_none_or(mpsc::Sender::is_closed) {
            let (seat, (outbox, departures)) = (self.network.seat()?, mpsc::channel(BACKLOG));
            let (network, arrivals, sending) = (
                self.network.clone(),
                self.arrivals.clone(),
                self.network.sending.clone().try_read_owned(),
            );
            tokio::spawn(async move {
                let _held = (seat, sending);
                exchange(&network, (&host, to), departures, arrivals).await
            });
            peers.retain(|_, outbox| !outbox.is_closed());
            peers.insert(to, outbox);
        }
        let _ = peers[&to].try_send(datagram);
        Ok(())
    }

    /// The next that has arrived, and who sent it.
    pub fn receive(&self) -> Option<Datagram> {
        let (arriving, next) = &mut *self.inbox.lock();
        next.take().or_else(|| arriving.try_recv().ok())
    }

    /// Waits until one has arrived.
    pub async fn readable(&self) {
        poll_fn(|cx| {
            let (arriving, next) = &mut *self.inbox.lock();
            if next.is_none() {
                *next = ready!(arriving.poll_recv(cx));
            }
            Poll::Ready(())
        })
        .await
    }
}

async fn exchange(
    network: &Network,
    (host, peer): (&str, SocketAddr),
    mut departures: mpsc::Receiver<Vec<u8>>,
    arrivals: mpsc::Sender<Datagram>,
) -> Option<()> {
    let socket = network.outside.datagrams(host, peer.port()).await.ok()?;
    loop {
        let arrival = poll_fn(|cx| {
            let mut buffer = [MaybeUninit::uninit(); MAX_LEN];
            let mut buffer = ReadBuf::uninit(&mut buffer);
            socket.poll_receive(cx, &mut buffer).map_ok(|()| buffer.filled().to_vec())
        });
        tokio::select! {
            departure = departures.recv() => drop(socket.send(&departure?).await),
            datagram = arrival => drop(arrivals.try_send((peer, datagram.ok()?))),
        }
    }
}

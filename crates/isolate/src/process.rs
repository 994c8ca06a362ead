//! The isolate as a process of its own.
//!
//! It talks to its host over its standard input and output. It takes no arguments or environment,
//! and keeps no log.

use std::{
    collections::BTreeMap,
    error::Error,
    io::{self, BufRead, Read, Write},
    net::SocketAddr,
    path::PathBuf,
    process::ExitCode,
    sync::{Arc, Once},
    thread,
    time::{Duration, Instant, SystemTime},
};

use cloister_platform::{Device, Memory};
use cloister_policy::{GuestPath, Name, Policy};
use cloister_store::{Access, Disk, DiskFile};
use cloister_wire::boot::{Boot, MAX_LINE_LEN, Notice, Order};
use serde::de::DeserializeOwned;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    runtime::{self, Runtime},
    sync::{Mutex, mpsc},
};

use crate::{Host, Isolate, Outside, Peer, System};

const LOCK_PATIENCE: Duration = Duration::from_secs(2);

struct Process {
    listener: TcpListener,
    authority: Option<String>,
    predecessor: Option<String>,
    peers: BTreeMap<Name, String>,
    stores: BTreeMap<GuestPath, PathBuf>,
    orders: Mutex<mpsc::Receiver<Order>>,
}

/// Serves until the standard input closes.
pub fn main() -> ExitCode {
    // A panic's message could quote a guest's data, and a guest could spell some with their places.
    std::panic::set_hook(Box::new(|panic| {
        static FIRST: Once = Once::new();
        let is_a_guests = thread::current().name().is_some_and(|name| name.starts_with("guest"));
        if let Some(location) = panic.location().filter(|_| !is_a_guests) {
            FIRST.call_once(|| {
                drop(writeln!(io::stderr(), "internal error in the isolate at {location}"))
            });
        }
    }));

    let (orders, arriving) = mpsc::channel(1);
    match boot(arriving) {
        Ok(runtime) => {
            while read_line().is_ok_and(|order| orders.blocking_send(order).is_ok()) {}
            runtime.shutdown_background();
            ExitCode::SUCCESS
        }
        Err(error) => {
            write_line(&Notice::Failed(error.to_string()));
            ExitCode::FAILURE
        }
    }
}

fn boot(orders: mpsc::Receiver<Order>) -> Result<Runtime, Box<dyn Error>> {
    let memory = cloister_platform::seclude()?;
    let boot: Boot = read_line()?;
    let policy = Policy::parse(&boot.policy)?;
    let attester = cloister_platform::attester(
        boot.platform,
        &Device { path: boot.device, tpm_key: boot.tpm_key },
    )?;

    let runtime = runtime::Builder::new_multi_thread()
        .worker_threads(thread::available_parallelism()?.get())
        .enable_all()
        .build()?;
    let _context = runtime.enter();
    let listener = listen(boot.listen)
        .map_err(|error| format!("cannot listen on {}: {error}", boot.listen))?;
    let address = listener.local_addr()?;
    let Boot { authority, predecessor, isolate, peers, stores, .. } = boot;
    let host =
        Process { listener, authority, predecessor, peers, stores, orders: Mutex::new(orders) };
    runtime.spawn(Isolate::new(host, attester).enforce(policy, isolate)?);
    write_line(&Notice::Listening { address, memory_locked: memory == Memory::Locked });
    Ok(runtime)
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    // Inherited by each connection: a principal that vanishes during a long run frees its place.
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

fn read_line<T: DeserializeOwned>() -> io::Result<T> {
    let mut line = String::new();
    io::stdin().lock().take(MAX_LINE_LEN).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// A host that does not listen is about to close the standard input too.
fn write_line(notice: &Notice) {
    let _ = serde_json::to_string(notice).map(|line| writeln!(io::stdout().lock(), "{line}"));
}

impl Host for Process {
    type Connection = TcpStream;

    async fn accept(&self) -> io::Result<TcpStream> {
        let (stream, _) = self.listener.accept().await?;
        stream.set_nodelay(true).map(|()| stream)
    }

    fn disk(&self, store: &GuestPath) -> io::Result<Arc<dyn Disk>> {
        let path = self.stores.get(store).ok_or(io::ErrorKind::NotFound)?;
        // An isolate outlives a `serve` that was killed by a moment.
        let until = Instant::now() + LOCK_PATIENCE;
        loop {
            match DiskFile::open(path, Access::Create) {
                Err(error)
                    if error.kind() == io::ErrorKind::WouldBlock && Instant::now() < until =>
                {
                    thread::sleep(Duration::from_millis(5))
                }
                opened => return Ok(Arc::new(opened?)),
            }
        }
    }

    async fn dial(&self, peer: Peer<'_>) -> io::Result<TcpStream> {
        let address = match peer {
            Peer::Authority => self.authority.as_ref(),
            Peer::Predecessor => self.predecessor.as_ref(),
            Peer::Isolate(name) => self.peers.get(name),
        };
        let address = address.ok_or_else(|| io::Error::other("the host gave no address"))?;
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true).map(|()| stream)
    }

    fn outside(&self) -> &dyn Outside {
        &System
    }

    async fn order(&self) -> Option<Order> {
        self.orders.lock().await.recv().await
    }

    fn notify(&self, notice: Notice) {
        write_line(&notice);
    }

    fn time(&self) -> SystemTime {
        SystemTime::now()
    }
}

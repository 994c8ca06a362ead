//! The isolate as a process of its own.
//!
//! It reads one [`Boot`] line from its standard input and writes one [`Booted`] line to its
//! standard output. It takes no arguments or environment, and keeps no log.

use std::{
    error::Error,
    io::{self, BufRead, Read, Write},
    process::ExitCode,
    thread,
    time::SystemTime,
};

use cloister_platform::Memory;
use cloister_policy::Policy;
use cloister_wire::boot::{Boot, Booted, MAX_LINE_LEN};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    runtime::{self, Runtime},
};

use crate::{Host, Isolate};

struct Process(TcpListener);

/// Serves until the standard input closes.
pub fn main() -> ExitCode {
    // A panic's message could quote a guest's data.
    std::panic::set_hook(Box::new(|panic| {
        if let Some(location) = panic.location() {
            let _ = writeln!(io::stderr(), "internal error in the isolate at {location}");
        }
    }));

    let (runtime, booted) = match boot() {
        Ok((runtime, booted)) => (Some(runtime), booted),
        Err(error) => (None, Booted::Failed(error.to_string())),
    };
    let reported =
        serde_json::to_string(&booted).is_ok_and(|line| writeln!(io::stdout(), "{line}").is_ok());
    let Some(runtime) = runtime.filter(|_| reported) else {
        return ExitCode::FAILURE;
    };
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    runtime.shutdown_background();
    ExitCode::SUCCESS
}

fn boot() -> Result<(Runtime, Booted), Box<dyn Error>> {
    let memory = cloister_platform::seclude()?;
    let mut line = String::new();
    io::stdin().lock().take(MAX_LINE_LEN).read_line(&mut line)?;
    let boot: Boot = serde_json::from_str(&line)?;
    let policy = Policy::parse(&boot.policy)?;
    let attester = cloister_platform::attester(boot.platform)?;

    let runtime = runtime::Builder::new_multi_thread()
        .worker_threads(thread::available_parallelism()?.get())
        .enable_all()
        .build()?;
    let _context = runtime.enter();
    let listener = listen(boot.listen)
        .map_err(|error| format!("cannot listen on {}: {error}", boot.listen))?;
    let address = listener.local_addr()?;
    runtime.spawn(Isolate::new(Process(listener), attester).enforce(policy)?);
    Ok((runtime, Booted::Listening { address, memory_locked: memory == Memory::Locked }))
}

fn listen(address: std::net::SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    // Inherited by each connection: a principal that vanishes during a long run frees its place.
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

impl Host for Process {
    type Connection = TcpStream;

    async fn accept(&self) -> io::Result<TcpStream> {
        let (stream, _) = self.0.accept().await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    fn time(&self) -> SystemTime {
        SystemTime::now()
    }
}

//! `put` and `get` of 1 GiB, beside TLS with nothing above it.

use std::{
    fs::{self, File},
    io::{BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    thread,
    time::Duration,
};

use cloister_policy::{Digest, Hasher};
use memmap2::{Advice, MmapMut};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};

use super::warm_memory;
use crate::{
    table::{Row, medians, seconds},
    world::{World, noise, status_field},
};

const SIZE: usize = 1 << 30;
const CHUNK: usize = 256 << 10;
const PEER: &str = "bare TLS";

/// A socket that is read in large pieces, as rustls does not do by itself.
struct Socket(BufReader<TcpStream>);

pub(super) fn measure() -> Vec<Row> {
    let mut world = super::world_in_memory();
    world.agree("[files]\n'/data' = { writers = ['acme'], readers = ['acme'] }");
    let data = noise(SIZE);
    world.write("data", &data);
    let digest = Digest::of(data);

    let [put, get, bare_put, bare_get, isolate_memory, client_memory] = medians(5, || {
        world.serve();
        let (put, put_memory) = timed_with_peak(&world, "put --again data /data");
        let (get, get_memory) = timed_with_peak(&world, "get /data copy");
        let isolate_memory = peak_mib(&world.isolate_process()).unwrap();
        world.stop();
        assert_eq!(Digest::of(fs::read(world.path("copy")).unwrap()), digest);
        fs::remove_file(world.path("copy")).unwrap();

        let mut kept = MmapMut::map_anon(SIZE).unwrap();
        kept.advise(Advice::HugePage).unwrap();
        warm_memory(2 * SIZE);
        let bare_put = seconds(|| bare_put(&world.path("data"), &mut kept, digest));
        warm_memory(2 * SIZE);
        let bare_get = seconds(|| bare_get(&kept, &world.path("copy")));
        fs::remove_file(world.path("copy")).unwrap();
        [put, get, bare_put, bare_get, isolate_memory, put_memory.max(get_memory)]
    });
    vec![
        Row::new("`put` of 1 GiB", 1024.0 / put, "MiB/s")
            .beside(PEER, 1024.0 / bare_put)
            .speedup_of(0.8),
        Row::new("`get` of 1 GiB", 1024.0 / get, "MiB/s")
            .beside(PEER, 1024.0 / bare_get)
            .speedup_of(0.8),
        Row::new("Peak memory of the isolate meanwhile", isolate_memory / 1024.0, "GiB")
            .under(1.15),
        Row::new("Peak memory of the client meanwhile", client_memory, "MiB").under(50.0),
    ]
}

fn timed_with_peak(world: &World, line: &str) -> (f64, f64) {
    warm_memory(2 * SIZE);
    let mut command = world.command(&format!("-k acme.key {line}"));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let process = PathBuf::from(format!("/proc/{}", child.id()));
    let watcher = thread::spawn(move || {
        let samples = std::iter::from_fn(|| {
            thread::sleep(Duration::from_millis(20));
            peak_mib(&process)
        });
        samples.last().unwrap()
    });
    (seconds(|| assert!(child.wait().unwrap().success())), watcher.join().unwrap())
}

pub(super) fn peak_mib(process: &Path) -> Option<f64> {
    Some(status_field(process, "VmHWM")?.parse::<f64>().ok()? / 1024.0)
}

/// Hashes the bytes and keeps them in huge pages.
fn bare_put(file: &Path, kept: &mut [u8], digest: Digest) {
    let send = |stream: &mut dyn Write| {
        let (mut file, mut chunk) = (File::open(file).unwrap(), vec![0; CHUNK]);
        while file.read_exact(&mut chunk).is_ok() {
            stream.write_all(&chunk).unwrap();
        }
    };
    over_tls(send, |stream| {
        let mut hasher = Hasher::default();
        for chunk in kept.chunks_mut(CHUNK) {
            stream.read_exact(chunk).unwrap();
            hasher.update(chunk);
        }
        assert_eq!(hasher.finish(), digest);
    });
}

/// Hashes nothing, since a get does not either.
fn bare_get(kept: &[u8], file: &Path) {
    over_tls(
        |stream| stream.write_all(kept).unwrap(),
        |stream| {
            let (mut file, mut chunk) = (File::create(file).unwrap(), vec![0; CHUNK]);
            for _ in 0..SIZE / CHUNK {
                stream.read_exact(&mut chunk).unwrap();
                file.write_all(&chunk).unwrap();
            }
        },
    );
}

fn over_tls(send: impl FnOnce(&mut dyn Write) + Send, receive: impl FnOnce(&mut dyn Read)) {
    let certified = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certified.cert.der().clone()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let client = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let server = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let mut server =
        server.with_single_cert(vec![certified.cert.into()], certified.signing_key.into()).unwrap();
    server.send_tls13_tickets = 0;

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let dialled = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut connection =
                ClientConnection::new(Arc::new(client), "localhost".try_into().unwrap()).unwrap();
            connection.set_buffer_limit(Some(CHUNK));
            let mut stream = StreamOwned::new(connection, Socket::new(dialled));
            send(&mut stream);
            stream.flush().unwrap();
        });
        let connection = ServerConnection::new(Arc::new(server)).unwrap();
        receive(&mut StreamOwned::new(connection, Socket::new(listener.accept().unwrap().0)));
    });
}

impl Socket {
    fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        Self(BufReader::with_capacity(CHUNK, stream))
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Socket {
    fn write(&mut self, data: &[u8]) -> std::io::Result<usize> {
        self.0.get_mut().write(data)
    }

    fn write_vectored(&mut self, data: &[std::io::IoSlice<'_>]) -> std::io::Result<usize> {
        self.0.get_mut().write_vectored(data)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

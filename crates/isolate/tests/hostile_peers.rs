//! Slow, silent and garbled connections, in virtual time.

use std::{
    io,
    time::{Duration, SystemTime},
};

use cloister_attest::{Expected, Timestamp, Verified};
use cloister_channel::{Connector, Identity, Session};
use cloister_isolate::{Host, Isolate};
use cloister_platform::InsecureDev;
use cloister_policy::Policy;
use proptest::prelude::*;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream, duplex},
    sync::{Mutex, mpsc},
    time::{self, Instant},
};

struct Wires(Mutex<mpsc::UnboundedReceiver<DuplexStream>>);

struct Bench {
    policy: Policy,
    principals: [Identity; 2],
    wires: mpsc::UnboundedSender<DuplexStream>,
}

type Connection = Session<DuplexStream, Verified>;

impl Host for Wires {
    type Connection = DuplexStream;

    async fn accept(&self) -> io::Result<DuplexStream> {
        self.0.lock().await.recv().await.ok_or(io::ErrorKind::NotConnected.into())
    }

    fn disk(
        &self,
        _: &cloister_policy::GuestPath,
    ) -> io::Result<std::sync::Arc<dyn cloister_isolate::Disk>> {
        Err(io::ErrorKind::NotFound.into())
    }

    async fn dial(&self, _: cloister_isolate::Peer<'_>) -> io::Result<DuplexStream> {
        Err(io::ErrorKind::NotConnected.into())
    }

    fn outside(&self) -> &dyn cloister_isolate::Outside {
        &cloister_isolate::System
    }

    async fn order(&self) -> Option<cloister_wire::boot::Order> {
        None
    }

    fn notify(&self, _: cloister_wire::boot::Notice) {}

    fn time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH
    }
}

impl Bench {
    fn start() -> Self {
        let principals = [Identity::ephemeral(), Identity::ephemeral()];
        let policy = Policy::parse(&format!(
            "version = 1\nname = 't'\n[trust.insecure_dev]\n[principals]\na.key = '{}'\nb.key = '{}'\n\
             [files]\n'/file' = {{ writers = ['a'], readers = ['a'] }}\n'/dir/' = {{ writers = ['a'] }}\n\
             [limits]\nconnections = 2\nfiles = '4MiB'",
            principals[0].id(),
            principals[1].id()
        ))
        .unwrap();
        let (wires, arrivals) = mpsc::unbounded_channel();
        tokio::spawn(
            Isolate::new(Wires(Mutex::new(arrivals)), Box::new(InsecureDev))
                .enforce(policy.clone(), None)
                .unwrap(),
        );
        Self { policy, principals, wires }
    }

    fn dial(&self) -> DuplexStream {
        let (near, far) = duplex(1 << 16);
        self.wires.send(far).unwrap();
        near
    }

    async fn attest(&self, identity: &Identity) -> Connection {
        let unverified = Connector::new(identity).connect(self.dial()).await.unwrap();
        unverified.verify(&Expected::of(&self.policy, Timestamp::from_unix(0)), None).await.unwrap()
    }

    async fn send(&self, request: impl AsRef<[u8]>) -> Connection {
        let mut connection = self.attest(&self.principals[0]).await;
        connection.write_all(request.as_ref()).await.unwrap();
        connection.flush().await.unwrap();
        connection
    }

    async fn status_for(&self, principal: usize) -> String {
        let mut connection = self.attest(&self.principals[principal]).await;
        connection
            .write_all(b"GET /v1/status HTTP/1.1\r\nconnection: close\r\n\r\n")
            .await
            .unwrap();
        until_closed(connection).await
    }
}

async fn until_closed(mut stream: impl AsyncRead + Unpin) -> String {
    let mut all = Vec::new();
    let _ = stream.read_to_end(&mut all).await;
    String::from_utf8_lossy(&all).into_owned()
}

/// Time runs as usual until here, since evidence comes from a thread that virtual time would outrun.
async fn seconds_until_dropped(stream: impl AsyncRead + Unpin) -> u64 {
    time::pause();
    let started = Instant::now();
    time::timeout(Duration::from_secs(3600), until_closed(stream)).await.unwrap();
    let waited = started.elapsed();
    time::resume();
    waited.as_secs()
}

#[tokio::test]
async fn strangers_are_dropped_on_a_deadline() {
    let bench = Bench::start();
    assert!(seconds_until_dropped(bench.dial()).await <= 10);

    let mut half_a_hello = bench.dial();
    half_a_hello.write_all(&[22, 3, 1, 2, 0, 1]).await.unwrap();
    assert!(seconds_until_dropped(half_a_hello).await <= 10);

    let mut garbage = bench.dial();
    garbage.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    assert_eq!(seconds_until_dropped(garbage).await, 0);

    assert!(seconds_until_dropped(bench.attest(&Identity::ephemeral()).await).await <= 10);
}

#[tokio::test]
async fn a_crowd_of_strangers_does_not_keep_a_principal_out() {
    let bench = Bench::start();
    let mut crowd: Vec<_> = (0..3000).map(|_| bench.dial()).collect();
    assert!(bench.status_for(0).await.starts_with("HTTP/1.1 200"));
    assert_eq!(seconds_until_dropped(crowd.swap_remove(0)).await, 0, "the oldest made room");
}

#[tokio::test]
async fn a_principal_uses_up_only_its_own_connections() {
    let bench = Bench::start();
    let held = [bench.send("").await, bench.send("").await];
    assert!(bench.status_for(0).await.contains("too_many_connections"));
    assert!(bench.status_for(1).await.starts_with("HTTP/1.1 200"));
    for connection in held {
        assert!(seconds_until_dropped(connection).await <= 60);
    }
    assert!(bench.status_for(0).await.starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn a_stalled_upload_is_dropped_and_leaves_nothing() {
    let bench = Bench::start();
    let stalled =
        bench.send("PUT /v1/files/file HTTP/1.1\r\ncontent-length: 3000000\r\n\r\nhalf").await;
    assert!(seconds_until_dropped(stalled).await <= 70);
    assert!(!bench.status_for(0).await.contains("present"));

    let again =
        "PUT /v1/files/file HTTP/1.1\r\nconnection: close\r\ncontent-length: 3000000\r\n\r\n";
    let answer = until_closed(bench.send(again.to_owned() + &"x".repeat(3_000_000)).await).await;
    assert!(answer.starts_with("HTTP/1.1 200"), "its quota is free again: {answer}");
}

#[tokio::test]
async fn a_reader_that_stops_reading_is_dropped() {
    let bench = Bench::start();
    let put = "PUT /v1/files/file HTTP/1.1\r\nconnection: close\r\ncontent-length: 3000000\r\n\r\n";
    until_closed(bench.send(put.to_owned() + &"x".repeat(3_000_000)).await).await;

    let mut reader = bench.send("GET /v1/files/file HTTP/1.1\r\n\r\n").await;
    reader.read_u8().await.unwrap();
    time::pause();
    time::sleep(Duration::from_secs(61)).await;
    assert!(until_closed(reader).await.len() < 1_000_000);
}

#[tokio::test]
async fn endless_requests_are_cut_off_at_a_limit() {
    let bench = Bench::start();
    let chunk = format!("10000\r\n{}\r\n", "x".repeat(0x10000));
    for (start, more, status) in [
        ("GET /v1/status HTTP/1.1\r\nx: ", "y".repeat(0x10000), "431"),
        ("PUT /v1/files/file HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n", chunk, "413"),
        (
            "PUT /v1/files/dir/ HTTP/1.1\r\ncontent-length: 999999999999999\r\n\r\n",
            String::new(),
            "413",
        ),
    ] {
        let mut connection = bench.send(start).await;
        for _ in 0..100 {
            let _ = connection.write_all(more.as_bytes()).await;
        }
        let _ = connection.shutdown().await;
        let answer = until_closed(connection).await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{answer}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn any_request_gets_an_answer(
        method in "GET|PUT|POST|DELETE",
        target in "/v1/(files|list|runs|status)(/(dir|file|\\.\\.|%2e%2e|%00|%ff|programs|)){0,3}(\\?round=(0|1|-1|4294967295))?",
        body in proptest::collection::vec(prop_oneof![Just(0u8), Just(b'/'), 0u8..9, any::<u8>()], 0..40),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let answer = runtime.block_on(async {
            let head = format!("{method} {target} HTTP/1.1\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
            until_closed(Bench::start().send([head.as_bytes(), &body].concat()).await).await
        });
        prop_assert!(answer.starts_with("HTTP/1.1 200") || answer.starts_with("HTTP/1.1 4"), "{answer}");
    }
}

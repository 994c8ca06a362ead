//! What attestation adds to a TLS handshake, with both ends in this process.

use std::{
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use cloister_attest::{Evidence, Expected, InstanceKey, ReportData, Subject};
use cloister_channel::{Acceptor, Connector, Identity, Prover, Unverified};
use cloister_platform::{Attester, InsecureDev};
use cloister_policy::Policy;
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::Builder,
    task::JoinSet,
};

use crate::table::{Row, cpu_time, medians};

struct SlowQuotes;

struct Bench {
    policy: Policy,
    connector: Connector,
    address: SocketAddr,
    attested: bool,
}

pub(super) fn measure() -> Vec<Row> {
    let one_thread = Builder::new_current_thread().enable_all().build().unwrap();
    let cpu_per_handshake = |attester| {
        one_thread.block_on(async {
            let (bench, started) = (Bench::serve(attester).await, cpu_time());
            for _ in 0..500 {
                bench.handshake().await;
            }
            (cpu_time() - started) * 1e6 / 500.0
        })
    };
    let [attested, plain] =
        medians(9, || [cpu_per_handshake(Some(Box::new(InsecureDev))), cpu_per_handshake(None)]);

    let rate = Builder::new_multi_thread().enable_all().build().unwrap().block_on(async {
        let (bench, started) =
            (Arc::new(Bench::serve(Some(Box::new(SlowQuotes))).await), Instant::now());
        let client = |bench: Arc<Bench>| async move {
            for _ in 0..40 {
                bench.handshake().await;
            }
        };
        (0..128).map(|_| client(bench.clone())).collect::<JoinSet<_>>().join_all().await;
        128.0 * 40.0 / started.elapsed().as_secs_f64()
    });
    vec![
        Row::new("CPU per attested handshake, both ends", attested, "µs")
            .beside("mutual TLS", plain)
            .speedup_of(1.0 / 1.3),
        Row::new("Attested handshakes, 128 clients, 50 ms quotes", rate, "/s").over(1000.0),
    ]
}

impl Bench {
    /// Without an attester, it is the same TLS handshake and nothing after it.
    async fn serve(attester: Option<Box<dyn Attester>>) -> Self {
        let policy = Policy::parse("version = 1\nname = 'bench'\n[trust.insecure_dev]").unwrap();
        let subject = Subject {
            policy: policy.digest(),
            isolate: String::new(),
            instance_key: InstanceKey([1; 32]),
        };
        let prover = attester.map(|attester| Arc::new(Prover::new(subject, attester).unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, attested) = (listener.local_addr().unwrap(), prover.is_some());
        let acceptor = Acceptor::new(&Identity::ephemeral());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (acceptor, prover) = (acceptor.clone(), prover.clone());
                tokio::spawn(async move {
                    stream.set_nodelay(true).unwrap();
                    let unverified = acceptor.accept(stream).await.unwrap();
                    if let Some(prover) = prover {
                        unverified.prove(&prover).await.unwrap();
                    }
                });
            }
        });
        Self { policy, connector: Connector::new(&Identity::ephemeral()), address, attested }
    }

    async fn handshake(&self) {
        let stream = TcpStream::connect(self.address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let unverified: Unverified<_> = self.connector.connect(stream).await.unwrap();
        if self.attested {
            unverified
                .verify(&Expected::of(&self.policy, SystemTime::now().into()), None)
                .await
                .unwrap();
        }
    }
}

impl Attester for SlowQuotes {
    fn attest(&mut self, data: &ReportData) -> io::Result<Evidence> {
        std::thread::sleep(Duration::from_millis(50));
        InsecureDev.attest(data)
    }
}

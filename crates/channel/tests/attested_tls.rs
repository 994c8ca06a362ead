//! Real TLS sessions, honest and not.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use cloister_attest::{
    Error as Refused, Evidence, Expected, InstanceKey, Purpose, ReportData, Subject, Timestamp,
};
use cloister_channel::{Acceptor, Connector, Error, Identity, NewKey, Prover, Unverified};
use cloister_platform::{Attester, InsecureDev};
use cloister_policy::Policy;
use rustls::{
    ClientConfig, HandshakeKind, NamedGroup, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex},
    join,
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

/// A stock TLS endpoint with a key that others may have too, as if it had been stolen.
struct Stock {
    key: String,
    certificate: String,
}

fn policy(name: &str) -> Policy {
    Policy::parse(&format!("version = 1\nname = '{name}'\n[trust.insecure_dev]")).unwrap()
}

fn expected(policy: &Policy) -> Expected<'_> {
    Expected::of(policy, Timestamp::from_unix(0))
}

fn prover_on(policy: &Policy, attester: impl Attester) -> Prover {
    let subject = Subject {
        policy: policy.digest(),
        isolate: String::new(),
        instance_key: InstanceKey([5; 32]),
    };
    Prover::new(subject, Box::new(attester)).unwrap()
}

async fn handshake() -> (Unverified<DuplexStream>, Unverified<DuplexStream>) {
    let (near, far) = duplex(1 << 16);
    let (connector, acceptor) =
        (Connector::new(&Identity::ephemeral()), Acceptor::new(&Identity::ephemeral()));
    let (client, server) = join!(connector.connect(near), acceptor.accept(far));
    (client.unwrap(), server.unwrap())
}

async fn read_frame(stream: &mut (impl AsyncReadExt + Unpin)) -> Vec<u8> {
    let mut json = vec![0; stream.read_u32().await.unwrap() as usize];
    stream.read_exact(&mut json).await.unwrap();
    frame(&json)
}

fn frame(json: &[u8]) -> Vec<u8> {
    [&(json.len() as u32).to_be_bytes(), json].concat()
}

impl Stock {
    fn new() -> Self {
        let certified = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        Self { key: certified.signing_key.serialize_pem(), certificate: certified.cert.pem() }
    }

    fn identity(&self) -> Identity {
        Identity::from_pem(&self.key, Some(&self.certificate)).unwrap()
    }

    fn credentials(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes()).unwrap();
        (vec![certificate], PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap())
    }

    fn connector(&self) -> TlsConnector {
        let (chain, key) = self.credentials();
        let mut roots = RootCertStore::empty();
        roots.add(chain[0].clone()).unwrap();
        let builder = ClientConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        );
        let builder =
            builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        Arc::new(builder.with_client_auth_cert(chain, key).unwrap()).into()
    }

    /// Dials a real server that has this same key.
    async fn dial(
        &self,
        connector: &TlsConnector,
    ) -> (client::TlsStream<DuplexStream>, Unverified<DuplexStream>) {
        let ((near, far), acceptor) = (duplex(1 << 16), Acceptor::new(&self.identity()));
        let (stock, server) =
            join!(connector.connect("localhost".try_into().unwrap(), near), acceptor.accept(far));
        (stock.unwrap(), server.unwrap())
    }

    /// Is dialled by a real client.
    async fn answer(&self) -> (Unverified<DuplexStream>, server::TlsStream<DuplexStream>) {
        let (chain, key) = self.credentials();
        let builder = ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        );
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let acceptor = TlsAcceptor::from(Arc::new(builder.with_single_cert(chain, key).unwrap()));
        let ((near, far), connector) = (duplex(1 << 16), Connector::new(&Identity::ephemeral()));
        let (client, stock) = join!(connector.connect(near), acceptor.accept(far));
        (client.unwrap(), stock.unwrap())
    }
}

#[tokio::test]
async fn either_side_or_both_can_be_asked() {
    let policy = policy("p");
    let (expected, prover) = (expected(&policy), prover_on(&policy, InsecureDev));

    let (client, server) = handshake().await;
    let (client, server) = join!(client.verify(&expected, None), server.prove(&prover));
    let (mut client, mut server) = (client.unwrap(), server.unwrap());
    assert_eq!(client.peer().subject().policy, policy.digest());
    client.write_u8(42).await.unwrap();
    assert_eq!(server.read_u8().await.unwrap(), 42);

    let (client, server) = handshake().await;
    let (client, server) = join!(client.prove(&prover), server.verify(&expected, None));
    assert!(client.is_ok() && server.is_ok());

    let (client, server) = handshake().await;
    let (client, server) =
        join!(client.verify(&expected, Some(&prover)), server.verify(&expected, Some(&prover)));
    assert!(client.is_ok() && server.is_ok());
}

#[tokio::test]
async fn a_server_refuses_a_client_under_another_policy_or_none() {
    let (ours, theirs) = (policy("ours"), policy("theirs"));
    let (expected, prover, other) =
        (expected(&ours), prover_on(&ours, InsecureDev), prover_on(&theirs, InsecureDev));

    let (client, server) = handshake().await;
    let (_, server) =
        join!(client.verify(&expected, Some(&other)), server.verify(&expected, Some(&prover)));
    assert!(matches!(server, Err(Error::Refused(Refused::WrongPolicy { .. }))));

    let (client, server) = handshake().await;
    let (client, server) =
        join!(client.verify(&expected, None), server.verify(&expected, Some(&prover)));
    assert!(matches!(client, Err(Error::CannotAttest)) && server.is_err());
}

/// The relay even has the server's TLS key, so only the exporter tells the two sessions apart.
#[tokio::test]
async fn evidence_relayed_between_two_real_sessions_is_refused() {
    let (policy, relay) = (policy("p"), Stock::new());
    let (expected, prover) = (expected(&policy), prover_on(&policy, InsecureDev));
    let ((victim, mut front), (mut back, server)) =
        (relay.answer().await, relay.dial(&relay.connector()).await);

    let relaying = async {
        back.write_all(&read_frame(&mut front).await).await.unwrap();
        let evidence = read_frame(&mut back).await;
        front.write_all(&evidence).await.unwrap();
        evidence
    };
    let (victim, server, evidence) =
        join!(victim.verify(&expected, None), server.prove(&prover), relaying);
    assert!(server.is_ok());
    assert!(matches!(victim, Err(Error::Refused(Refused::NotBound))));
    assert!(front.read_u8().await.is_err(), "nothing more is sent");

    let (later_victim, mut front) = relay.answer().await;
    front.write_all(&evidence).await.unwrap();
    assert!(
        matches!(
            later_victim.verify(&expected, None).await,
            Err(Error::Refused(Refused::NotBound))
        ),
        "nor replayed"
    );
}

/// Here even the key and the exporter are the same, so only the role tells the two ends apart.
#[tokio::test]
async fn evidence_reflected_to_its_maker_is_refused() {
    let (policy, mirror) = (policy("p"), Stock::new());
    let (expected, prover) = (expected(&policy), prover_on(&policy, InsecureDev));
    let (mut stream, server) = mirror.dial(&mirror.connector()).await;
    let reflecting = async {
        stream.write_all(&frame(br#"{"version":1,"wants_evidence":true}"#)).await.unwrap();
        let evidence = read_frame(&mut stream).await;
        stream.write_all(&evidence).await.unwrap();
    };
    let (server, ()) = join!(server.verify(&expected, Some(&prover)), reflecting);
    assert!(matches!(server, Err(Error::Refused(Refused::NotBound))));
}

#[tokio::test]
async fn a_server_without_evidence_gets_no_session() {
    let (policy, stock) = (policy("p"), Stock::new());
    for (answer, error) in [
        (frame(br#"{"version":1,"wants_evidence":false}"#), "gave no evidence"),
        (frame(br#"{"version":2,"wants_evidence":false}"#), "version 2"),
        (frame(b"{}"), "does not speak"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec(), "does not speak"),
    ] {
        let (client, mut server) = stock.answer().await;
        server.write_all(&answer).await.unwrap();
        assert!(
            client
                .verify(&expected(&policy), None)
                .await
                .err()
                .unwrap()
                .to_string()
                .contains(error)
        );
    }
}

#[tokio::test]
async fn the_handshake_is_post_quantum_never_resumed_and_unremarkable() {
    let (policy, stock) = (policy("p"), Stock::new());
    let (connector, prover) = (stock.connector(), prover_on(&policy, InsecureDev));
    for _ in 0..2 {
        let (mut stream, server) = stock.dial(&connector).await;
        stream.write_all(&frame(br#"{"version":1,"wants_evidence":true}"#)).await.unwrap();
        let _ = join!(server.prove(&prover), read_frame(&mut stream));
        let connection = stream.get_ref().1;
        assert_eq!(
            connection.negotiated_key_exchange_group().unwrap().name(),
            NamedGroup::X25519MLKEM768
        );
        assert_eq!(connection.handshake_kind(), Some(HandshakeKind::Full));
    }
    let (_, server) = stock.answer().await;
    assert_eq!(
        (server.get_ref().1.server_name(), server.get_ref().1.alpn_protocol()),
        (None, None)
    );
}

#[tokio::test]
async fn those_who_wait_together_share_a_quote() {
    struct Slow(Arc<AtomicUsize>);
    impl Attester for Slow {
        fn attest(&mut self, data: &ReportData) -> io::Result<Evidence> {
            self.0.fetch_add(1, Ordering::SeqCst);
            std::thread::sleep(Duration::from_millis(200));
            InsecureDev.attest(data)
        }
    }
    let (policy, quotes) = (policy("p"), Arc::new(AtomicUsize::new(0)));
    let prover = Arc::new(prover_on(&policy, Slow(quotes.clone())));
    let prove = |prover: Arc<Prover>| async move { prover.prove(&Purpose::Receipt).await.unwrap() };
    let attestations =
        (0..100).map(|_| prove(prover.clone())).collect::<JoinSet<_>>().join_all().await;

    assert!(attestations.iter().all(|it| it.verify(&expected(&policy), &Purpose::Receipt).is_ok()));
    assert!(quotes.load(Ordering::SeqCst) < 10);
}

#[test]
fn a_key_has_one_id_however_it_is_saved() {
    let new = NewKey::generate("a");
    let from_windows = format!("\u{feff}{}", new.key.replace('\n', "\r\n"));
    assert_eq!(Identity::from_pem(&from_windows, None).unwrap().id(), new.id);
    assert!(Identity::from_pem(&new.key, Some(&NewKey::generate("b").certificate)).is_err());
}

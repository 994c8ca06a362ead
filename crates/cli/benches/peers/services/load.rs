//! One thread of stock TLS clients, the same for every server.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use rustls::{
    ClientConfig, RootCertStore,
    client::Resumption,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    runtime::{Builder, Runtime},
    task::JoinSet,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::world::World;

const ROUND: Duration = Duration::from_secs(2);

pub(super) type Connection = BufReader<TlsStream<TcpStream>>;

#[derive(Clone)]
pub(super) struct Target {
    address: String,
    name: ServerName<'static>,
    tls: TlsConnector,
}

impl Target {
    /// It offers only what nginx has too, and calls with acme's key.
    pub(super) fn new(world: &World, address: &str, name: String, root: &str) -> Self {
        let provider = CryptoProvider {
            kx_groups: vec![aws_lc_rs::kx_group::X25519],
            cipher_suites: vec![aws_lc_rs::cipher_suite::TLS13_AES_256_GCM_SHA384],
            ..aws_lc_rs::default_provider()
        };
        let (mut roots, certificate) = (RootCertStore::empty(), |name| {
            CertificateDer::from_pem_file(world.path(name)).unwrap()
        });
        roots.add(certificate(root)).unwrap();
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap();
        let key = PrivateKeyDer::from_pem_file(world.path("acme.key")).unwrap();
        let mut config = builder
            .with_root_certificates(roots)
            .with_client_auth_cert(vec![certificate("acme.crt")], key)
            .unwrap();
        config.resumption = Resumption::disabled();
        Self {
            address: address.into(),
            name: name.try_into().unwrap(),
            tls: Arc::new(config).into(),
        }
    }

    pub(super) async fn connect(&self) -> Connection {
        let stream = TcpStream::connect(&self.address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        BufReader::new(self.tls.connect(self.name.clone(), stream).await.unwrap())
    }

    /// How many times a second `clients` get `answer_len` bytes for `request`.
    pub(super) fn rate(
        &self,
        clients: usize,
        keeps_alive: bool,
        request: &str,
        answer_len: usize,
    ) -> f64 {
        let started = Instant::now();
        let client = |_| {
            let (target, request) = (self.clone(), request.to_owned());
            async move {
                let (mut kept, mut count) = (None, 0_u32);
                while started.elapsed() < ROUND {
                    let mut connection = if let Some(connection) = kept {
                        connection
                    } else {
                        target.connect().await
                    };
                    assert_eq!(exchange(&mut connection, &request).await, answer_len);
                    (kept, count) = (keeps_alive.then_some(connection), count + 1);
                }
                count
            }
        };
        let counts = runtime()
            .block_on(async { (0..clients).map(client).collect::<JoinSet<_>>().join_all().await });
        f64::from(counts.iter().sum::<u32>()) / started.elapsed().as_secs_f64()
    }
}

pub(super) fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Returns the length of the answer's body, having read it.
pub(super) async fn exchange(connection: &mut Connection, request: &str) -> usize {
    connection.write_all(request.as_bytes()).await.unwrap();
    connection.flush().await.unwrap();
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(connection.read_line(&mut head).await.unwrap(), 0);
    }
    assert!(head.starts_with("HTTP/1.1 200"), "{head}");
    let len = head
        .to_ascii_lowercase()
        .lines()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    connection.read_exact(&mut vec![0; len.unwrap()]).await.unwrap()
}

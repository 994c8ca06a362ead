//! The TLS handshake: version 1.3, a hybrid post-quantum key exchange first, and no resumption or
//! early data, so that every session has secrets of its own for evidence to bind.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::{Arc, LazyLock},
};

use cloister_attest::Role;
use cloister_policy::Digest;
use parking_lot::RwLock;
use rustls::{
    ClientConfig, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        ClientHello, NoServerSessionStorage, ResolvesServerCert,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS13,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::{Buffered, Error, Identity, Unverified};

/// How much ciphertext may wait for the socket. More of it means fewer system calls.
const SEND_BUFFER: usize = 256 << 10;

pub(crate) static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::aws_lc_rs::default_provider()));

/// Starts sessions.
#[derive(Clone)]
pub struct Connector {
    tls: TlsConnector,
    own_key: Digest,
}

/// Takes sessions that others start.
#[derive(Clone)]
pub struct Acceptor {
    tls: TlsAcceptor,
    chains: Arc<Chains>,
    own_key: Digest,
}

/// The certificates for one key.
#[derive(Debug)]
struct Chains {
    usual: RwLock<Arc<CertifiedKey>>,
    by_name: RwLock<BTreeMap<String, Arc<CertifiedKey>>>,
}

impl Connector {
    /// Dials as `identity`.
    pub fn new(identity: &Identity) -> Self {
        let mut config = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_protocol_versions(&[&TLS13])
            .expect("the provider has TLS 1.3")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(HoldsItsKey))
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(
                identity.certified.clone(),
            )));
        config.resumption = Resumption::disabled();
        Self { tls: Arc::new(config).into(), own_key: identity.id() }
    }

    /// Does the TLS handshake over `io`. The caller sets the deadline.
    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        io: S,
    ) -> Result<Unverified<S>, Error> {
        // An address is not sent as a server name, and no name is checked: evidence stands in.
        let unnamed = ServerName::from(Ipv4Addr::UNSPECIFIED);
        let mut stream =
            self.tls.connect(unnamed, Buffered::new(io)).await.map_err(Error::Handshake)?;
        let connection = stream.get_mut().1;
        connection.set_buffer_limit(Some(SEND_BUFFER));
        let exporter = exporter(connection)?;
        Unverified::new(stream.into(), Role::Client, self.own_key, exporter)
    }
}

impl Acceptor {
    /// Answers as `identity`, and requires a certificate of every client.
    pub fn new(identity: &Identity) -> Self {
        let chains = Arc::new(Chains {
            usual: identity.certified.clone().into(),
            by_name: RwLock::default(),
        });
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_protocol_versions(&[&TLS13])
            .expect("the provider has TLS 1.3")
            .with_client_cert_verifier(Arc::new(HoldsItsKey))
            .with_cert_resolver(chains.clone());
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Self { tls: Arc::new(config).into(), chains, own_key: identity.id() }
    }

    /// Shows new handshakes the certificates of `identity`, which must have the same key.
    pub fn present(&self, identity: &Identity) {
        *self.chains.usual.write() = identity.certified.clone();
    }

    /// The same, for the clients that ask for one of `names`.
    pub fn present_as(&self, names: &BTreeSet<String>, identity: &Identity) {
        self.chains
            .by_name
            .write()
            .extend(names.iter().map(|name| (name.clone(), identity.certified.clone())));
    }

    /// Does the TLS handshake over `io`. The caller sets the deadline.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        io: S,
    ) -> Result<Unverified<S>, Error> {
        let mut stream = self.tls.accept(Buffered::new(io)).await.map_err(Error::Handshake)?;
        let connection = stream.get_mut().1;
        connection.set_buffer_limit(Some(SEND_BUFFER));
        let exporter = exporter(connection)?;
        Unverified::new(stream.into(), Role::Server, self.own_key, exporter)
    }
}

impl ResolvesServerCert for Chains {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let named = hello.server_name().and_then(|name| self.by_name.read().get(name).cloned());
        Some(named.unwrap_or_else(|| self.usual.read().clone()))
    }
}

/// RFC 5705 section 4 leaves labels that start with `EXPERIMENTAL` free for private use.
fn exporter<D>(connection: &rustls::ConnectionCommon<D>) -> Result<[u8; 32], Error> {
    connection
        .export_keying_material([0; 32], b"EXPERIMENTAL cloister attestation", None)
        .map_err(|error| Error::Handshake(std::io::Error::other(error)))
}

/// Checks that the peer holds the key in its certificate, and nothing else. Whose key that is gets
/// decided afterwards, by evidence or by the policy.
#[derive(Debug)]
struct HoldsItsKey;

/// The two verifier traits ask the same three questions.
macro_rules! check_handshake_signature {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            let algorithms = &PROVIDER.signature_verification_algorithms;
            verify_tls13_signature(message, certificate, signature, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            PROVIDER.signature_verification_algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for HoldsItsKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    check_handshake_signature!();
}

impl ClientCertVerifier for HoldsItsKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    check_handshake_signature!();
}

//! The records that follow the TLS handshake, in which each side may ask the other for evidence.
//!
//! The client says whether it wants evidence. The server answers, and says whether it wants some
//! too. If so, the client answers that, having first checked the server.
//!
//! An isolate that applies to an authority knows what it will be asked, and opens with its evidence
//! and the policy to judge that by. One that applies to its predecessor first asks for evidence.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use cloister_attest::{
    Attestation, Expected, PROTOCOL_VERSION, Purpose, Role, Timestamp, Verified,
};
use cloister_policy::{Digest, Name, Policy};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsStream;

use crate::{Buffered, Error, PeerKey, Prover, custody, frame};

/// Room for a hardware quote with its collateral.
const MAX_EVIDENCE_LEN: u32 = 1 << 20;
/// Room for that and a policy, with some escapes.
const MAX_APPLICATION_LEN: u32 = 3 << 20;
/// Room for a message that carries none.
const MAX_QUESTION_LEN: u32 = 1 << 10;

/// A finished TLS handshake. It has no way to carry application data:
///
/// ```compile_fail,E0599
/// use tokio::{io::AsyncWriteExt, net::TcpStream};
///
/// async fn leak(mut connection: cloister_channel::Unverified<TcpStream>) {
///     connection.write_all(b"secret").await;
/// }
/// ```
pub struct Unverified<S> {
    stream: TlsStream<Buffered<S>>,
    role: Role,
    own_key: Digest,
    peer_key: PeerKey,
    exporter: [u8; 32],
}

/// A connection that carries application data to a `Peer`: [`Verified`] or [`KeyOnly`].
pub struct Session<S, Peer> {
    stream: TlsStream<Buffered<S>>,
    peer_key: PeerKey,
    peer: Peer,
}

/// A peer that was not asked for evidence, and is known by its TLS key alone.
#[derive(Debug)]
pub struct KeyOnly;

/// What an applicant has come for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Errand {
    /// A certificate.
    #[default]
    Certificate,
    /// A conversation of [`custody`] messages.
    Stores,
}

/// An applicant that has been admitted.
pub struct Application<S> {
    /// The connection to it.
    pub session: Session<S, Verified>,
    /// The policy that it enforces.
    pub policy: Policy,
    /// What it has come for.
    pub errand: Errand,
}

/// Which service a connection is for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// Its name.
    pub service: Name,
    /// The program that calls, if the caller is an isolate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<Name>,
}

/// Who has connected to an isolate, and has been given its evidence or has not asked.
pub enum Arrival<S> {
    /// A principal, or anyone else who has no evidence to give, with the service that it asked for.
    /// If it did, it waits to be told whether it may.
    Client(Session<S, KeyOnly>, Option<Name>),
    /// A client that relies on the certificate, with the service that its server name spells.
    Stock(Session<S, KeyOnly>, Option<Name>),
    /// An isolate of the same policy, with the service that it asks for and the program that does.
    Program(Box<Session<S, Verified>>, Name, Name),
    /// Another isolate, which is about to apply.
    Applicant(Unverified<S>),
}

#[derive(Default, Serialize, Deserialize)]
struct Message {
    version: u32,
    wants_evidence: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    attestation: Option<Attestation>,
    /// In canonical form, from an applicant.
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<String>,
    /// From an applicant that wants more than a certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    errand: Option<Errand>,
    /// From a client that wants a service.
    #[serde(skip_serializing_if = "Option::is_none")]
    call: Option<Call>,
    /// Why an applicant is turned away.
    #[serde(skip_serializing_if = "Option::is_none")]
    refusal: Option<String>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Unverified<S> {
    /// Requires evidence that the peer is the `expected` isolate. `prover` answers if it asks too.
    pub async fn verify(
        mut self,
        expected: &Expected<'_>,
        prover: Option<&Prover>,
    ) -> Result<Session<S, Verified>, Error> {
        let peer = self.exchange(Some(expected), prover, None).await?.ok_or(Error::NoEvidence)?;
        Ok(self.into_session(peer))
    }

    /// The same, for a connection to one of its services. Its first message says whether that is allowed.
    pub async fn call(
        mut self,
        expected: &Expected<'_>,
        prover: Option<&Prover>,
        call: Call,
    ) -> Result<Session<S, Verified>, Error> {
        let peer =
            self.exchange(Some(expected), prover, Some(call)).await?.ok_or(Error::NoEvidence)?;
        Ok(self.into_session(peer))
    }

    /// Gives evidence to a peer that has none to give, such as a principal.
    pub async fn prove(mut self, prover: &Prover) -> Result<Session<S, KeyOnly>, Error> {
        self.exchange(None, Some(prover), None).await?;
        Ok(self.into_session(KeyOnly))
    }

    /// The same for an isolate of `policy`. Where that admits stock clients, one that names a service
    /// or starts to speak anything else is taken to rely on the certificate.
    pub async fn answer(
        mut self,
        prover: &Prover,
        policy: &Policy,
        at: Timestamp,
    ) -> Result<Arrival<S>, Error> {
        if policy.admits_stock_clients() {
            let TlsStream::Server(stream) = &self.stream else { return Err(Error::Malformed) };
            let label =
                stream.get_ref().1.server_name().and_then(|name| Some(name.split_once('.')?.0));
            let service = label
                .and_then(|label| policy.programs.get_key_value(label))
                .filter(|(_, it)| it.listen.is_some());
            // A message starts with its length, and no HTTP request with a zero.
            if service.is_some()
                || self.stream.fill_buf().await.map_err(Error::Exchange)?.first() != Some(&0)
            {
                return Ok(Arrival::Stock(
                    self.into_session(KeyOnly),
                    service.map(|(name, _)| name.clone()),
                ));
            }
        }
        let question = self.receive(MAX_QUESTION_LEN).await?;
        let is_program = question.call.as_ref().is_some_and(|call| call.program.is_some());
        let peer = self
            .answer_question(
                &question,
                is_program.then(|| Expected::of(policy, at)).as_ref(),
                Some(prover),
            )
            .await?;
        Ok(match (question.call, peer) {
            _ if question.errand == Some(Errand::Stores) => Arrival::Applicant(self),
            (Some(Call { service, program: Some(program) }), Some(peer)) => {
                Arrival::Program(self.into_session(peer).into(), service, program)
            }
            (call, _) => Arrival::Client(self.into_session(KeyOnly), call.map(|call| call.service)),
        })
    }

    /// Applies to an authority, with evidence and the canonical form of the policy.
    pub async fn apply(
        mut self,
        prover: &Prover,
        policy: &str,
        errand: Errand,
    ) -> Result<Session<S, KeyOnly>, Error> {
        self.send_application(prover, policy, errand).await?;
        Ok(self.into_session(KeyOnly))
    }

    /// Applies for the stores of the `expected` isolate, once that has proved itself.
    pub async fn apply_to(
        mut self,
        expected: &Expected<'_>,
        prover: &Prover,
        policy: &str,
    ) -> Result<Session<S, Verified>, Error> {
        self.send(Message {
            wants_evidence: true,
            errand: Some(Errand::Stores),
            ..Message::default()
        })
        .await?;
        let answer = self.receive(MAX_EVIDENCE_LEN).await?;
        let peer = self.appraise(Some(expected), &answer)?.ok_or(Error::NoEvidence)?;
        self.send_application(prover, policy, Errand::Stores).await?;
        Ok(self.into_session(peer))
    }

    /// Hears an application. `serves` may object to the policy before any evidence is looked at, and
    /// the evidence is then judged by that policy, whose digest is computed here.
    pub async fn admit(
        mut self,
        at: Timestamp,
        serves: impl FnOnce(&Policy) -> Result<(), String>,
    ) -> Result<Application<S>, Error> {
        let application = self.receive(MAX_APPLICATION_LEN).await?;
        let judge = || {
            let policy =
                Policy::from_canonical_form(application.policy.as_deref().ok_or(Error::Malformed)?);
            let policy = policy
                .map_err(|error| Error::Declined(format!("the policy is not valid: {error}")))?;
            serves(&policy).map_err(Error::Declined)?;
            let isolate = self
                .appraise(Some(&Expected::of(&policy, at)), &application)?
                .ok_or(Error::NoEvidence)?;
            Ok((isolate, policy))
        };
        let judged: Result<_, Error> = judge();
        let refusal = judged.as_ref().err().map(|error| match error {
            Error::Declined(reason) => reason.clone(),
            other => other.to_string(),
        });
        let told = self.send(Message { refusal, ..Message::default() }).await;
        let (isolate, policy) = judged?;
        let errand = application.errand.unwrap_or_default();
        told.map(|()| Application { session: self.into_session(isolate), policy, errand })
    }

    pub(crate) fn new(
        stream: TlsStream<Buffered<S>>,
        role: Role,
        own_key: Digest,
        exporter: [u8; 32],
    ) -> Result<Self, Error> {
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        let peer_key = PeerKey::new(chain).map_err(|_| Error::Malformed)?;
        Ok(Self { stream, role, own_key, peer_key, exporter })
    }

    fn into_session<Peer>(self, peer: Peer) -> Session<S, Peer> {
        Session { stream: self.stream, peer_key: self.peer_key, peer }
    }

    fn own_purpose(&self) -> Purpose {
        Purpose::Session { role: self.role, tls_key: self.own_key, exporter: self.exporter }
    }

    async fn exchange(
        &mut self,
        expected: Option<&Expected<'_>>,
        prover: Option<&Prover>,
        call: Option<Call>,
    ) -> Result<Option<Verified>, Error> {
        match self.role {
            Role::Client => {
                self.send(Message {
                    wants_evidence: expected.is_some(),
                    call,
                    ..Message::default()
                })
                .await?;
                let answer = self.receive(MAX_EVIDENCE_LEN).await?;
                let server = self.appraise(expected, &answer)?;
                if let Some(attestation) = self.attest_if_asked(&answer, prover).await? {
                    self.send(Message { attestation: Some(attestation), ..Message::default() })
                        .await?;
                }
                Ok(server)
            }
            Role::Server => {
                let question = self.receive(MAX_QUESTION_LEN).await?;
                self.answer_question(&question, expected, prover).await
            }
        }
    }

    async fn answer_question(
        &mut self,
        question: &Message,
        expected: Option<&Expected<'_>>,
        prover: Option<&Prover>,
    ) -> Result<Option<Verified>, Error> {
        let attestation = self.attest_if_asked(question, prover).await?;
        self.send(Message {
            wants_evidence: expected.is_some(),
            attestation,
            ..Message::default()
        })
        .await?;
        if expected.is_none() {
            return Ok(None);
        }
        let answer = self.receive(MAX_EVIDENCE_LEN).await?;
        self.appraise(expected, &answer)
    }

    async fn send_application(
        &mut self,
        prover: &Prover,
        policy: &str,
        errand: Errand,
    ) -> Result<(), Error> {
        let (attestation, policy) =
            (Some(prover.prove(&self.own_purpose()).await?), Some(policy.into()));
        let errand = Some(errand).filter(|errand| *errand != Errand::default());
        self.send(Message { attestation, policy, errand, ..Message::default() }).await?;
        self.receive(MAX_EVIDENCE_LEN)
            .await?
            .refusal
            .map_or(Ok(()), |reason| Err(Error::Declined(reason)))
    }

    async fn attest_if_asked(
        &mut self,
        message: &Message,
        prover: Option<&Prover>,
    ) -> Result<Option<Attestation>, Error> {
        if !message.wants_evidence {
            return Ok(None);
        }
        let purpose = self.own_purpose();
        prover.ok_or(Error::CannotAttest)?.prove(&purpose).await.map(Some)
    }

    fn appraise(
        &self,
        expected: Option<&Expected<'_>>,
        message: &Message,
    ) -> Result<Option<Verified>, Error> {
        let Some(expected) = expected else {
            return Ok(None);
        };
        let role = match self.role {
            Role::Client => Role::Server,
            Role::Server => Role::Client,
        };
        let purpose =
            Purpose::Session { role, tls_key: self.peer_key.id(), exporter: self.exporter };
        let attestation = message.attestation.as_ref().ok_or(Error::NoEvidence)?;
        Ok(Some(attestation.verify(expected, &purpose)?))
    }

    async fn send(&mut self, message: Message) -> Result<(), Error> {
        frame::send(&mut self.stream, &Message { version: PROTOCOL_VERSION, ..message }).await
    }

    async fn receive(&mut self, limit: u32) -> Result<Message, Error> {
        let message: Message = frame::receive(&mut self.stream, limit).await?;
        if message.version != PROTOCOL_VERSION {
            // Lets a later client say which of the two needs an upgrade.
            let _ = self.send(Message::default()).await;
            return Err(Error::Version { ours: PROTOCOL_VERSION, theirs: message.version });
        }
        Ok(message)
    }
}

impl<S, Peer> Session<S, Peer> {
    /// What is known about the peer.
    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    /// The key that the peer holds.
    pub fn peer_key(&self) -> &PeerKey {
        &self.peer_key
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin, Peer> Session<S, Peer> {
    /// Sends a message, such as those of [`custody`].
    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), Error> {
        frame::send(&mut self.stream, message).await
    }

    /// Waits for one.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        frame::receive(&mut self.stream, custody::MAX_LEN).await
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin, Peer: Unpin> AsyncRead for Session<S, Peer> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin, Peer: Unpin> AsyncWrite for Session<S, Peer> {
    crate::delegate_writes!(stream);
}

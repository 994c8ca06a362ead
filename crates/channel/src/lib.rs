//! Attested TLS: an ordinary TLS 1.3 handshake, and then evidence that is bound to it.
//!
//! A handshake yields an [`Unverified`] connection, which cannot be read or written. It becomes a
//! [`Session`] only through the exchange of evidence, and the session's type says what is known
//! about the peer.

#![forbid(unsafe_code)]

pub mod custody;

mod approval;
mod buffered;
mod error;
mod exchange;
mod frame;
mod identity;
mod lobby;
mod prover;
mod roster;
mod tls;

pub use approval::{Approval, ApprovalError, Approvals, Consent, Predecessor};
pub use buffered::Buffered;
pub use error::Error;
pub use exchange::{Application, Arrival, Call, Errand, KeyOnly, Session, Unverified};
pub use identity::{Identity, KeyError, NewKey, PeerKey};
pub use lobby::Lobby;
pub use prover::Prover;
pub use roster::Roster;
pub use tls::{Acceptor, Connector};

//! Why no session came about.

use std::io;

/// A failure of the handshake or of the exchange of evidence.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the TLS handshake failed: {0}")]
    Handshake(io::Error),

    #[error("the connection ended before evidence was exchanged: {0}")]
    Exchange(io::Error),

    #[error("the peer does not speak attested TLS")]
    Malformed,

    #[error("the peer speaks version {theirs} of attested TLS, and this is version {ours}")]
    Version { ours: u32, theirs: u32 },

    #[error("the peer gave no evidence")]
    NoEvidence,

    #[error("the peer asks for evidence, and this side is not an isolate")]
    CannotAttest,

    #[error("the platform gave no evidence: {0}")]
    Attester(String),

    #[error("it refuses: {0}")]
    Declined(String),

    #[error(transparent)]
    Refused(#[from] cloister_attest::Error),
}

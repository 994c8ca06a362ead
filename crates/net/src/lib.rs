//! The network that a guest can touch.
//!
//! A [`Network`] reaches the destinations that one program was granted, and does the TLS to them. A
//! [`Listener`] hands it the connections of its callers. Neither gives out anything of the
//! operating system's, and no name leaves but those in the grants.

#![forbid(unsafe_code)]

mod caller;
mod datagrams;
mod grants;
mod http;
mod inbound;
mod network;
mod outside;
mod socket;
mod tls;

use std::io::{self, ErrorKind};

use bytes::Bytes;
pub use caller::{Caller, Callers};
pub use datagrams::DatagramSocket;
use http_body_util::combinators::UnsyncBoxBody;
pub use inbound::{Listener, Stuck, plain_response, serve_http};
pub use network::{Network, Settings};
pub use outside::{Datagrams, Outside, Pending, Stream, System};
pub use socket::Socket;

/// The body of a request or a response.
pub type Body = UnsyncBoxBody<Bytes, Error>;

type Result<T> = std::result::Result<T, Error>;

/// Why a guest's connection or request fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the policy does not grant that")]
    Denied,
    #[error("the program has as many connections as it may")]
    TooMany,
    #[error("the peer's certificate is not trusted for that name")]
    Certificate,
    #[error("{0}")]
    Io(ErrorKind),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => Self::Certificate,
            _ => Self::Io(error.kind()),
        }
    }
}

impl From<hyper::Error> for Error {
    fn from(error: hyper::Error) -> Self {
        Self::Io(if error.is_parse() { ErrorKind::InvalidData } else { ErrorKind::ConnectionReset })
    }
}

impl From<Error> for ErrorKind {
    fn from(error: Error) -> Self {
        match error {
            Error::Denied => Self::PermissionDenied,
            Error::TooMany => Self::ResourceBusy,
            // What a TLS stream gives when it is cut short must not pass for its end.
            Error::Certificate | Error::Io(Self::UnexpectedEof | Self::InvalidData) => {
                Self::ConnectionAborted
            }
            Error::Io(kind) => kind,
        }
    }
}

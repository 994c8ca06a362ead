//! Where a program may connect to.

use std::{fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;

use crate::{
    Name,
    text::{ValueError, string_value},
};

/// One entry of `connect`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    /// HTTP requests, which the runtime sends over TLS. The prefix is empty, or has no slash at its end.
    Https(Endpoint, String),
    /// A socket, which the runtime wraps in TLS.
    Tls(Endpoint),
    /// A socket that the host can read.
    InsecureTcp(Endpoint),
    /// Datagrams that the host can read.
    InsecureUdp(Endpoint),
    /// A service of the same policy, in whichever isolate has it.
    Isolate(Name),
}

/// A host and a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the type says it")]
pub struct Endpoint {
    pub hosts: Hosts,
    pub port: u16,
}

/// One host by its name, or some by their addresses.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hosts {
    /// A DNS name, in lower case.
    Named(String),
    /// A range, which may be one address.
    Range(IpNet),
}

impl Destination {
    /// Where it is, unless it is a service.
    pub fn endpoint(&self) -> Option<&Endpoint> {
        match self {
            Self::Https(endpoint, _)
            | Self::Tls(endpoint)
            | Self::InsecureTcp(endpoint)
            | Self::InsecureUdp(endpoint) => Some(endpoint),
            Self::Isolate(_) => None,
        }
    }

    /// Whether the host can read what is sent.
    pub fn is_insecure(&self) -> bool {
        matches!(self, Self::InsecureTcp(_) | Self::InsecureUdp(_))
    }
}

impl Endpoint {
    /// `host` is a name in lower case, or an address.
    pub fn covers(&self, host: &str, port: u16) -> bool {
        port == self.port
            && match &self.hosts {
                Hosts::Named(name) => name == host,
                Hosts::Range(range) => {
                    host.parse().is_ok_and(|address: IpAddr| range.contains(&address))
                }
            }
    }

    /// Whether some host and port is both this one's and `other`'s.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.port == other.port
            && match (&self.hosts, &other.hosts) {
                (Hosts::Range(one), Hosts::Range(other)) => {
                    one.contains(other) || other.contains(one)
                }
                (one, other) => one == other,
            }
    }

    fn parse(text: &str, usual_port: Option<u16>, ranges: bool) -> Result<Self, &'static str> {
        let (host, port) = match text.rsplit_once(':').filter(|(_, port)| !port.contains(']')) {
            Some((host, port)) => (host, port.parse().ok().filter(|port| *port > 0)),
            None => (text, usual_port),
        };
        let port = port.ok_or("a destination with a port: end its host with one, as in `:443`")?;
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let address = bracketed.or((!host.contains(':')).then_some(host)).unwrap_or_default();
        let hosts = match (address.parse::<IpAddr>(), address.parse::<IpNet>()) {
            (Ok(address), _) => Hosts::Range(address.into()),
            (_, Ok(range)) if ranges && range.trunc() == range => Hosts::Range(range),
            (_, Ok(_)) => {
                return Err(
                    "a destination: a range starts at its first address, and only insecure ones take one",
                );
            }
            _ if rustls_pki_types::DnsName::try_from(host).is_ok() && !host.ends_with('.') => {
                Hosts::Named(host.to_ascii_lowercase())
            }
            _ => {
                return Err(
                    "a destination: its host is a whole DNS name, an IPv4 address, or an IPv6 address in brackets",
                );
            }
        };
        Ok(Self { hosts, port })
    }
}

impl FromStr for Destination {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let bare = rest.strip_suffix('/').unwrap_or(rest);
        match scheme.to_ascii_lowercase().as_str() {
            "https" => {
                let (endpoint, prefix) = bare.split_at(bare.find('/').unwrap_or(bare.len()));
                let is_plain = |part: &str| !matches!(part, "" | "." | "..") && part.chars().all(|c| c.is_ascii_alphanumeric() || "-._~@:+=,".contains(c));
                match prefix.split('/').skip(1).all(is_plain) {
                    true => Endpoint::parse(endpoint, Some(443), false).map(|endpoint| Self::Https(endpoint, prefix.into())),
                    false => Err("a destination: its prefix is a plain path, without `..`, `%`, `*` or a query"),
                }
            }
            "tls" => Endpoint::parse(bare, None, false).map(Self::Tls),
            "insecure_tcp" => Endpoint::parse(bare, None, true).map(Self::InsecureTcp),
            "insecure_udp" => Endpoint::parse(bare, None, true).map(Self::InsecureUdp),
            "isolate" => return bare.parse().map(Self::Isolate),
            "http" | "tcp" | "udp" => Err("a destination: the host could read that, so write `insecure_tcp://` or `insecure_udp://` with a port"),
            _ => Err("a destination: start it with `https://`, `tls://`, `insecure_tcp://`, `insecure_udp://` or `isolate://`"),
        }
        .map_err(|expected| ValueError::new(text, expected))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Https(Endpoint { hosts, port: 443 }, prefix) => {
                write!(f, "https://{hosts}{prefix}")
            }
            Self::Https(Endpoint { hosts, port }, prefix) => {
                write!(f, "https://{hosts}:{port}{prefix}")
            }
            Self::Tls(Endpoint { hosts, port }) => write!(f, "tls://{hosts}:{port}"),
            Self::InsecureTcp(Endpoint { hosts, port }) => {
                write!(f, "insecure_tcp://{hosts}:{port}")
            }
            Self::InsecureUdp(Endpoint { hosts, port }) => {
                write!(f, "insecure_udp://{hosts}:{port}")
            }
            Self::Isolate(service) => write!(f, "isolate://{service}"),
        }
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            Self::Range(range) => {
                let is_one = range.prefix_len() == range.max_prefix_len();
                let text = if is_one { range.addr().to_string() } else { range.to_string() };
                if range.addr().is_ipv6() { write!(f, "[{text}]") } else { f.write_str(&text) }
            }
        }
    }
}

string_value!(Destination, Destination::to_string, "^[A-Za-z_]+://");

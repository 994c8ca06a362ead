//! What one program's `connect` allows. Nothing here does I/O.

use std::net::{IpAddr, Ipv4Addr};

use cloister_policy::{Destination, Hosts, Name, SERVICE_DOMAIN};
use percent_encoding::percent_decode;

use crate::{Error, Result};

/// Where the addresses that stand for names start. No network routes 240.0.0.0/4.
const FIRST_ALIAS: u32 = Ipv4Addr::new(240, 0, 0, 1).to_bits();
/// A server behind a few proxies may undo percent-encoding that many times.
const MAX_DECODINGS: usize = 4;

pub(crate) struct Grants {
    destinations: Vec<Destination>,
    /// The names that a guest may look up, each at the index of its alias.
    names: Vec<String>,
}

/// A connection that the grants allow. Only they make one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Route {
    /// A name from the grants, or an address.
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) wrapping: Wrapping,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Wrapping {
    None,
    Tls,
    /// TLS, with nothing in it but requests that have been checked one by one.
    Requests,
    Service(Name),
}

impl Grants {
    pub(crate) fn new(destinations: Vec<Destination>) -> Self {
        let name = |destination: &Destination| match destination {
            Destination::Isolate(service) => Some(format!("{service}{SERVICE_DOMAIN}")),
            other => match &other.endpoint()?.hosts {
                Hosts::Named(name) => Some(name.clone()),
                Hosts::Range(_) => None,
            },
        };
        Self { names: destinations.iter().filter_map(name).collect(), destinations }
    }

    /// An address as it is, or the alias of a granted name. wasi-libc asks for `localhost` before it binds.
    pub(crate) fn resolve(&self, name: &str) -> Option<IpAddr> {
        let name = canonical(name);
        let alias = || {
            self.names
                .iter()
                .position(|known| *known == name)
                .map(|index| Ipv4Addr::from(FIRST_ALIAS + index as u32).into())
        };
        name.parse()
            .ok()
            .or_else(alias)
            .or((name == "localhost").then_some(Ipv4Addr::LOCALHOST.into()))
    }

    /// The name that `address` stands for, or else the address.
    pub(crate) fn host_at(&self, address: IpAddr) -> String {
        let named = match address.to_canonical() {
            IpAddr::V4(alias) => self.names.get(alias.to_bits().wrapping_sub(FIRST_ALIAS) as usize),
            IpAddr::V6(_) => None,
        };
        named.cloned().unwrap_or_else(|| address.to_canonical().to_string())
    }

    /// Port 80 of a host also leads to its `https://` on 443, since that is where plain HTTP goes.
    pub(crate) fn stream(&self, host: &str, port: u16) -> Result<Route> {
        let host = canonical(host);
        let wrapping_at = |port| {
            self.destinations.iter().find_map(|destination| match destination {
                Destination::Isolate(name)
                    if host.strip_suffix(SERVICE_DOMAIN) == Some(name.as_str()) =>
                {
                    Some(Wrapping::Service(name.clone()))
                }
                _ if !destination.endpoint()?.covers(&host, port) => None,
                Destination::Https(..) => Some(Wrapping::Requests),
                Destination::Tls(_) => Some(Wrapping::Tls),
                Destination::InsecureTcp(_) => Some(Wrapping::None),
                _ => None,
            })
        };
        match wrapping_at(port) {
            Some(wrapping) => Ok(Route { host, port, wrapping }),
            None if port == 80 && wrapping_at(443) == Some(Wrapping::Requests) => {
                Ok(Route { host, port: 443, wrapping: Wrapping::Requests })
            }
            None => Err(Error::Denied),
        }
    }

    pub(crate) fn allow_datagrams(&self, host: &str, port: u16) -> Result<()> {
        let mut all = self.destinations.iter();
        all.any(|it| matches!(it, Destination::InsecureUdp(to) if to.covers(host, port)))
            .then_some(())
            .ok_or(Error::Denied)
    }

    /// Whether a request for `path`, without its query, may take `route`.
    pub(crate) fn allow_request(&self, route: &Route, path: &str) -> Result<()> {
        let allows = |destination: &Destination| match destination {
            Destination::Https(to, prefix) => {
                to.covers(&route.host, route.port) && is_within(path, prefix)
            }
            _ => false,
        };
        (route.wrapping != Wrapping::Requests || self.destinations.iter().any(allows))
            .then_some(())
            .ok_or(Error::Denied)
    }
}

fn canonical(host: &str) -> String {
    let host = host.trim_matches(['[', ']']).trim_end_matches('.');
    host.parse().map_or_else(
        |_| host.to_ascii_lowercase(),
        |address: IpAddr| address.to_canonical().to_string(),
    )
}

/// Servers differ in what they take for `..`, so whatever any might is refused.
fn is_within(path: &str, prefix: &str) -> bool {
    let Some(rest) =
        path.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'))
    else {
        return false;
    };
    let decoded = (0..MAX_DECODINGS)
        .fold(rest.as_bytes().to_vec(), |bytes, _| percent_decode(&bytes).collect());
    let is_settled = percent_decode(&decoded).eq(decoded.iter().copied());
    // Unicode normalisation turns these into dots and slashes.
    let is_disguised = |c: char| {
        c.is_control()
            || "\u{2024}\u{2025}\u{2026}\u{fe30}\u{fe52}\u{fe68}\u{ff05}\u{ff0e}\u{ff0f}\u{ff3c}"
                .contains(c)
    };
    let climbs =
        |part: &str| part.contains("..") && part.chars().all(|c| matches!(c, '.' | ' ' | '+'));
    let is_plain = |text: &str| {
        !text.contains(is_disguised)
            && !text.contains("%u")
            && !text.contains("%U")
            && !text.split(['/', '\\', ';', '?', '#']).any(climbs)
    };
    prefix.is_empty() || (is_settled && str::from_utf8(&decoded).is_ok_and(is_plain))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn grants(list: &str) -> Grants {
        Grants::new(list.split(' ').map(|it| it.parse().unwrap()).collect())
    }

    #[test]
    fn only_granted_names_and_addresses_lead_anywhere() {
        let grants = grants(
            "https://api.example/v1 tls://db.example:5432 insecure_tcp://10.0.0.0/8:80 insecure_udp://[fd00::/8]:53 isolate://vault",
        );
        let through_lookup = |name, port| {
            grants
                .stream(&grants.host_at(grants.resolve(name).unwrap()), port)
                .map(|route| (route.port, route.wrapping))
        };
        assert_eq!(through_lookup("API.example.", 80), Ok((443, Wrapping::Requests)));
        assert_eq!(through_lookup("db.example", 5432), Ok((5432, Wrapping::Tls)));
        assert_eq!(through_lookup("::ffff:10.1.2.3", 80), Ok((80, Wrapping::None)));
        assert_eq!(
            through_lookup("vault.cloister.internal", 7),
            Ok((7, Wrapping::Service("vault".parse().unwrap())))
        );
        for (name, port) in [
            ("db.example", 443),
            ("api.example", 8443),
            ("11.0.0.1", 80),
            ("fd00::1", 53),
            ("240.0.0.99", 443),
        ] {
            assert_eq!(through_lookup(name, port), Err(Error::Denied), "{name}");
        }
        assert_eq!(
            ["secret.api.example", "example", "", "other.cloister.internal"]
                .map(|name| grants.resolve(name)),
            [None; 4]
        );
        assert_eq!(
            [grants.allow_datagrams("fd00::1", 53), grants.allow_datagrams("10.0.0.1", 80)],
            [Ok(()), Err(Error::Denied)]
        );
    }

    #[test]
    fn odd_paths_do_not_leave_a_prefix() {
        for path in ["/v1", "/v1/", "/v1/a..b/c.", "/v1/a%2Fb", "/v1/caf%C3%A9", "/v1/100%25"] {
            assert!(is_within(path, "/v1"), "{path}");
        }
        for tail in [
            "0",
            "%2f..",
            "/..",
            "/../x",
            "/%2e%2E/x",
            "/.%252e/x",
            "/..%2fx",
            "/..%5cx",
            "/..;/x",
            "/..%20/x",
            "/%c0%ae%c0%ae/x",
            "/%u002e%u002e/x",
            "/%ef%bc%8e%ef%bc%8e/x",
            "/x%00",
            "/%2525252525252e",
        ] {
            assert!(!is_within(&format!("/v1{tail}"), "/v1"), "{tail}");
        }
    }

    proptest! {
        /// The model is a server that decodes some number of times and then resolves dots.
        #[test]
        fn what_is_allowed_stays_inside_for_a_careless_server(tail in "(/|\\\\|\\.|%2e|%2f|%25|2e|a|;){0,12}", decodings in 0..4) {
            let path = format!("/v1{tail}");
            let decoded = (0..decodings).fold(path.clone(), |path, _| percent_decode(path.as_bytes()).decode_utf8_lossy().into());
            let mut stack = Vec::new();
            for part in decoded.split(['/', '\\']).map(|part| part.split(';').next().unwrap()) {
                match part {
                    ".." => drop(stack.pop()),
                    "" | "." => {}
                    name => stack.push(name),
                }
            }
            prop_assert!(!is_within(&path, "/v1") || stack.first() == Some(&"v1"), "{}", path);
        }
    }
}

//! Finds the principal behind a TLS key.

use std::collections::HashMap;

use cloister_attest::Timestamp;
use cloister_policy::{Credential, Digest, Name, Policy};
use rustls::pki_types::TrustAnchor;
use webpki::KeyUsage;

use crate::PeerKey;

/// The principals of a policy, by their credentials.
#[derive(Debug)]
pub struct Roster {
    keys: HashMap<Digest, Name>,
    fleets: Vec<(Name, TrustAnchor<'static>)>,
}

impl Roster {
    /// Indexes `[principals]`.
    pub fn of(policy: &Policy) -> Self {
        let mut roster = Self { keys: HashMap::new(), fleets: Vec::new() };
        for (name, principal) in &policy.principals {
            match &principal.credential {
                Credential::Key(id) => drop(roster.keys.insert(*id, name.clone())),
                Credential::Ca(authority) => {
                    let der = authority.0.as_slice().into();
                    let anchor = webpki::anchor_from_trusted_cert(&der);
                    roster.fleets.extend(anchor.map(|anchor| (name.clone(), anchor.to_owned())));
                }
            }
        }
        roster
    }

    /// The principal that has this very key, or else the one fleet whose CA certifies it at `now`.
    pub fn identify(&self, peer: &PeerKey, now: Timestamp) -> Option<&Name> {
        if let Some(name) = self.keys.get(&peer.id()) {
            return Some(name);
        }
        let mut fleets = self
            .fleets
            .iter()
            .filter(|(_, anchor)| peer.under(anchor, KeyUsage::client_auth(), now).is_some());
        match (fleets.next(), fleets.next()) {
            (Some((name, _)), None) => Some(name),
            _ => None,
        }
    }
}

//! Gives each principal its own connections, so that none can crowd out another.

use std::{collections::BTreeMap, sync::Arc};

use cloister_attest::Timestamp;
use cloister_channel::{PeerKey, Roster};
use cloister_policy::{Name, Policy};
use cloister_wire::Refusal;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) struct Admission {
    roster: Roster,
    limit: u32,
    seats: BTreeMap<Name, Arc<Semaphore>>,
}

/// One of a principal's connections.
pub(crate) struct Seat {
    pub(crate) principal: Name,
    _permit: OwnedSemaphorePermit,
}

impl Admission {
    pub(crate) fn new(policy: &Policy) -> Self {
        let limit = policy.limits.connections.get();
        let seats = |name: &Name| (name.clone(), Arc::new(Semaphore::new(limit as usize)));
        Self {
            roster: Roster::of(policy),
            limit,
            seats: policy.principals.keys().map(seats).collect(),
        }
    }

    pub(crate) fn seat(&self, key: &PeerKey, now: Timestamp) -> Result<Seat, Refusal> {
        let principal =
            self.roster.identify(key, now).ok_or(Refusal::UnknownKey { key: key.id() })?;
        let permit = self.seats[principal].clone().try_acquire_owned();
        let permit = permit.map_err(|_| Refusal::TooManyConnections { limit: self.limit })?;
        Ok(Seat { principal: principal.clone(), _permit: permit })
    }
}

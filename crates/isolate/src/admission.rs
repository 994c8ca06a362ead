//! Bounds the connections, so that strangers cannot crowd out principals, nor principals each other.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cloister_attest::Timestamp;
use cloister_channel::{PeerKey, Roster};
use cloister_policy::{Name, Policy};
use cloister_wire::Refusal;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

/// How long a connection has to show that it belongs to a principal.
const DEADLINE: Duration = Duration::from_secs(10);
/// How many connections may be trying to. One more pushes out the oldest.
const MAX_STRANGERS: usize = 1024;

pub(crate) struct Admission {
    roster: Roster,
    limit: u32,
    seats: BTreeMap<Name, Arc<Semaphore>>,
    strangers: Mutex<Strangers>,
}

#[derive(Default)]
struct Strangers {
    arrivals: u64,
    waiting: BTreeMap<u64, oneshot::Sender<()>>,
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
            strangers: Mutex::default(),
        }
    }

    /// Runs `greeting` until it ends, its deadline passes or it is pushed out.
    pub(crate) async fn as_stranger<T>(
        &self,
        greeting: impl Future<Output = Option<T>>,
    ) -> Option<T> {
        let (place, pushed_out) = oneshot::channel();
        let arrival = {
            let Strangers { arrivals, waiting } = &mut *self.strangers.lock();
            if waiting.len() >= MAX_STRANGERS {
                waiting.pop_first();
            }
            *arrivals += 1;
            waiting.insert(*arrivals, place);
            *arrivals
        };
        let result = tokio::select! {
            result = tokio::time::timeout(DEADLINE, greeting) => result.ok().flatten(),
            _ = pushed_out => None,
        };
        self.strangers.lock().waiting.remove(&arrival);
        result
    }

    pub(crate) fn seat(&self, key: &PeerKey, now: Timestamp) -> Result<Seat, Refusal> {
        let principal =
            self.roster.identify(key, now).ok_or(Refusal::UnknownKey { key: key.id() })?;
        let permit = self.seats[principal].clone().try_acquire_owned();
        let permit = permit.map_err(|_| Refusal::TooManyConnections { limit: self.limit })?;
        Ok(Seat { principal: principal.clone(), _permit: permit })
    }
}

//! Gives each principal and each program its own connections, so that none can crowd out another.

use std::{collections::BTreeMap, sync::Arc};

use cloister_attest::{Timestamp, Verified};
use cloister_channel::{PeerKey, Roster};
use cloister_policy::{Name, Policy};
use cloister_wire::Refusal;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) struct Admission {
    policy: Arc<Policy>,
    roster: Roster,
    principals: BTreeMap<Name, Arc<Semaphore>>,
    programs: BTreeMap<Name, Arc<Semaphore>>,
}

/// One connection of a principal's, or of a program's.
pub(crate) struct Seat {
    pub(crate) holder: Name,
    _permit: OwnedSemaphorePermit,
}

impl Admission {
    pub(crate) fn new(policy: &Arc<Policy>) -> Self {
        let seats = |name: &Name| {
            (name.clone(), Arc::new(Semaphore::new(policy.limits.connections.get() as usize)))
        };
        Self {
            policy: policy.clone(),
            roster: Roster::of(policy),
            principals: policy.principals.keys().map(seats).collect(),
            programs: policy.programs.keys().map(seats).collect(),
        }
    }

    pub(crate) fn seat(&self, key: &PeerKey, now: Timestamp) -> Result<Seat, Refusal> {
        let principal =
            self.roster.identify(key, now).ok_or(Refusal::UnknownKey { key: key.id() })?;
        self.take(principal, &self.principals[principal])
    }

    /// An isolate speaks only for the programs that it runs.
    pub(crate) fn seat_program(&self, isolate: &Verified, program: &Name) -> Result<Seat, Refusal> {
        let seats = self
            .programs
            .get(program)
            .filter(|_| self.policy.isolate_of(program) == isolate.subject().isolate);
        self.take(
            program,
            seats.ok_or_else(|| Refusal::UnknownProgram { program: program.clone() })?,
        )
    }

    fn take(&self, holder: &Name, seats: &Arc<Semaphore>) -> Result<Seat, Refusal> {
        let permit = seats.clone().try_acquire_owned();
        let permit = permit.map_err(|_| Refusal::TooManyConnections {
            limit: self.policy.limits.connections.get(),
        })?;
        Ok(Seat { holder: holder.clone(), _permit: permit })
    }
}

//! Signs what one program says.

use std::sync::Arc;

use cloister_attest::{Attestation, Purpose, Timestamp};
use cloister_policy::{Name, Policy};
use cloister_wire::GuestStatement;
use parking_lot::Mutex;
use tokio::{runtime::Handle, task::block_in_place};

use crate::instance::Instance;

/// How long one quote serves, in seconds. A quote for each statement would show the host when the
/// program makes one.
const QUOTE_LIFETIME: u64 = 600;

pub(crate) struct Notary {
    instance: Arc<Instance>,
    program: Name,
    runtime: Handle,
    latest: Mutex<Option<(Timestamp, Attestation)>>,
}

impl Notary {
    pub(crate) fn new(instance: Arc<Instance>, program: Name) -> Self {
        Self { instance, program, runtime: Handle::current(), latest: Mutex::default() }
    }

    fn attestation(&self) -> Result<Attestation, cloister_channel::Error> {
        let (mut latest, now) = (self.latest.lock(), self.instance.clock.now());
        let current = match latest.take().filter(|(at, _)| now.unix() < at.unix() + QUOTE_LIFETIME)
        {
            Some(current) => current,
            None => (now, self.runtime.block_on(self.instance.prover.prove(&Purpose::Receipt))?),
        };
        Ok(latest.insert(current).1.clone())
    }
}

impl cloister_modules::Notary for Notary {
    fn state(&self, data: Vec<u8>) -> Result<GuestStatement, String> {
        let attestation =
            block_in_place(|| self.attestation()).map_err(|_| "the platform gives no evidence")?;
        Ok(self.instance.signer.statement(
            self.program.clone(),
            self.policy().programs[&self.program].digest,
            data,
            attestation,
        ))
    }

    fn policy(&self) -> &Policy {
        &self.instance.policy
    }

    fn now(&self) -> Timestamp {
        self.instance.clock.now()
    }
}

//! The isolate as the one who calls: its authority, or another isolate.

use std::sync::Arc;

use cloister_attest::Timestamp;
use cloister_channel::{Connector, Errand, Identity, KeyOnly, PeerKey, Session, Unverified};
use cloister_wire::AUTHORITY_NAME;

use crate::{Host, Peer, instance::Instance};

pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(crate) struct Envoy<H> {
    pub(crate) host: Arc<H>,
    pub(crate) instance: Arc<Instance>,
    pub(crate) identity: Identity,
}

impl<H: Host> Envoy<H> {
    pub(crate) async fn dial(&self, peer: Peer<'_>) -> Result<Unverified<H::Connection>, Failure> {
        Ok(Connector::new(&self.identity).connect(self.host.dial(peer).await?).await?)
    }

    /// Applies to the authority. All that is sent before it has been recognised is public.
    pub(crate) async fn apply(
        &self,
        errand: Errand,
    ) -> Result<Session<H::Connection, KeyOnly>, Failure> {
        let unverified = self.dial(Peer::Authority).await?;
        Ok(unverified
            .apply(&self.instance.prover, &self.instance.policy.canonical_form(), errand)
            .await?)
    }

    /// Checks that `peer` is the authority, and takes the `time` that it gave.
    pub(crate) fn recognise(&self, peer: &PeerKey, time: Timestamp) -> Result<(), Failure> {
        // A clock that is behind must not keep the isolate from learning the time.
        let (at, pinned) = (time.max(self.instance.clock.now()), &self.instance.policy.authority);
        if !pinned.as_ref().is_some_and(|root| peer.is_certified(root.key, AUTHORITY_NAME, at)) {
            return Err(format!("at {at}, it is not the authority that the policy pins").into());
        }
        self.instance.clock.advance_to(time);
        Ok(())
    }
}

//! Keeps the isolate's collateral and certificates current, while connections go on.

use std::{sync::Arc, time::Duration};

use cloister_attest::Timestamp;
use cloister_channel::{Acceptor, Connector, Identity};
use cloister_policy::Digest;
use cloister_wire::{
    AUTHORITY_NAME, Grant,
    boot::{Notice, Order},
};
use tokio::{io::AsyncReadExt, time};

use crate::{Host, instance::Instance};

const ONBOARDING_DEADLINE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const MAX_GRANT_LEN: u64 = 64 << 10;

pub(crate) struct Upkeep<H> {
    pub(crate) host: Arc<H>,
    pub(crate) instance: Arc<Instance>,
    pub(crate) acceptor: Acceptor,
    pub(crate) identity: Identity,
    pub(crate) public_request: Option<String>,
}

impl<H: Host> Upkeep<H> {
    pub(crate) async fn follow_orders(self: Arc<Self>) {
        let mut authority = self.instance.policy.authority.as_ref().map(|authority| authority.key);
        while let Some(order) = self.host.order().await {
            let notice = match order {
                Order::Sample => match self.instance.prover.sample().await {
                    Ok(evidence) => Notice::Sample(Box::new(evidence)),
                    Err(error) => Notice::Failed(error.to_string()),
                },
                Order::Collateral(collateral) => {
                    self.instance.prover.set_collateral(collateral);
                    Notice::Equipped
                }
                Order::CertificateRequest => match &self.public_request {
                    Some(request) => Notice::CertificateRequest(request.clone()),
                    None => Notice::Failed("the policy has no `insecure_public_names`".into()),
                },
                Order::PublicCertificate(chain) => match self.identity.with_pem_chain(&chain) {
                    Ok(certified) if self.public_request.is_some() => {
                        self.acceptor
                            .present_as(&self.instance.policy.insecure_public_names, &certified);
                        continue;
                    }
                    Ok(_) => Notice::Trouble("the policy has no `insecure_public_names`".into()),
                    Err(error) => {
                        Notice::Trouble(format!("the public certificate is not used: {error}"))
                    }
                },
            };
            // Until there is collateral, the authority would only refuse.
            let root = authority.take_if(|_| matches!(notice, Notice::Equipped));
            self.host.notify(notice);
            root.map(|root| tokio::spawn(self.clone().stay_certified(root)));
        }
    }

    /// Renews at half of each certificate's life, which leaves the other half for an outage.
    async fn stay_certified(self: Arc<Self>, root: Digest) {
        let (connector, policy) =
            (Connector::new(&self.identity), self.instance.policy.canonical_form());
        let mut pause = Duration::ZERO;
        loop {
            let onboarded =
                time::timeout(ONBOARDING_DEADLINE, self.onboard(&connector, &policy, root)).await;
            match onboarded.unwrap_or_else(|_| Err("it did not answer in time".into())) {
                Ok((now, until)) => {
                    self.host.notify(Notice::Certified(until));
                    pause = Duration::ZERO;
                    time::sleep(
                        Duration::from_secs(until.unix().saturating_sub(now.unix()).max(1)) / 2,
                    )
                    .await;
                }
                Err(reason) => {
                    self.host.notify(Notice::Trouble(format!(
                        "no certificate from the authority: {reason}"
                    )));
                    pause = (2 * pause).clamp(Duration::from_millis(500), LONGEST_PAUSE);
                    time::sleep(pause).await;
                }
            }
        }
    }

    /// All that is sent before the authority has been recognised is public.
    async fn onboard(
        &self,
        connector: &Connector,
        policy: &str,
        root: Digest,
    ) -> Result<(Timestamp, Timestamp), Box<dyn std::error::Error + Send + Sync>> {
        let unverified = connector.connect(self.host.dial_authority().await?).await?;
        let mut session = unverified.apply(&self.instance.prover, policy).await?;
        let mut json = Vec::new();
        (&mut session).take(MAX_GRANT_LEN).read_to_end(&mut json).await?;
        let grant: Grant = serde_json::from_slice(&json)?;

        // A clock that is behind must not keep the isolate from learning the time.
        let at = grant.time.max(self.instance.clock.now());
        if !session.peer_key().is_certified(root, AUTHORITY_NAME, at) {
            return Err(format!("at {at}, it is not the authority that the policy pins").into());
        }
        self.instance.clock.advance_to(grant.time);
        self.acceptor.present(&self.identity.with_chain(grant.chain.into_iter().map(|der| der.0))?);
        Ok((grant.time, grant.until))
    }
}

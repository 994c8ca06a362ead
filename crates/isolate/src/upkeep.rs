//! Follows the host's orders, and keeps the isolate's collateral and certificates current, while connections go on.

use std::{sync::Arc, time::Duration};

use cloister_attest::Timestamp;
use cloister_channel::{Acceptor, Errand};
use cloister_wire::{
    Grant,
    boot::{Notice, Order, Remedy, Unopened},
};
use tokio::{io::AsyncReadExt, sync::Notify, time};

use crate::{
    Host,
    envoy::{Envoy, Failure},
    instance::off_thread,
    kept,
};

const ONBOARDING_DEADLINE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const MAX_GRANT_LEN: u64 = 64 << 10;

pub(crate) struct Upkeep<H> {
    pub(crate) envoy: Arc<Envoy<H>>,
    pub(crate) acceptor: Acceptor,
    pub(crate) public_request: Option<String>,
    pub(crate) opened: Notify,
}

impl<H: Host> Upkeep<H> {
    pub(crate) async fn follow_orders(self: Arc<Self>) {
        let mut has_started = false;
        while let Some(order) = self.envoy.host.order().await {
            let notice = match order {
                Order::Sample => match self.envoy.instance.prover.sample().await {
                    Ok(evidence) => Notice::Sample(Box::new(evidence)),
                    Err(error) => Notice::Failed(error.to_string()),
                },
                Order::Collateral(collateral) => {
                    self.envoy.instance.prover.set_collateral(collateral);
                    Notice::Equipped
                }
                Order::Start { .. } if has_started => continue,
                Order::Start { approvals, has_predecessor } => {
                    has_started = true;
                    tokio::spawn(self.clone().start(approvals, has_predecessor));
                    continue;
                }
                Order::CertificateRequest => match &self.public_request {
                    Some(request) => Notice::CertificateRequest(request.clone()),
                    None => Notice::Failed("the policy has no `insecure_public_names`".into()),
                },
                Order::PublicCertificate(chain) => match self.envoy.identity.with_pem_chain(&chain)
                {
                    Ok(certified) if self.public_request.is_some() => {
                        self.acceptor.present_as(
                            &self.envoy.instance.policy.insecure_public_names,
                            &certified,
                        );
                        continue;
                    }
                    Ok(_) => Notice::Trouble("the policy has no `insecure_public_names`".into()),
                    Err(error) => {
                        Notice::Trouble(format!("the public certificate is not used: {error}"))
                    }
                },
            };
            self.envoy.host.notify(notice);
        }
    }

    async fn start(self: Arc<Self>, approvals: serde_json::Value, has_predecessor: bool) {
        let envoy = self.envoy.clone();
        let opened = off_thread(move || {
            let approvals = serde_json::from_value(approvals)
                .map_err(|error| Unopened::new(error, Remedy::Approvals))?;
            kept::open_stores(&envoy, &approvals, has_predecessor)
        });
        match opened.await.unwrap_or_else(|error| Err(Unopened::new(error, Remedy::Disk))) {
            Ok(opened) => self.envoy.host.notify(Notice::Opened(opened)),
            Err(unopened) => return self.envoy.host.notify(Notice::Unopened(unopened)),
        }
        self.opened.notify_one();
        tokio::join!(self.stay_certified(), self.watch_stores());
    }

    async fn watch_stores(&self) {
        let mut sound: Vec<_> = self.envoy.instance.stores().all().collect();
        while !sound.is_empty() {
            time::sleep(Duration::from_millis(500)).await;
            sound.retain(|kept| {
                let failure = tokio::task::block_in_place(|| kept.store.failure());
                let trouble =
                    failure.map(|cause| format!("the store {} has stopped: {cause}", kept.path));
                trouble.map(|trouble| self.envoy.host.notify(Notice::Trouble(trouble))).is_none()
            });
        }
    }

    /// Renews at half of each certificate's life, which leaves the other half for an outage.
    async fn stay_certified(&self) {
        let mut pause = Duration::ZERO;
        while self.envoy.instance.policy.authority.is_some() {
            let onboarded = time::timeout(ONBOARDING_DEADLINE, self.onboard()).await;
            match onboarded.unwrap_or_else(|_| Err("it did not answer in time".into())) {
                Ok((now, until)) => {
                    self.envoy.host.notify(Notice::Certified(until));
                    pause = Duration::ZERO;
                    time::sleep(
                        Duration::from_secs(until.unix().saturating_sub(now.unix()).max(1)) / 2,
                    )
                    .await;
                }
                Err(reason) => {
                    self.envoy.host.notify(Notice::Trouble(format!(
                        "no certificate from the authority: {reason}"
                    )));
                    pause = (2 * pause).clamp(Duration::from_millis(500), LONGEST_PAUSE);
                    time::sleep(pause).await;
                }
            }
        }
    }

    async fn onboard(&self) -> Result<(Timestamp, Timestamp), Failure> {
        let (mut session, mut json) = (self.envoy.apply(Errand::Certificate).await?, Vec::new());
        (&mut session).take(MAX_GRANT_LEN).read_to_end(&mut json).await?;
        let grant: Grant = serde_json::from_slice(&json)?;
        self.envoy.recognise(session.peer_key(), grant.time)?;
        self.acceptor
            .present(&self.envoy.identity.with_chain(grant.chain.into_iter().map(|der| der.0))?);
        Ok((grant.time, grant.until))
    }
}

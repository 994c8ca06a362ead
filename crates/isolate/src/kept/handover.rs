//! Passes the keys of platform-sealed stores from a running isolate to its approved successor,
//! which could not derive them.

use std::{error::Error, sync::Arc, time::Duration};

use cloister_attest::Expected;
use cloister_channel::{
    Application, Approvals, Predecessor, Unverified,
    custody::{Legacy, Reply, Request},
};
use cloister_policy::{KeySource, Policy};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::Semaphore,
    time::timeout,
};

use crate::{
    Host, Peer,
    envoy::Envoy,
    instance::{Instance, off_thread},
};

const DEADLINE: Duration = Duration::from_secs(45);

/// Anyone may apply, and an application can be megabytes.
static APPLICANTS: Semaphore = Semaphore::const_new(4);

/// The predecessor's side. It closes all its stores before any key leaves.
pub(crate) async fn hand_over(
    instance: Arc<Instance>,
    applicant: Unverified<impl AsyncRead + AsyncWrite + Unpin>,
) -> Option<()> {
    instance.stores_keyed_by(KeySource::Platform).next()?;
    let _seat = APPLICANTS.acquire().await.ok()?;
    let Application { mut session, policy, .. } =
        applicant.admit(instance.clock.now(), |_| Ok(())).await.ok()?;
    (session.peer().subject().isolate == instance.name()).then_some(())?;
    let Request::Succeed(approvals) = session.receive().await.ok()? else {
        return None;
    };
    let reply = off_thread(move || relinquish(&instance, &policy, &approvals)).await.ok()?;
    session.send(&reply.map_or_else(Reply::Refused, Reply::HandedOver)).await.ok()
}

/// The successor's side.
pub(super) async fn take_over<H: Host>(
    envoy: &Envoy<H>,
    old: &Predecessor,
    approvals: &Approvals,
) -> Result<Vec<Legacy>, Box<dyn Error + Send + Sync>> {
    let instance = &envoy.instance;
    let conversation = async {
        let unverified = envoy.dial(Peer::Predecessor).await?;
        let expected = Expected {
            isolate: Some(instance.name()),
            ..Expected::of(old.policy(), instance.clock.now())
        };
        let mut session = unverified
            .apply_to(&expected, &instance.prover, &instance.policy.canonical_form())
            .await?;
        session.send(&Request::Succeed(approvals.clone())).await?;
        match session.receive().await? {
            Reply::HandedOver(legacies) => Ok(legacies),
            Reply::Refused(reason) => Err(cloister_channel::Error::Declined(reason).into()),
            _ => Err(cloister_channel::Error::Malformed.into()),
        }
    };
    timeout(DEADLINE, conversation).await?
}

fn relinquish(
    instance: &Instance,
    successor: &Policy,
    approvals: &Approvals,
) -> Result<Vec<Legacy>, String> {
    let old = approvals.predecessor(successor).map_err(|error| error.to_string())?;
    if old.is_none_or(|old| old.policy().digest() != instance.policy.digest()) {
        return Err("the approvals are not for its policy".into());
    }
    // Asking again is allowed, since a successor may crash before it has used the keys.
    if *instance.successor.get_or_init(|| successor.digest()) != successor.digest() {
        return Err("it has handed its stores to another policy".into());
    }
    let mut legacies = Vec::new();
    for kept in instance.stores().all() {
        kept.store.close();
        let key = kept.platform_key.clone().filter(|_| successor.stores.contains_key(&kept.path));
        legacies.extend(key.map(|key| Legacy {
            store: kept.path.clone(),
            key,
            head: kept.store.head(),
        }));
    }
    Ok(legacies)
}

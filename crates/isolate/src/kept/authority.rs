//! The isolate's side of its conversation with the authority about a store.

use std::{error::Error, sync::Arc, time::Duration};

use cloister_channel::{
    Errand, KeyOnly, Session,
    custody::{Reply, Request},
};
use cloister_policy::GuestPath;
use cloister_store::KeyHolder;
use cloister_wire::{Head, boot::Notice};
use tokio::{
    runtime::Handle,
    task::block_in_place,
    time::{Instant, sleep, timeout},
};

use crate::{Host, envoy::Envoy};

/// How long an outage is waited out, and how long one try may take.
const PATIENCE: Duration = Duration::from_secs(30);
const DEADLINE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A connection that is made again whenever it breaks.
pub(super) struct Line<H: Host> {
    envoy: Arc<Envoy<H>>,
    session: Option<Session<H::Connection, KeyOnly>>,
}

/// The authority as the holder of one open store.
pub(super) struct Holder<H: Host> {
    pub(super) line: Line<H>,
    pub(super) store: GuestPath,
    pub(super) epoch: u64,
    pub(super) runtime: Handle,
}

impl<H: Host> Line<H> {
    pub(super) fn new(envoy: &Arc<Envoy<H>>) -> Self {
        Self { envoy: envoy.clone(), session: None }
    }

    /// Every request can be repeated without harm.
    pub(super) async fn ask(&mut self, request: &Request) -> Result<Reply, String> {
        let (until, mut pause) = (Instant::now() + PATIENCE, Duration::ZERO);
        loop {
            let error = match timeout(DEADLINE, self.try_once(request)).await {
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(error)) => error,
                Err(_) => "it did not answer in time".into(),
            };
            let is_final =
                matches!(error.downcast_ref(), Some(cloister_channel::Error::Declined(_)));
            if is_final || Instant::now() >= until {
                return Err(error.to_string());
            }
            // The first failure may be only a connection that the authority closed as idle.
            if !pause.is_zero() {
                self.envoy
                    .host
                    .notify(Notice::Trouble(format!("waiting for the authority: {error}")));
            }
            sleep(pause).await;
            pause = (2 * pause).clamp(Duration::from_millis(20), LONGEST_PAUSE);
        }
    }

    /// A session is put back only after a whole exchange, so no answer can meet a later request.
    async fn try_once(&mut self, request: &Request) -> Result<Reply, Box<dyn Error + Send + Sync>> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None => {
                let mut session = self.envoy.apply(Errand::Stores).await?;
                let Reply::Welcome(time) = session.receive().await? else {
                    return Err(cloister_channel::Error::Malformed.into());
                };
                self.envoy.recognise(session.peer_key(), time).map(|()| session)?
            }
        };
        session.send(request).await?;
        let reply = session.receive().await?;
        self.session = Some(session);
        Ok(reply)
    }
}

impl<H: Host> KeyHolder for Holder<H> {
    fn advance(&mut self, head: Head) -> Result<(), cloister_store::Error> {
        let request = Request::Advance { store: self.store.clone(), epoch: self.epoch, head };
        match block_in_place(|| self.runtime.block_on(self.line.ask(&request))) {
            Ok(Reply::Done) => Ok(()),
            Ok(_) => Err(cloister_store::Error::Fenced),
            Err(reason) => Err(cloister_store::Error::Outage(reason)),
        }
    }
}

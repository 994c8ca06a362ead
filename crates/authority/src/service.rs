//! Hears applications, and keeps the working key fresh.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc, time::Duration};

use cloister_attest::Timestamp;
use cloister_channel::Lobby;
use cloister_policy::{Digest, Policy};
use parking_lot::{Mutex, RwLock};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
};

use crate::{
    Error, State, WORKING_LIFETIME,
    admin::{self, Metrics},
    audit::{Event, Log},
    keys::WorkingKey,
    now,
};

const MAX_REASON_LEN: usize = 1024;

/// What the operator decides.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The only policies that are served. If it is empty, all that pin this authority are.
    pub allowed: BTreeSet<Digest>,
    /// How long a certificate lasts. None can be revoked, so this bounds the harm of one.
    pub lifetime: Duration,
}

/// A running authority.
pub struct Authority {
    pub(crate) metrics: Metrics,
    /// What keeps it from working, or soon will.
    pub(crate) trouble: Mutex<Option<String>>,
    state: State,
    settings: Settings,
    /// With the text that it was read from.
    working: RwLock<(Arc<WorkingKey>, String)>,
    log: Log,
    lobby: Lobby,
}

impl Authority {
    /// Reads the keys in `state`.
    pub fn open(state: State, settings: Settings) -> Result<Arc<Self>, Error> {
        let text = state.working_text()?;
        let working = RwLock::new((Arc::new(state.working_key(&text)?), text));
        let (log, metrics) = (Log::open(&state)?, Metrics::new());
        let authority = Self {
            metrics,
            trouble: Mutex::default(),
            state,
            settings,
            working,
            log,
            lobby: Lobby::default(),
        };
        authority.maintain(now())?;
        Ok(Arc::new(authority))
    }

    /// Serves isolates on `listener`, and `/health` and `/metrics` on `admin`, for ever. `warn` hears of trouble.
    pub async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        admin: Option<TcpListener>,
        warn: fn(&str),
    ) {
        tokio::spawn(self.clone().keep_up(warn));
        admin.map(|admin| tokio::spawn(admin::serve(self.clone(), admin)));
        loop {
            let (authority, (stream, peer)) = (self.clone(), accept(&listener).await);
            tokio::spawn(async move {
                authority.lobby.attend(Box::pin(authority.hear(stream, peer))).await
            });
        }
    }

    /// Renews the working key when it is due and the root key is here, and takes up a new one.
    pub fn maintain(&self, now: Timestamp) -> Result<(), Error> {
        if self.working_key().is_due(now)
            && self.state.has_root_key()
            && self.state.working_text()? == self.working.read().1
        {
            self.state.rotate(None, now, WORKING_LIFETIME)?;
        }
        let text = self.state.working_text()?;
        if text != self.working.read().1 {
            let fresh = self.state.working_key(&text)?;
            self.log.record(now, Event::WorkingKey { id: fresh.id, until: fresh.until })?;
            *self.working.write() = (Arc::new(fresh), text);
        }
        self.metrics.working_key_expiry.set(self.working_key().until.unix() as i64);
        self.log.sync()
    }

    async fn keep_up(self: Arc<Self>, warn: fn(&str)) {
        loop {
            let authority = self.clone();
            let failure = tokio::task::spawn_blocking(move || authority.maintain(now()))
                .await
                .ok()
                .and_then(Result::err);
            let until = self.working_key().until;
            let is_ending =
                until.unix() < now().unix().saturating_add(self.settings.lifetime.as_secs());
            let expiry = is_ending.then(|| {
                format!("the working key ends at {until}; run `cloister authority rotate`")
            });
            let trouble = failure.map(|error| error.to_string()).or(expiry);
            if std::mem::replace(&mut *self.trouble.lock(), trouble.clone()) != trouble {
                trouble.as_deref().map(warn);
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn hear(&self, stream: TcpStream, peer: SocketAddr) -> Option<()> {
        let working = self.working_key();
        let unverified = working.acceptor.accept(stream).await.ok()?;
        let now = now();
        let (mut session, policy) =
            match unverified.admit(now, |policy| self.serves(policy, &working, now)).await {
                Ok(admitted) => admitted,
                Err(error) => {
                    let mut reason = error.to_string();
                    reason.truncate(reason.floor_char_boundary(MAX_REASON_LEN));
                    self.metrics.refusals.inc();
                    return self.log.record(now, Event::Refused { peer, reason }).ok();
                }
            };

        // The handshake showed that the isolate holds this key, and its evidence binds it.
        let key = session.peer_key().public_key()?;
        let (grant, serial) =
            working.certify(&key, &policy.dns_name(), now, self.settings.lifetime).ok()?;
        let (instance, claims) = (session.peer().subject().instance_key, session.peer().claims());
        let (platform, measurement) = (claims.platform, claims.measurement.clone());
        let event = Event::Certified {
            peer,
            policy: policy.digest(),
            instance,
            platform,
            measurement,
            serial,
            until: grant.until,
        };
        // No certificate leaves without its line in the log.
        self.log.record(now, event).ok()?;
        self.metrics.certificates.get_or_create(&[("platform", platform.name())]).inc();
        session.write_all(&serde_json::to_vec(&grant).ok()?).await.ok()?;
        session.shutdown().await.ok()
    }

    fn serves(&self, policy: &Policy, working: &WorkingKey, now: Timestamp) -> Result<(), String> {
        let (digest, allowed) = (policy.digest(), &self.settings.allowed);
        if policy.authority.as_ref().is_none_or(|authority| authority.key != working.root) {
            Err(format!("the policy {digest} does not pin this authority, {}", working.root))
        } else if !allowed.is_empty() && !allowed.contains(&digest) {
            Err(format!("its operator has not allowed the policy {digest}"))
        } else if now >= working.until {
            Err(Error::Expired(now).to_string())
        } else {
            Ok(())
        }
    }

    fn working_key(&self) -> Arc<WorkingKey> {
        self.working.read().0.clone()
    }
}

pub(crate) async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener
            .accept()
            .await
            .and_then(|(stream, peer)| stream.set_nodelay(true).map(|()| (stream, peer)))
        {
            Ok(accepted) => return accepted,
            // Out of descriptors, most likely, until a deadline frees some.
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

//! Hears applications, and keeps the working key fresh.

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use cloister_attest::Timestamp;
use cloister_channel::{Application, Errand, Lobby, custody::Reply};
use cloister_policy::{Digest, Policy};
use parking_lot::{Mutex, RwLock};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    task::block_in_place,
    time::timeout,
};

use crate::{
    Error, State, WORKING_LIFETIME,
    admin::{self, Metrics},
    audit::{Event, Log},
    custody::{Custody, Visitor},
    keys::WorkingKey,
    now,
};

const MAX_REASON_LEN: usize = 1024;
/// A certificate has the names of this many of the latest policies, and of the first.
const MAX_NAMES: usize = 32;
/// How many stores may be connected, and how long each may be silent. An isolate connects again.
const MAX_VISITORS: usize = 4096;
const IDLE: Duration = Duration::from_secs(60);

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
    custody: Custody,
    visitors: Semaphore,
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
            custody: Custody::open(&state)?,
            visitors: Semaphore::new(MAX_VISITORS),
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
                let application =
                    authority.lobby.attend(Box::pin(authority.hear(stream, peer))).await??;
                Box::pin(authority.keep_stores(application, peer, warn)).await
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

    /// Certifies the applicant, or returns it if it has come about stores.
    async fn hear(
        &self,
        stream: TcpStream,
        peer: SocketAddr,
    ) -> Option<Option<Application<TcpStream>>> {
        let working = self.working_key();
        let unverified = working.acceptor.accept(stream).await.ok()?;
        let now = now();
        match unverified.admit(now, |policy| self.serves(policy, &working, now)).await {
            Ok(application) if application.errand == Errand::Stores => Some(Some(application)),
            Ok(application) => self.certify(application, peer, &working, now).await.map(|()| None),
            Err(error) => self.note_refusal(peer, error.to_string()).map(|()| None),
        }
    }

    /// A failure of the authority's own ends the connection, which the isolate takes for an outage.
    async fn keep_stores(
        &self,
        application: Application<TcpStream>,
        peer: SocketAddr,
        warn: fn(&str),
    ) -> Option<()> {
        let (Application { mut session, policy, .. }, _seat) =
            (application, self.visitors.try_acquire().ok()?);
        let mut visitor = Visitor { isolate: session.peer().clone(), policy, record: None };
        // Evidence is asked for afresh as often as for a certificate.
        let (until, mut reply) = (Instant::now() + self.settings.lifetime, Reply::Welcome(now()));
        loop {
            let request = timeout(IDLE, async {
                session.send(&reply).await?;
                session.receive().await
            });
            let request = request.await.ok()?.ok().filter(|_| Instant::now() < until)?;
            let answer = block_in_place(|| self.custody.answer(&mut visitor, &request, &self.log));
            reply = answer.inspect_err(|error| warn(&error.to_string())).ok()?;
            if let Reply::Refused(reason) = &reply {
                self.note_refusal(peer, reason.clone())?;
            }
        }
    }

    fn note_refusal(&self, peer: SocketAddr, mut reason: String) -> Option<()> {
        reason.truncate(reason.floor_char_boundary(MAX_REASON_LEN));
        self.metrics.refusals.inc();
        self.log.record(now(), Event::Refused { peer, reason }).ok()
    }

    async fn certify(
        &self,
        application: Application<TcpStream>,
        peer: SocketAddr,
        working: &WorkingKey,
        now: Timestamp,
    ) -> Option<()> {
        let Application { mut session, policy, .. } = application;
        let mut ancestry = self.custody.ancestry(policy.digest(), None).ok()?;
        ancestry.drain(MAX_NAMES.min(ancestry.len() - 1)..ancestry.len() - 1);
        let mut names: Vec<_> = ancestry.into_iter().map(Policy::dns_name_of).collect();
        // A stock client asks for a service by putting its name in front.
        if policy.programs.values().any(|program| program.listen.is_some()) {
            names.extend(names.clone().into_iter().map(|name| format!("*.{name}")));
        }

        // The handshake showed that the isolate holds this key, and its evidence binds it.
        let key = session.peer_key().public_key()?;
        let (grant, serial) = working.certify(&key, &names, now, self.settings.lifetime).ok()?;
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
            self.custody.ancestry(digest, None).map(drop)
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

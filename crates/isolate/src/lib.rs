//! The trusted runtime.
//!
//! This crate and those that it depends on are the trusted code base. An [`Isolate`] starts without
//! a policy, takes exactly one, and reaches the outside only through its [`Host`].

#![forbid(unsafe_code)]

mod admission;
mod api;
mod bundle;
mod clock;
mod computation;
mod download;
mod envoy;
mod instance;
mod kept;
mod process;
mod publish;
mod run;
mod server;
mod stall;
mod upkeep;
mod upload;

use std::{convert::Infallible, io, sync::Arc, time::SystemTime};

use cloister_channel::{Acceptor, NewKey};
use cloister_platform::Attester;
use cloister_policy::{GuestPath, Policy};
pub use cloister_store::Disk;
use cloister_wire::boot::{Notice, Order};
pub use process::main;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::Notify,
};

use crate::{envoy::Envoy, instance::Instance, upkeep::Upkeep};

/// The untrusted world outside. A child process and a virtual machine differ only here.
pub trait Host: Send + Sync + 'static {
    /// A byte stream that the host can read, change or cut.
    type Connection: AsyncRead + AsyncWrite + Send + Unpin + 'static;

    /// Waits for the next connection.
    fn accept(&self) -> impl Future<Output = io::Result<Self::Connection>> + Send;

    /// Connects to where the host says that `peer` is.
    fn dial(&self, peer: Peer) -> impl Future<Output = io::Result<Self::Connection>> + Send;

    /// Where the host keeps `store`.
    fn disk(&self, store: &GuestPath) -> io::Result<Arc<dyn Disk>>;

    /// Waits for what the host has next, such as collateral. `None` means that no more will come.
    fn order(&self) -> impl Future<Output = Option<Order>> + Send;

    /// Tells the host something.
    fn notify(&self, notice: Notice);

    /// What the host says the time is.
    fn time(&self) -> SystemTime;
}

/// Whom an isolate calls.
#[derive(Clone, Copy, Debug)]
pub enum Peer {
    /// The policy's authority.
    Authority,
    /// The isolate that it takes over from.
    Predecessor,
}

/// An isolate that has no policy yet.
pub struct Isolate<H> {
    host: Arc<H>,
    attester: Box<dyn Attester>,
}

impl<H: Host> Isolate<H> {
    /// An isolate whose evidence comes from `attester`.
    pub fn new(host: H, attester: Box<dyn Attester>) -> Self {
        Self { host: Arc::new(host), attester }
    }

    /// Makes the instance's keys and binds them to `policy`. The future serves for ever.
    pub fn enforce(self, policy: Policy) -> io::Result<impl Future<Output = Infallible>> {
        let host = self.host.clone();
        let instance =
            Instance::new(policy, self.attester, clock::Clock::new(move || host.time()))?;
        let (instance, tls_key) = (Arc::new(instance), NewKey::generate("localhost"));
        let (identity, names) = (tls_key.identity(), &instance.policy.insecure_public_names);
        let public_request = (!names.is_empty())
            .then(|| tls_key.request(names))
            .transpose()
            .map_err(io::Error::other)?;
        let acceptor = Acceptor::new(&identity);
        let upkeep = Arc::new(Upkeep {
            envoy: Arc::new(Envoy {
                host: self.host.clone(),
                instance: instance.clone(),
                identity,
            }),
            acceptor: acceptor.clone(),
            public_request,
            opened: Notify::new(),
        });
        Ok(async move {
            tokio::spawn(upkeep.clone().follow_orders());
            if !instance.policy.stores.is_empty() {
                upkeep.opened.notified().await;
            }
            server::serve(self.host, instance, acceptor).await
        })
    }
}

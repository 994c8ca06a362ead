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
mod gather;
mod instance;
mod kept;
mod notary;
mod process;
mod publish;
mod run;
mod sandbox;
mod server;
mod services;
mod stall;
mod upkeep;
mod upload;

use std::{convert::Infallible, io, sync::Arc, time::SystemTime};

use cloister_channel::{Acceptor, NewKey};
pub use cloister_net::{Outside, System};
use cloister_platform::Attester;
use cloister_policy::{GuestPath, Name, Policy};
pub use cloister_store::Disk;
use cloister_wire::boot::{Notice, Order};
pub use process::main;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::Notify,
};

use crate::{
    envoy::Envoy,
    instance::{Instance, Ways},
    services::Router,
    upkeep::Upkeep,
};

/// The untrusted world outside. A child process and a virtual machine differ only here.
pub trait Host: Send + Sync + 'static {
    /// A byte stream that the host can read, change or cut.
    type Connection: AsyncRead + AsyncWrite + Send + Unpin + 'static;

    /// Waits for the next connection.
    fn accept(&self) -> impl Future<Output = io::Result<Self::Connection>> + Send;

    /// Connects to where the host says that `peer` is.
    fn dial(&self, peer: Peer<'_>) -> impl Future<Output = io::Result<Self::Connection>> + Send;

    /// Carries the connections that programs have been granted.
    fn outside(&self) -> &dyn Outside;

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
pub enum Peer<'a> {
    /// The policy's authority.
    Authority,
    /// The isolate that it takes over from.
    Predecessor,
    /// Another of the policy's isolates, by its name.
    Isolate(&'a str),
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

    /// Makes the instance's keys and binds them to `policy`, and to its `name` there if the policy
    /// has several isolates. The future serves for ever.
    pub fn enforce(
        self,
        policy: Policy,
        name: Option<Name>,
    ) -> io::Result<impl Future<Output = Infallible>> {
        if !name
            .as_ref()
            .map_or(policy.isolates.is_empty(), |name| policy.isolates.contains_key(name))
        {
            return Err(io::Error::other("it was not told which of the policy's isolates to be"));
        }
        let name = name.map(|name| name.to_string()).unwrap_or_default();
        let mut modules = policy
            .programs
            .iter()
            .filter(|(program, _)| policy.isolate_of(program) == name)
            .flat_map(|(_, it)| &it.modules);
        if let Some(module) = modules.find(|module| !cloister_modules::is_built(**module)) {
            return Err(io::Error::other(format!(
                "this build lacks the module `{module}`; build it with `--features {module}`"
            )));
        }

        let tls_key = NewKey::generate("localhost");
        let (host, timekeeper, identity) =
            (self.host.clone(), self.host.clone(), tls_key.identity());
        let outside: Ways = Box::new(move |instance, program| {
            let envoy = Envoy {
                host: host.clone(),
                instance: instance.clone(),
                identity: identity.clone(),
            };
            Arc::new(Router { envoy, program: program.clone() })
        });
        let clock = clock::Clock::new(move || timekeeper.time());
        let instance = Arc::new(Instance::new(policy, name, self.attester, clock, outside)?);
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
            instance.services.start(&instance);
            server::serve(self.host, instance, acceptor).await
        })
    }
}

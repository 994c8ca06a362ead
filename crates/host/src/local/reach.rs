//! What a local run reaches beside its files: the network, and native modules.

use std::{collections::BTreeSet, io, sync::Arc, time::SystemTime};

use cloister_attest::{Attestation, Purpose, Subject, Timestamp};
use cloister_channel::Prover;
use cloister_fs::{Clock, Dir, Quota, Tree, View};
use cloister_modules::Context;
use cloister_net::{Listener, Network, Settings, System};
use cloister_platform::InsecureDev;
use cloister_policy::{Certificate, Destination, Digest, Module, Name, Period, Policy};
use cloister_wasm::{mount_devices, runtime};
use cloister_wire::{GuestStatement, InstanceSigner};

/// Far more than a policy gives by default, since nobody else shares this machine's descriptors.
const MAX_CONNECTIONS: u32 = 16_384;

/// The grants of a local run, as in a policy's program.
#[derive(Clone, Debug, Default)]
pub struct Reach {
    /// Where it may connect to.
    pub connect: BTreeSet<Destination>,
    /// The CAs that vouch for those, in place of the built-in ones.
    pub roots: BTreeSet<Certificate>,
    /// The native modules that it may use.
    pub modules: BTreeSet<Module>,
}

/// Signs statements on `insecure_dev`, under a policy that holds only the program.
struct Notary {
    policy: Policy,
    program: Name,
    signer: InstanceSigner,
    attestation: Attestation,
}

impl Reach {
    pub(super) fn network(&self) -> Arc<Network> {
        Network::new(Settings {
            destinations: self.connect.iter().cloned().collect(),
            roots: self.roots.iter().cloned().collect(),
            connections: MAX_CONNECTIONS,
            now: Arc::new(|| SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
            outside: Arc::new(System),
        })
    }

    /// The directory of special files, unless the program has a use for none.
    pub(super) fn devices(
        &self,
        wasm: &[u8],
        memory: &Arc<Quota>,
        time_limit: Option<Period>,
        listener: Option<&Arc<Listener>>,
    ) -> io::Result<Option<Dir>> {
        if self.connect.is_empty() && self.modules.is_empty() && listener.is_none() {
            return Ok(None);
        }
        let tree = Tree::new(0, Quota::new(u64::MAX), Arc::new(Clock::denied()));
        let notary = self
            .modules
            .contains(&Module::Attestation)
            .then(|| Notary::new(wasm))
            .transpose()
            .map_err(io::Error::other)?;
        let root = View::new(&tree).and_then(|mut view| {
            mount_devices(
                &mut view,
                "/",
                !self.connect.is_empty(),
                listener.map(|it| &it.callers),
            )?;
            Context::new(
                memory.clone(),
                time_limit.map(|it| it.duration()),
                notary.map(|it| Box::new(it) as _),
            )
            .mount(self.modules.iter().copied(), &mut view, "/")?;
            view.into_root()
        });
        root.map(Some).map_err(io::Error::other)
    }
}

impl Notary {
    fn new(wasm: &[u8]) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let digest = Digest::of(wasm);
        let policy = Policy::parse(&format!(
            "version = 1\nname = 'run'\ntrust.insecure_dev = {{}}\nprincipals.me.key = '{digest}'\n\
             programs.program = {{ digest = '{digest}', provider = 'me', started_by = ['me'] }}"
        ))?;
        let signer = InstanceSigner::generate();
        let subject = Subject {
            policy: policy.digest(),
            isolate: String::new(),
            instance_key: signer.public_key(),
        };
        let attestation = runtime()
            .block_on(Prover::new(subject, Box::new(InsecureDev))?.prove(&Purpose::Receipt))?;
        Ok(Self { policy, program: "program".parse()?, signer, attestation })
    }
}

impl cloister_modules::Notary for Notary {
    fn state(&self, data: Vec<u8>) -> Result<GuestStatement, String> {
        Ok(self.signer.statement(
            self.program.clone(),
            self.policy.programs[&self.program].digest,
            data,
            self.attestation.clone(),
        ))
    }

    fn policy(&self) -> &Policy {
        &self.policy
    }

    fn now(&self) -> Timestamp {
        SystemTime::now().into()
    }
}

//! Carries one program's connections: to services over attested TLS, and all others to the host.

use std::io;

use cloister_attest::Expected;
use cloister_channel::Call;
use cloister_net::{Caller, Datagrams, Outside, Pending, Stream};
use cloister_policy::Name;
use cloister_wire::Refusal;

use crate::{
    Host, Peer,
    envoy::{Envoy, Failure},
};

const PIPE_CAPACITY: usize = 64 << 10;

pub(crate) struct Router<H> {
    pub(crate) envoy: Envoy<H>,
    pub(crate) program: Name,
}

impl<H: Host> Router<H> {
    async fn call(&self, service: &Name) -> Result<Box<dyn Stream>, Failure> {
        let instance = &self.envoy.instance;
        let isolate = instance.policy.isolate_of(service);
        if isolate == instance.name() {
            let caller = Caller::Program(self.program.clone());
            let (service, (ours, theirs)) =
                (instance.services.admit(&caller, service)?, tokio::io::duplex(PIPE_CAPACITY));
            tokio::spawn(service.attend(instance.clone(), theirs, caller));
            return Ok(Box::new(ours));
        }
        let unverified = self.envoy.dial(Peer::Isolate(isolate)).await?;
        let expected = Expected {
            isolate: Some(isolate),
            ..Expected::of(&instance.policy, instance.clock.now())
        };
        let call = Call { service: service.clone(), program: Some(self.program.clone()) };
        let mut session = unverified.call(&expected, Some(&instance.prover), call).await?;
        session.receive::<Result<(), Refusal>>().await??;
        Ok(Box::new(session))
    }
}

impl<H: Host> Outside for Router<H> {
    fn stream<'a>(&'a self, host: &'a str, port: u16) -> Pending<'a, Box<dyn Stream>> {
        self.envoy.host.outside().stream(host, port)
    }

    fn datagrams<'a>(&'a self, host: &'a str, port: u16) -> Pending<'a, Box<dyn Datagrams>> {
        self.envoy.host.outside().datagrams(host, port)
    }

    fn service<'a>(&'a self, name: &'a Name) -> Pending<'a, Box<dyn Stream>> {
        Box::pin(async {
            self.call(name).await.map_err(|_| io::ErrorKind::ConnectionRefused.into())
        })
    }
}

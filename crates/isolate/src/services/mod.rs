//! The programs that listen: who may call them, and how a call reaches them.

mod router;
mod term;

use std::{collections::BTreeMap, sync::Arc};

use cloister_net::{Body, Caller, Listener, Stream, plain_response, serve_http};
use cloister_policy::{Destination, Listen, Name, Policy};
use cloister_wire::{Action, Ending, Outcome, Refusal, refuse_web_pages};
use hyper::{Request, Response, StatusCode, header::HeaderValue};
pub(crate) use router::Router;
use tokio::{sync::watch, time::timeout};

use self::term::{Phase, Term, Up};
use crate::{
    computation::{Computation, denied, require_here},
    instance::{Instance, off_thread, unavailable},
    sandbox::{Allowance, Sandbox},
};

/// Those of one isolate.
pub(crate) struct Services {
    policy: Arc<Policy>,
    isolate: String,
    all: BTreeMap<Name, Arc<Service>>,
}

pub(crate) struct Service {
    name: Name,
    allowance: Allowance,
    /// Whether it uses a store that a clone of this isolate could have taken.
    can_be_fenced: bool,
    term: watch::Sender<Term>,
}

impl Services {
    pub(crate) fn new(policy: &Arc<Policy>, isolate: &str) -> Self {
        let here = policy.programs.iter().filter(|(name, _)| policy.isolate_of(name) == isolate);
        let service = |name: &Name, listen: &Listen| Service {
            name: name.clone(),
            allowance: Allowance::new(
                policy,
                matches!(listen, Listen::Socket(_)).then(Listener::new),
            ),
            can_be_fenced: policy
                .stores_behind(name)
                .into_iter()
                .any(|store| !policy.stores[store].insecure_rollback),
            term: watch::Sender::default(),
        };
        let all = here.filter_map(|(name, rules)| {
            Some((name.clone(), Arc::new(service(name, rules.listen.as_ref()?))))
        });
        Self { policy: policy.clone(), isolate: isolate.into(), all: all.collect() }
    }

    /// From now on, each runs whenever it has what it needs.
    pub(crate) fn start(&self, instance: &Arc<Instance>) {
        self.follow(&instance.computation.lock());
        for service in self.all.values() {
            tokio::spawn(service.clone().supervise(instance.clone()));
        }
    }

    /// Begins a new term for each whose program or inputs have changed.
    pub(crate) fn follow(&self, computation: &Computation) {
        self.all
            .values()
            .for_each(|service| service.offer(computation.job_of_service(&service.name)));
    }

    /// The service called `name`, if `caller` may call it now.
    pub(crate) fn admit(&self, caller: &Caller, name: &Name) -> Result<Arc<Service>, Refusal> {
        let rules = self
            .policy
            .programs
            .get(name)
            .ok_or_else(|| Refusal::UnknownProgram { program: name.clone() })?;
        let (who, may_call) = match caller {
            Caller::Principal(who, _) => {
                (who, rules.listen.as_ref().is_some_and(|it| it.callers().contains(who)))
            }
            Caller::Program(who) => (
                who,
                self.policy.programs[who].connect.contains(&Destination::Isolate(name.clone())),
            ),
            Caller::Local => return Err(Refusal::UnknownRequest),
        };
        if !may_call {
            return Err(denied(who, Action::Call, name.as_str()));
        }
        require_here(name, self.policy.isolate_of(name), &self.isolate)?;
        let service = &self.all[name];
        // A handler's callers are told with each request.
        if service.allowance.listener.is_some() {
            service.check_ready()?;
        }
        Ok(service.clone())
    }

    /// How the service last failed, or ended.
    pub(crate) fn last_failure(&self, name: &Name) -> Option<Outcome> {
        self.all.get(name)?.term.borrow().failure.clone()
    }

    /// Where its files are just now.
    pub(crate) fn sandbox(&self, name: &Name) -> Option<Arc<Sandbox>> {
        self.all.get(name)?.term.borrow().sandbox().cloned()
    }
}

impl Service {
    /// Serves one connection to its end.
    pub(crate) async fn attend(
        self: Arc<Self>,
        instance: Arc<Instance>,
        stream: impl Stream,
        caller: Caller,
    ) {
        let patience = instance.policy.limits.request;
        let Some(listener) = &self.allowance.listener else {
            return serve_http(stream, &caller, |request| self.answer(&instance, &caller, request))
                .await;
        };
        if self.reach(&instance).await.is_ok()
            && listener.attend(stream, caller, patience.duration()).await.is_err()
        {
            let number = self.term.borrow().number;
            self.restart(
                number,
                Outcome { ending: Ending::TimeLimit(patience), milliseconds: 0, memory: 0 },
            );
        }
    }

    async fn answer(
        &self,
        instance: &Arc<Instance>,
        caller: &Caller,
        request: Request<Body>,
    ) -> Response<Body> {
        let handlers =
            async { self.reach(instance).await?.handlers.ok_or(Refusal::UnknownRequest) };
        let from_page =
            refuse_web_pages(|name| request.headers().get(name).map(HeaderValue::as_bytes));
        match async {
            from_page?;
            handlers.await
        }
        .await
        {
            Ok(handlers) => handlers.handle(caller.clone(), request).await,
            Err(refusal @ Refusal::NotReady { .. }) => {
                plain_response(StatusCode::SERVICE_UNAVAILABLE, refusal)
            }
            Err(refusal) => {
                plain_response(refusal.status().try_into().unwrap_or_default(), refusal)
            }
        }
    }

    /// Waits until it has started, and makes sure that what it will read from its stores is current.
    async fn reach(&self, instance: &Arc<Instance>) -> Result<Up, Refusal> {
        if self.can_be_fenced {
            let (instance, name) = (instance.clone(), self.name.clone());
            off_thread(move || {
                instance
                    .stores()
                    .behind(&instance.policy, &name)
                    .try_for_each(|kept| kept.confirm())
            })
            .await??;
        }
        if matches!(self.term.borrow().phase, Phase::Starting) {
            let (mut term, patience) =
                (self.term.subscribe(), instance.policy.limits.request.duration());
            let _ = timeout(patience, term.wait_for(|term| !matches!(term.phase, Phase::Starting)))
                .await;
        }
        self.check_ready()?;
        match &self.term.borrow().phase {
            Phase::Up(up) => Ok(up.clone()),
            _ => Err(unavailable(format_args!("{} does not start", self.name))),
        }
    }

    fn check_ready(&self) -> Result<(), Refusal> {
        match &self.term.borrow().phase {
            Phase::Waiting(missing) => {
                Err(Refusal::NotReady { program: self.name.clone(), missing: missing.clone() })
            }
            _ => Ok(()),
        }
    }
}

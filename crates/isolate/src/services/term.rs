//! Keeps a service running. A term lasts until its inputs change, or it has to be started again.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use cloister_wasm::{Halt, Handlers, Setup};
use cloister_wire::{Ending, Missing, Outcome};
use tokio::{runtime::Handle, sync::watch, task::spawn_blocking, time::timeout};

use super::Service;
use crate::{
    instance::Instance,
    run::Job,
    sandbox::{Sandbox, ending},
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Term {
    pub(super) number: u64,
    pub(super) phase: Phase,
    /// Of this term or an earlier one.
    pub(super) failure: Option<Outcome>,
    job: Option<Arc<Job>>,
}

#[derive(Default)]
pub(super) enum Phase {
    Waiting(Vec<Missing>),
    #[default]
    Starting,
    Up(Up),
    Failed,
}

#[derive(Clone)]
pub(super) struct Up {
    sandbox: Arc<Sandbox>,
    /// `None` for a service that takes sockets.
    pub(super) handlers: Option<Arc<Handlers>>,
}

impl Term {
    pub(super) fn sandbox(&self) -> Option<&Arc<Sandbox>> {
        if let Phase::Up(up) = &self.phase { Some(&up.sandbox) } else { None }
    }
}

impl Service {
    /// Takes what the service would run on now, or what it lacks.
    pub(super) fn offer(&self, offer: Result<Job, Vec<Missing>>) {
        self.term.send_if_modified(|term| {
            (term.job, term.phase) = match offer {
                Ok(job)
                    if term.job.as_ref().is_some_and(|current| current.has_sources_of(&job)) =>
                {
                    return false;
                }
                Ok(job) => (Some(Arc::new(job)), Phase::Starting),
                Err(missing) => (None, Phase::Waiting(missing)),
            };
            term.number += 1;
            true
        });
    }

    /// Ends the term `number`. Its files stay for the next, unless they are what is wrong.
    pub(super) fn restart(&self, number: u64, failure: Outcome) {
        self.term.send_if_modified(|term| {
            let is_current = term.number == number;
            if is_current {
                if matches!(failure.ending, Ending::FileLimit(_)) {
                    term.phase = Phase::Starting;
                }
                (term.number, term.failure) = (number + 1, Some(failure));
            }
            is_current
        });
    }

    pub(super) async fn supervise(self: Arc<Self>, instance: Arc<Instance>) {
        let (mut terms, mut pause) = (self.term.subscribe(), Duration::ZERO);
        while let Ok((number, Some(job))) = terms
            .wait_for(|term| term.job.is_some())
            .await
            .map(|term| (term.number, term.job.clone()))
        {
            let ((running, halt), began, activity) =
                (watch::channel(()), Instant::now(), self.activity());
            let (service, instance, current) = (self.clone(), instance.clone(), job.clone());
            let life = spawn_blocking(move || {
                let ended = service.live(&instance, &current, number, halt);
                service.restart(
                    number,
                    ended.unwrap_or_else(|ending| {
                        service.publish(number, Phase::Failed);
                        Outcome { ending, milliseconds: 0, memory: 0 }
                    }),
                );
            });
            let _ = terms.wait_for(|term| term.number != number).await;
            drop(running);
            let _ = life.await;

            // One that ends before it has been of use is tried less and less often.
            let was_of_use = self.activity() != activity || began.elapsed() > LONGEST_PAUSE;
            pause = if was_of_use {
                Duration::ZERO
            } else {
                (2 * pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
            };
            let _ = timeout(
                pause,
                terms.wait_for(|term| !term.job.as_ref().is_some_and(|it| Arc::ptr_eq(it, &job))),
            )
            .await;
        }
    }

    /// Blocks for the whole term.
    fn live(
        self: &Arc<Self>,
        instance: &Arc<Instance>,
        job: &Job,
        number: u64,
        mut halt: Halt,
    ) -> Result<Outcome, Ending> {
        let earlier = self.term.borrow().sandbox().cloned();
        let sandbox = earlier.map_or_else(
            || Sandbox::new(instance, job, self.allowance.clone()).map(Arc::new),
            Ok,
        )?;
        if self.allowance.listener.is_some() {
            let guest = sandbox.guest(Some(halt))?;
            self.publish(number, Phase::Up(Up { sandbox, handlers: None }));
            return job
                .code
                .run(guest)
                .map_err(|error| ending("it cannot be started", error.into()));
        }

        let (service, files) = (self.clone(), sandbox.clone());
        let failed = move |failure: Outcome| match failure.ending {
            Ending::FileLimit(_) => service.restart(number, failure),
            _ => service.term.send_modify(|term| term.failure = Some(failure)),
        };
        let setup = Setup {
            guest: Box::new(move || files.guest(None)),
            patience: instance.policy.limits.request,
            parties: instance.policy.parties_calling(&job.name),
            failed: Box::new(failed),
        };
        let handlers =
            Handlers::start(&job.code, setup).map_err(|error| Ending::Trap(error.to_string()))?;
        self.publish(number, Phase::Up(Up { sandbox, handlers: Some(handlers) }));
        let _ = Handle::current().block_on(halt.changed());
        Ok(Outcome { ending: Ending::Exit(0), milliseconds: 0, memory: 0 })
    }

    fn publish(&self, number: u64, phase: Phase) {
        self.term
            .send_if_modified(|term| (term.number == number).then(|| term.phase = phase).is_some());
    }

    fn activity(&self) -> Option<u64> {
        self.allowance.listener.as_ref().map(|listener| listener.activity())
    }
}

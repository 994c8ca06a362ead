//! What ends a run from outside: its time limit, or whoever started it.

use std::{
    future::{pending, poll_fn},
    pin::pin,
    sync::{Arc, LazyLock},
    time::Instant,
};

use cloister_net::Listener;
use cloister_policy::{Bytes, Period};
use cloister_wire::Ending;
use tokio::{runtime::Runtime, sync::watch};

/// Stops a guest when its sender is dropped.
pub type Halt = watch::Receiver<()>;

/// Unwinds the guest and ends the run.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the run has ended")]
pub(crate) enum Stop {
    Exit(u32),
    MemoryLimit(Bytes),
    FileLimit(Bytes),
    TimeLimit(Period),
    Halted,
}

#[derive(Clone, Default)]
pub(crate) struct Bounds {
    pub(crate) deadline: Option<(Instant, Period)>,
    pub(crate) halt: Option<Halt>,
    /// Hears when the guest waits, to tell an idle service from a stuck one.
    pub(crate) listener: Option<Arc<Listener>>,
}

/// The threads of handlers and of guests' connections, so that no guest holds up the isolate's own.
pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder
            .worker_threads(threads)
            .thread_name("guests")
            .enable_all()
            .build()
            .expect("there is room for a few threads")
    });
    &RUNTIME
}

impl Bounds {
    pub(crate) fn check(&self) -> Result<(), Stop> {
        match self.deadline {
            Some((deadline, limit)) if Instant::now() >= deadline => Err(Stop::TimeLimit(limit)),
            _ if self.halt.as_ref().is_some_and(|halt| halt.has_changed().is_err()) => {
                Err(Stop::Halted)
            }
            _ => Ok(()),
        }
    }

    /// Blocks until `work` is done, or the run must end.
    pub(crate) fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T, Stop> {
        let out_of_time = async {
            let Some((deadline, limit)) = self.deadline else { return pending().await };
            tokio::time::sleep_until(deadline.into()).await;
            Stop::TimeLimit(limit)
        };
        let halted = async {
            let Some(mut halt) = self.halt.clone() else { return pending().await };
            while halt.changed().await.is_ok() {}
        };
        let (mut work, note_rest) =
            (pin!(work), |is_resting| self.listener.iter().for_each(|it| it.note_rest(is_resting)));
        let work = poll_fn(|cx| {
            note_rest(false);
            let progress = work.as_mut().poll(cx);
            note_rest(progress.is_pending());
            progress
        });
        runtime().block_on(async {
            tokio::select! {
                biased;
                done = work => Ok(done),
                stop = out_of_time => Err(stop),
                () = halted => Err(Stop::Halted),
            }
        })
    }
}

impl Stop {
    /// A full quota ends the run: a program that ignored the error would leave a short result.
    pub(crate) fn of(error: cloister_fs::Error) -> Option<Self> {
        match error {
            cloister_fs::Error::Quota { limit } => Some(Self::FileLimit(Bytes(limit))),
            _ => None,
        }
    }
}

impl From<Stop> for Ending {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Exit(code) => Self::Exit(code),
            Stop::MemoryLimit(limit) => Self::MemoryLimit(limit),
            Stop::FileLimit(limit) => Self::FileLimit(limit),
            Stop::TimeLimit(limit) => Self::TimeLimit(limit),
            Stop::Halted => Self::Trap("it was stopped".into()),
        }
    }
}

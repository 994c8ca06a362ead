//! The one source of time for a guest. File times come from it too, or they would be a way around
//! a coarse clock.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

/// Nanoseconds since 1970, which move in steps and never go back.
#[derive(Debug)]
pub struct Clock {
    started: Instant,
    start: u64,
    step: Option<u64>,
    latest: AtomicU64,
}

impl Clock {
    /// Runs on from `since_epoch`, in whole steps.
    pub fn new(since_epoch: Duration, step: Duration) -> Self {
        Self {
            start: nanoseconds(since_epoch),
            step: Some(nanoseconds(step).max(1)),
            ..Self::denied()
        }
    }

    /// Tells no time. Files that it stamps date from 1970.
    pub fn denied() -> Self {
        Self { started: Instant::now(), start: 0, step: None, latest: AtomicU64::new(0) }
    }

    /// The size of a step.
    pub fn step(&self) -> Option<u64> {
        self.step
    }

    /// The time.
    pub fn now(&self) -> Option<u64> {
        let step = self.step?;
        let exact = self.start.saturating_add(nanoseconds(self.started.elapsed()));
        // A host can turn back even the monotonic clock of its virtual machine.
        let exact = self.latest.fetch_max(exact, Ordering::Relaxed).max(exact);
        Some(if step == 1 { exact } else { exact - exact % step })
    }

    /// What is seen of a `time` that another clock gave.
    pub fn coarsen(&self, time: u64) -> u64 {
        self.step.map_or(0, |step| time - time % step)
    }

    /// The time that has passed since the clock was made, in whole steps.
    pub fn elapsed(&self) -> Option<u64> {
        Some(self.now()? - (self.start - self.start % self.step?))
    }
}

fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

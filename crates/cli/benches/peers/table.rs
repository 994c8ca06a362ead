//! One line of results, and the ways in which samples become one.

use std::{fmt, time::Instant};

use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;

pub(crate) const HEADER: &str =
    "| Measure | Cloister | Peer | Speed-up | Target | Met |\n|---|---|---|---|---|---|";

#[derive(Serialize)]
pub(crate) struct Row {
    measure: String,
    unit: &'static str,
    ours: f64,
    peer: Option<f64>,
    peer_name: Option<&'static str>,
    /// Above 1 where Cloister is the better.
    speedup: Option<f64>,
    target: Option<String>,
    met: Option<bool>,
}

impl Row {
    pub(crate) fn new(measure: impl Into<String>, ours: f64, unit: &'static str) -> Self {
        Self {
            measure: measure.into(),
            unit,
            ours,
            peer: None,
            peer_name: None,
            speedup: None,
            target: None,
            met: None,
        }
    }

    /// More is better in a unit that ends in `/s`, and less in any other.
    pub(crate) fn beside(self, peer_name: &'static str, peer: f64) -> Self {
        let speedup = if self.unit.ends_with("/s") { self.ours / peer } else { peer / self.ours };
        Self { peer: Some(peer), peer_name: Some(peer_name), speedup: Some(speedup), ..self }
    }

    pub(crate) fn speedup_of(self, least: f64) -> Self {
        Self {
            target: Some(format!("{least:.2}x")),
            met: Some(self.speedup >= Some(least)),
            ..self
        }
    }

    pub(crate) fn under(self, limit: f64) -> Self {
        Self {
            target: Some(format!("under {limit} {}", self.unit)),
            met: Some(self.ours < limit),
            ..self
        }
    }

    pub(crate) fn over(self, limit: f64) -> Self {
        Self {
            target: Some(format!("over {limit} {}", self.unit)),
            met: Some(self.ours > limit),
            ..self
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |value: f64| {
            format!(
                "{value:.*} {}",
                if value < 10.0 { 2 } else { usize::from(value < 100.0) },
                self.unit
            )
        };
        let peer =
            self.peer.zip(self.peer_name).map(|(value, name)| format!("{} ({name})", shown(value)));
        let speedup = self.speedup.map(|speedup| format!("{speedup:.2}x"));
        let met = self.met.map(|met| String::from(if met { "yes" } else { "**no**" }));
        let cells = [peer, speedup, self.target.clone(), met].map(Option::unwrap_or_default);
        write!(f, "| {} | {} | {} |", self.measure, shown(self.ours), cells.join(" | "))
    }
}

pub(crate) fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

/// The median of each figure over `rounds` rounds. Each round measures every contender once, so
/// that a slow spell of the machine falls on all alike.
pub(crate) fn medians<F: AsMut<[f64]> + Clone>(rounds: usize, round: impl FnMut() -> F) -> F {
    ranked(rounds / 2, std::iter::repeat_with(round).take(rounds).collect())
}

/// The least of each time, for work that is the same every round, so that all else is noise.
pub(crate) fn quickest<F: AsMut<[f64]> + Clone>(rounds: usize, round: impl FnMut() -> F) -> F {
    ranked(0, std::iter::repeat_with(round).take(rounds).collect())
}

fn ranked<F: AsMut<[f64]> + Clone>(rank: usize, mut samples: Vec<F>) -> F {
    let mut chosen = samples[0].clone();
    for (index, figure) in chosen.as_mut().iter_mut().enumerate() {
        let mut column: Vec<_> =
            samples.iter_mut().map(|figures| figures.as_mut()[index]).collect();
        column.sort_by(f64::total_cmp);
        *figure = column[rank];
    }
    chosen
}

/// The processor time that this process has used, in seconds.
pub(crate) fn cpu_time() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

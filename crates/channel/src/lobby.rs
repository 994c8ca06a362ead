//! Bounds the connections that have not yet shown who they are.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// How long a connection has to show that it is welcome.
const DEADLINE: Duration = Duration::from_secs(10);
/// How many may be trying to. One more pushes out the oldest.
const CAPACITY: usize = 1024;

/// Where strangers wait, so that slow or silent ones cannot keep others out.
#[derive(Debug, Default)]
pub struct Lobby(Mutex<Strangers>);

#[derive(Debug, Default)]
struct Strangers {
    arrivals: u64,
    waiting: BTreeMap<u64, oneshot::Sender<()>>,
}

impl Lobby {
    /// Runs `greeting` until it ends, its deadline passes or it is pushed out.
    pub async fn attend<T>(&self, greeting: impl Future<Output = Option<T>>) -> Option<T> {
        let (place, pushed_out) = oneshot::channel();
        let arrival = {
            let Strangers { arrivals, waiting } = &mut *self.0.lock();
            if waiting.len() >= CAPACITY {
                waiting.pop_first();
            }
            *arrivals += 1;
            waiting.insert(*arrivals, place);
            *arrivals
        };
        let result = tokio::select! {
            result = tokio::time::timeout(DEADLINE, greeting) => result.ok().flatten(),
            _ = pushed_out => None,
        };
        self.0.lock().waiting.remove(&arrival);
        result
    }
}

//! The isolate's time: the latest of this release's date, the authority's time and the host's. It
//! never goes back.

use std::time::{Duration, SystemTime};

use cloister_attest::Timestamp;
use parking_lot::Mutex;

/// 2027-01-01. A constant rather than the time of the build, which would not be reproducible.
const RELEASED: Duration = Duration::from_secs(1_798_761_600);

pub(crate) struct Clock {
    host: Box<dyn Fn() -> SystemTime + Send + Sync>,
    latest: Mutex<Duration>,
}

impl Clock {
    pub(crate) fn new(host: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        Self { host: Box::new(host), latest: Mutex::new(RELEASED) }
    }

    pub(crate) fn since_epoch(&self) -> Duration {
        let claimed = (self.host)().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let mut latest = self.latest.lock();
        *latest = claimed.max(*latest);
        *latest
    }

    pub(crate) fn advance_to(&self, time: Timestamp) {
        let mut latest = self.latest.lock();
        *latest = Duration::from_secs(time.unix()).max(*latest);
    }

    pub(crate) fn now(&self) -> Timestamp {
        Timestamp::from_unix(self.since_epoch().as_secs())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_cannot_turn_time_back() {
        let later = RELEASED.as_secs() + 100;
        let claims = Mutex::new(vec![later + 1, later - 50, later, 0]);
        let clock = Clock::new(move || {
            SystemTime::UNIX_EPOCH + Duration::from_secs(claims.lock().pop().unwrap())
        });

        assert_eq!(clock.now().to_string(), "2027-01-01T00:00:00Z");
        assert_eq!([(); 3].map(|()| clock.now().unix()), [later, later, later + 1]);
    }
}

//! The time at which evidence is judged.

use std::{
    fmt,
    str::FromStr,
    time::{Duration, SystemTime},
};

use cloister_policy::ValueError;
use serde::{Deserialize, Serialize};

/// A moment from 1970 to 9999, to the second, written as in `2027-01-31T12:00:00Z`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Timestamp(u64);

impl Timestamp {
    const LAST: u64 = 253_402_300_799;

    /// Times past the year 9999, which only a lying clock gives, become its last second.
    pub fn from_unix(seconds: u64) -> Self {
        Self(seconds.min(Self::LAST))
    }

    /// Seconds since 1970.
    pub fn unix(self) -> u64 {
        self.0
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::from_unix(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs())
    }
}

impl FromStr for Timestamp {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        humantime::parse_rfc3339(text)
            .map(Self::from)
            .map_err(|_| ValueError::new(text, "a time in UTC, such as `2027-01-31T12:00:00Z`"))
    }
}

impl TryFrom<String> for Timestamp {
    type Error = ValueError;

    fn try_from(text: String) -> Result<Self, ValueError> {
        text.parse()
    }
}

impl From<Timestamp> for String {
    fn from(time: Timestamp) -> Self {
        time.to_string()
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs(self.0))
            .fmt(f)
    }
}

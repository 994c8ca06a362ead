//! Sizes and lengths of time. Each value has one spelling when written, which digests rely on.

use std::{fmt, str::FromStr, time::Duration};

use crate::text::{ValueError, string_value};

/// A size, such as `512MiB` or `2GB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

/// A length of time above zero, such as `10ms` or `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period {
    nanoseconds: u64,
}

const BINARY_UNITS: [(&str, u64); 5] =
    [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1)];
const DECIMAL_UNITS: [(&str, u64); 4] =
    [("TB", 1_000_000_000_000), ("GB", 1_000_000_000), ("MB", 1_000_000), ("kB", 1000)];
const TIME_UNITS: [(&str, u64); 6] = [
    ("h", 3_600_000_000_000),
    ("m", 60_000_000_000),
    ("s", 1_000_000_000),
    ("ms", 1_000_000),
    ("us", 1000),
    ("ns", 1),
];

impl Period {
    /// The same length as a standard type.
    pub fn duration(self) -> Duration {
        Duration::from_nanos(self.nanoseconds)
    }
}

impl FromStr for Bytes {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let count = text[..text.len() - unit.len()].parse::<u64>().ok();
        let mut units = BINARY_UNITS.iter().chain(&DECIMAL_UNITS);
        units
            .find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))
            .and_then(|(_, size)| count?.checked_mul(*size))
            .map(Self)
            .ok_or_else(|| {
                ValueError::new(
                    text,
                    "a size: write a whole number and a unit, as in `1536MiB` or `2GB`",
                )
            })
    }
}

impl FromStr for Period {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        humantime::parse_duration(text)
            .ok()
            // To the parser `5M` is five months, which no one who types it here means.
            .filter(|duration| !duration.is_zero() && !text.contains('M'))
            .and_then(|duration| duration.as_nanos().try_into().ok())
            .map(|nanoseconds| Self { nanoseconds })
            .ok_or_else(|| {
                ValueError::new(
                    text,
                    "a length of time above zero, such as `10ms`, `30s`, `5m` or `2h`",
                )
            })
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_exactly(f, self.0, BINARY_UNITS.iter().chain(&DECIMAL_UNITS))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_exactly(f, self.nanoseconds, TIME_UNITS.iter())
    }
}

/// Writes `value` in the largest unit that divides it.
fn write_exactly<'a>(
    f: &mut fmt::Formatter<'_>,
    value: u64,
    units: impl Iterator<Item = &'a (&'a str, u64)>,
) -> fmt::Result {
    let (name, size) = units
        .filter(|(_, size)| value.is_multiple_of(*size) && *size <= value.max(1))
        .max_by_key(|(_, size)| size)
        .ok_or(fmt::Error)?;
    write!(f, "{}{name}", value / size)
}

string_value!(Bytes, Bytes::to_string, "^[0-9]+ ?([kKmMgGtT][iI]?)?[bB]$");
string_value!(Period, Period::to_string, "^[0-9]");

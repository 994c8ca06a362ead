//! Values that are written as strings, and strings that must stay harmless on a terminal.

use std::fmt::{self, Write};

/// A string that does not spell the value that was expected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{}` is not {expected}", Printable(found))]
pub struct ValueError {
    found: String,
    expected: &'static str,
}

/// Shows text with its control characters and direction overrides escaped.
pub struct Printable<'a>(pub &'a str);

impl ValueError {
    /// `expected` completes the sentence "… is not".
    pub fn new(found: &str, expected: &'static str) -> Self {
        let found = found.chars().take(200).collect();
        Self { found, expected }
    }
}

impl Printable<'_> {
    /// Whether `c` could move the cursor or reorder what is shown.
    pub fn escapes(c: char) -> bool {
        c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    }
}

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = String::with_capacity(self.0.len());
        for c in self.0.chars() {
            match Self::escapes(c) {
                true => write!(shown, "{}", c.escape_default())?,
                false => shown.push(c),
            }
        }
        f.pad(&shown)
    }
}

/// Reads a type with `FromStr` and writes it with the given function, in every serde format.
macro_rules! string_value {
    ($type:ident, $write:expr, $pattern:literal) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&$write(self))
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        #[cfg(feature = "tools")]
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "pattern": $pattern })
            }
        }
    };
}

pub(crate) use string_value;

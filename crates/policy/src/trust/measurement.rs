//! The numbers that say what code an isolate runs.

use std::{collections::BTreeMap, fmt, ops::Deref, str::FromStr};

use serde::{Deserialize, Serialize, de};

use crate::text::{ValueError, string_value};

/// Bytes, written as hex digits.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hex(pub Vec<u8>);

/// One accepted build of the isolate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(untagged)]
pub enum Measurement {
    /// On a platform where one number covers everything.
    Single(Hex),
    /// On one that has several registers, by their names. All that are named must match.
    Registers(BTreeMap<String, Hex>),
}

impl FromStr for Hex {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let digits = text.strip_prefix("0x").unwrap_or(text);
        hex::decode(digits)
            .map(Self)
            .map_err(|_| ValueError::new(text, "an even number of hex digits"))
    }
}

impl From<&[u8]> for Hex {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl Deref for Hex {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Hex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&data_encoding::HEXLOWER.encode(self))
    }
}

impl fmt::Debug for Hex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

string_value!(Hex, Hex::to_string, "^(0x)?([0-9a-fA-F]{2})*$");

impl fmt::Display for Measurement {
    /// As it is written in a policy.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Single(value) => write!(f, "\"{value}\""),
            Self::Registers(registers) => {
                let pairs: Vec<_> =
                    registers.iter().map(|(name, value)| format!("{name} = \"{value}\"")).collect();
                write!(f, "{{ {} }}", pairs.join(", "))
            }
        }
    }
}

/// By hand, because an untagged enum would hide why a value is wrong.
impl<'de> Deserialize<'de> for Measurement {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> de::Visitor<'de> for Either {
            type Value = Measurement;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("hex digits, or a table of registers")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Measurement, E> {
                text.parse().map(Measurement::Single).map_err(E::custom)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Measurement, A::Error> {
                BTreeMap::deserialize(de::value::MapAccessDeserializer::new(map))
                    .map(Measurement::Registers)
            }
        }

        deserializer.deserialize_any(Either)
    }
}

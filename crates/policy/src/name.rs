//! Names of principals and programs.

use std::{borrow::Borrow, fmt, str::FromStr};

use crate::text::{ValueError, string_value};

/// A name that is safe in a path, a URL and a terminal, and that no other name can imitate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(String);

impl Name {
    /// The name as written.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Lists names for a sentence: "a", "a and b", "a, b and c", or "nobody".
    pub fn list(names: impl IntoIterator<Item = impl fmt::Display>) -> String {
        let names: Vec<_> = names.into_iter().map(|name| name.to_string()).collect();
        match names.as_slice() {
            [] => "nobody".into(),
            [only] => only.clone(),
            [rest @ .., last] => format!("{} and {last}", rest.join(", ")),
        }
    }
}

impl FromStr for Name {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let valid = text.len() <= 64
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        match valid {
            true => Ok(Self(text.into())),
            false => Err(ValueError::new(
                text,
                "a name: use up to 64 ASCII letters, digits, `-`, `_` and `.`, a letter or digit first",
            )),
        }
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

string_value!(Name, Name::as_str, "^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$");

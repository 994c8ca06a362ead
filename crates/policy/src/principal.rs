//! The parties of a policy.

use serde::{Deserialize, Serialize};

use crate::{Certificate, Digest};

/// One party.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(try_from = "Written", into = "Written")]
pub struct Principal {
    /// How it proves who it is.
    pub credential: Credential,
    /// A second key, which can only approve.
    pub recovery: Option<Digest>,
}

/// How a party proves who it is.
#[derive(Clone, Debug, PartialEq)]
pub enum Credential {
    /// With the key that has this id.
    Key(Digest),
    /// With any client certificate from this CA.
    Ca(Certificate),
}

/// A party, with either `key` or `ca`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct Written {
    /// The id of its key, which `cloister keygen` printed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    key: Option<Digest>,
    /// A CA, in PEM. Everyone with a client certificate from it is this one party.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ca: Option<Certificate>,
    /// The id of a key that can approve in its place, and do nothing else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    recovery: Option<Digest>,
}

impl Principal {
    /// One that has this key, and no other.
    pub fn with_key(id: Digest) -> Self {
        Self { credential: Credential::Key(id), recovery: None }
    }
}

impl TryFrom<Written> for Principal {
    type Error = &'static str;

    fn try_from(Written { key, ca, recovery }: Written) -> Result<Self, Self::Error> {
        match (key, ca) {
            (Some(key), None) => Ok(Self { credential: Credential::Key(key), recovery }),
            (None, Some(ca)) => Ok(Self { credential: Credential::Ca(ca), recovery }),
            _ => Err("a principal has exactly one of `key` and `ca`"),
        }
    }
}

impl From<Principal> for Written {
    fn from(Principal { credential, recovery }: Principal) -> Self {
        match credential {
            Credential::Key(key) => Self { key: Some(key), ca: None, recovery },
            Credential::Ca(ca) => Self { key: None, ca: Some(ca), recovery },
        }
    }
}

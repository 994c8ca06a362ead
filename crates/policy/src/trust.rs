//! The `[trust]` table: which platforms may protect the isolate.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What protects an isolate and signs its evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Platform {
    /// Nothing does.
    InsecureDev,
}

/// One table for each accepted platform.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Trust {
    /// Accepts an isolate that nothing protects from its host. For development only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub insecure_dev: Option<InsecureDev>,
}

/// An empty table: this platform has nothing to pin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct InsecureDev {}

impl Platform {
    /// Every platform that this release knows.
    pub const ALL: [Self; 1] = [Self::InsecureDev];

    /// The platform's key under `[trust]`.
    pub fn name(self) -> &'static str {
        match self {
            Self::InsecureDev => "insecure_dev",
        }
    }
}

impl Trust {
    /// Trusts `insecure_dev` alone.
    pub fn insecure_dev() -> Self {
        Self { insecure_dev: Some(InsecureDev {}) }
    }

    /// Whether evidence from `platform` can be accepted at all.
    pub fn names(&self, platform: Platform) -> bool {
        match platform {
            Platform::InsecureDev => self.insecure_dev.is_some(),
        }
    }

    /// The platforms that have a table.
    pub fn platforms(&self) -> impl Iterator<Item = Platform> {
        Platform::ALL.into_iter().filter(|platform| self.names(*platform))
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

//! What a platform signs, and the claims that are left of it once it has been checked.

use cloister_policy::{Digest, Platform, Trust};
use serde::{Deserialize, Serialize};

use crate::{Error, Timestamp, insecure_dev};

/// A platform's statement about an isolate. Nothing in it is known to be true.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Evidence {
    /// An unsigned report, which anyone can make.
    InsecureDev {
        /// A fixed header and the report data.
        #[serde(with = "hex")]
        report: Vec<u8>,
    },
}

/// The 64 bytes that an isolate has its platform sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReportData(pub [u8; 64]);

/// What evidence has proved. Only [`Evidence::appraise`] makes one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claims {
    /// What protects the isolate.
    pub platform: Platform,
    /// What the isolate had signed.
    pub report_data: ReportData,
    /// When the evidence was judged to hold.
    pub at: Timestamp,
}

impl Evidence {
    /// What `insecure_dev` says when it is asked to sign `data`.
    pub fn insecure_dev(data: &ReportData) -> Self {
        Self::InsecureDev { report: insecure_dev::report(data) }
    }

    /// The platform that it claims to come from.
    pub fn platform(&self) -> Platform {
        match self {
            Self::InsecureDev { .. } => Platform::InsecureDev,
        }
    }

    /// Checks the evidence against a policy's `[trust]`, as of the time `at`.
    pub fn appraise(&self, trust: &Trust, at: Timestamp) -> Result<Claims, Error> {
        let platform = self.platform();
        if !trust.names(platform) {
            return Err(Error::UntrustedPlatform(platform));
        }
        let report_data = match self {
            Self::InsecureDev { report } => insecure_dev::read(report)?,
        };
        Ok(Claims { platform, report_data, at })
    }
}

impl From<Digest> for ReportData {
    /// The digest, and then zeros.
    fn from(root: Digest) -> Self {
        let mut data = [0; 64];
        data[..32].copy_from_slice(&root.0);
        Self(data)
    }
}

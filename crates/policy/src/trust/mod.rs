//! The `[trust]` table: which platforms may protect the isolate, and what must run on them.

mod measurement;
mod rules;
mod tables;

use std::{collections::BTreeSet, fmt, str::FromStr};

pub use measurement::{Hex, Measurement};
use serde::{Deserialize, Serialize};
pub use tables::{
    CcaTrust, InsecureDev, IntelTcb, IntelTrust, NitroTrust, SnpTcb, SnpTrust, TcbStatus, TpmTrust,
};

use crate::{ValueError, document::is_default};

/// What protects an isolate and signs its evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "`Trust` describes each")]
pub enum Platform {
    Sgx,
    Tdx,
    Snp,
    Cca,
    Nitro,
    Tpm,
    InsecureDev,
}

/// One table for each accepted platform.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Trust {
    /// Intel SGX, with DCAP.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sgx: Option<IntelTrust>,
    /// Intel TDX.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tdx: Option<IntelTrust>,
    /// AMD SEV-SNP.
    #[serde(default, skip_serializing_if = "is_default")]
    pub snp: Option<SnpTrust>,
    /// Arm CCA.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cca: Option<CcaTrust>,
    /// AWS Nitro Enclaves.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nitro: Option<NitroTrust>,
    /// Measured boot with a TPM 2.0, which does not protect memory.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tpm: Option<TpmTrust>,
    /// Accepts an isolate that nothing protects from its host. For development only.
    #[serde(default, skip_serializing_if = "is_default")]
    pub insecure_dev: Option<InsecureDev>,
}

impl Platform {
    /// Every platform, those that protect memory first.
    pub const ALL: [Self; 7] =
        [Self::Sgx, Self::Tdx, Self::Snp, Self::Cca, Self::Nitro, Self::Tpm, Self::InsecureDev];

    /// The platform's key under `[trust]`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sgx => "sgx",
            Self::Tdx => "tdx",
            Self::Snp => "snp",
            Self::Cca => "cca",
            Self::Nitro => "nitro",
            Self::Tpm => "tpm",
            Self::InsecureDev => "insecure_dev",
        }
    }

    /// The registers that decide what code runs, all of which a policy must pin. There are none
    /// where a single number does.
    pub fn code_registers(self) -> &'static [&'static str] {
        match self {
            Self::Sgx | Self::Snp | Self::InsecureDev => &[],
            Self::Tdx => &["mrtd", "rtmr0", "rtmr1", "rtmr2", "rtmr3"],
            Self::Cca => &["rim", "rem0", "rem1", "rem2", "rem3", "firmware"],
            Self::Nitro => &["pcr0", "pcr1", "pcr2"],
            // Firmware, option ROMs and boot loader; then the command line, kernel, initramfs
            // and its extensions, where GRUB and systemd-stub put them.
            Self::Tpm => &["pcr0", "pcr2", "pcr4", "pcr8", "pcr9", "pcr11", "pcr12", "pcr13"],
        }
    }
}

impl Trust {
    /// Trusts `insecure_dev` alone.
    pub fn insecure_dev() -> Self {
        Self { insecure_dev: Some(InsecureDev {}), ..Self::default() }
    }

    /// Whether evidence from `platform` can be accepted at all.
    pub fn names(&self, platform: Platform) -> bool {
        match platform {
            Platform::InsecureDev => self.insecure_dev.is_some(),
            hardware => self.measurements(hardware).is_some(),
        }
    }

    /// The platforms that have a table.
    pub fn platforms(&self) -> impl Iterator<Item = Platform> {
        Platform::ALL.into_iter().filter(|platform| self.names(*platform))
    }

    fn measurements(&self, platform: Platform) -> Option<&BTreeSet<Measurement>> {
        match platform {
            Platform::Sgx => self.sgx.as_ref().map(|table| &table.measurements),
            Platform::Tdx => self.tdx.as_ref().map(|table| &table.measurements),
            Platform::Snp => self.snp.as_ref().map(|table| &table.measurements),
            Platform::Cca => self.cca.as_ref().map(|table| &table.measurements),
            Platform::Nitro => self.nitro.as_ref().map(|table| &table.measurements),
            Platform::Tpm => self.tpm.as_ref().map(|table| &table.measurements),
            Platform::InsecureDev => None,
        }
    }

    /// The `insecure_` keys that are set in the platforms' tables, as in `sgx.insecure_advisories`.
    #[cfg(feature = "tools")]
    pub(crate) fn weakening_keys(&self) -> impl Iterator<Item = String> {
        crate::diff::settings(self).into_keys().filter(|key| key.contains(".insecure_"))
    }
}

impl FromStr for Platform {
    type Err = ValueError;

    fn from_str(name: &str) -> Result<Self, ValueError> {
        let known = Self::ALL.into_iter().find(|platform| platform.name() == name);
        known.ok_or_else(|| {
            ValueError::new(name, "one of sgx, tdx, snp, cca, nitro, tpm and insecure_dev")
        })
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

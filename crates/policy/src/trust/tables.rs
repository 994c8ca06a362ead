//! The table that each platform has under `[trust]`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Hex, Measurement};
use crate::{Anchor, document::is_default};

/// An empty table: this platform has nothing to pin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct InsecureDev {}

/// Intel SGX or TDX.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct IntelTrust {
    /// For SGX, values of MRENCLAVE. For TDX, tables of `mrtd` and `rtmr0` to `rtmr3`.
    pub measurements: BTreeSet<Measurement>,
    /// A floor, beside Intel's own verdict.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_tcb: IntelTcb,
    /// If given, the only machines that are accepted, by their PPID.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hardware_ids: BTreeSet<Hex>,
    /// Statuses to accept beside UpToDate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub insecure_tcb_statuses: BTreeSet<TcbStatus>,
    /// The advisories to accept with such a status. All that apply must be named.
    #[serde(default, skip_serializing_if = "is_default")]
    pub insecure_advisories: BTreeSet<String>,
    /// Roots to trust in place of Intel's, for test hardware.
    #[serde(default, skip_serializing_if = "is_default")]
    pub insecure_roots: BTreeSet<Anchor>,
}

/// The least security versions of an Intel platform.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct IntelTcb {
    /// Intel's `tcbEvaluationDataNumber`, which shuts out older collateral that has not yet expired.
    #[serde(default, skip_serializing_if = "is_default")]
    pub evaluation: u32,
    /// The 16 components of the CPU SVN in the PCK certificate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpu_svn: [u8; 16],
    /// The PCE SVN in the PCK certificate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pce_svn: u16,
}

/// What Intel says of a platform's security versions. A revoked one cannot be accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[allow(missing_docs, reason = "they are Intel's names")]
pub enum TcbStatus {
    // In the order of their names, which is how a digest sorts them.
    ConfigurationAndSWHardeningNeeded,
    ConfigurationNeeded,
    OutOfDate,
    OutOfDateConfigurationNeeded,
    SWHardeningNeeded,
    UpToDate,
}

/// AMD SEV-SNP.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct SnpTrust {
    /// Launch measurements.
    pub measurements: BTreeSet<Measurement>,
    /// The least firmware versions. AMD signs no verdict on them, so take them from its bulletins.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_tcb: SnpTcb,
    /// The privilege level that reports must come from. The default is 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub vmpl: u8,
    /// If given, the only machines that are accepted, by their chip id.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hardware_ids: BTreeSet<Hex>,
    /// Accepts evidence that comes without AMD's revocation list.
    #[serde(default, skip_serializing_if = "is_default")]
    pub insecure_skip_revocation: bool,
    /// Roots to trust in place of AMD's, for test hardware.
    #[serde(default, skip_serializing_if = "is_default")]
    pub insecure_roots: BTreeSet<Anchor>,
}

/// The security versions of an AMD platform.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct SnpTcb {
    /// The first mutable code, from Turin on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fmc: u8,
    /// The secure processor's boot loader.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bootloader: u8,
    /// The secure processor's operating system.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tee: u8,
    /// The SNP firmware.
    #[serde(default, skip_serializing_if = "is_default")]
    pub snp: u8,
    /// The microcode patch level.
    #[serde(default, skip_serializing_if = "is_default")]
    pub microcode: u8,
}

/// AWS Nitro Enclaves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct NitroTrust {
    /// Tables of `pcr0`, `pcr1`, `pcr2` and any others.
    pub measurements: BTreeSet<Measurement>,
    /// If given, the only machines that are accepted, by their PCR 4, which is a hash of the instance id.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hardware_ids: BTreeSet<Hex>,
    /// Roots to trust in place of AWS's, for test hardware.
    #[serde(default, skip_serializing_if = "is_default")]
    pub insecure_roots: BTreeSet<Anchor>,
}

/// Arm CCA.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct CcaTrust {
    /// Tables of `rim`, `rem0` to `rem3` and `firmware`.
    pub measurements: BTreeSet<Measurement>,
    /// The platforms' attestation keys.
    pub roots: BTreeSet<Anchor>,
    /// If given, the only machines that are accepted, by their instance id.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hardware_ids: BTreeSet<Hex>,
}

/// A TPM 2.0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct TpmTrust {
    /// Tables of SHA-256 PCRs: 0, 2, 4, 8, 9, 11, 12, 13 and any others.
    pub measurements: BTreeSet<Measurement>,
    /// Attestation keys, or CAs that certify only such keys.
    #[serde(default, skip_serializing_if = "is_default")]
    pub roots: BTreeSet<Anchor>,
    /// Accepts a virtual TPM whose key this SEV-SNP paravisor vouches for, as on Azure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub snp: Option<SnpTrust>,
    /// If given, the only machines that are accepted, by their attestation key id.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hardware_ids: BTreeSet<Hex>,
}

//! What a platform signs, and the way to its verifier.

use cloister_policy::{Anchor, Digest, Hex, Platform, Trust};
use serde::{Deserialize, Serialize};

use crate::{
    Appraisal, Claims, Collateral, Error, Malformed, Pcrs, Timestamp, Wanted, appraisal::Verifier,
    cca, insecure_dev, intel, nitro, snp, tpm,
};

/// A platform's statement about an isolate. Nothing in it is known to be true.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Evidence {
    /// The platform that it claims to come from.
    pub platform: Platform,
    /// The quote, report, document or token, as the platform gave it.
    pub report: Hex,
    /// A TPM's signature over the report, as a `TPMT_SIGNATURE`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<Hex>,
    /// The values of a TPM's PCRs.
    #[serde(default, skip_serializing_if = "Pcrs::is_empty")]
    pub pcrs: Pcrs,
    /// A TCG event log that leads to them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event_log: Option<Hex>,
    /// What it takes to check the report offline.
    #[serde(default, skip_serializing_if = "Collateral::is_empty")]
    pub collateral: Collateral,
}

/// The 64 bytes that an isolate has its platform sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReportData(pub [u8; 64]);

impl Evidence {
    /// A report, and nothing with it yet.
    pub fn new(platform: Platform, report: Vec<u8>) -> Self {
        Self {
            platform,
            report: Hex(report),
            signature: None,
            pcrs: Pcrs::new(),
            event_log: None,
            collateral: Collateral::default(),
        }
    }

    /// What `insecure_dev` says when it is asked to sign `data`.
    pub fn insecure_dev(data: &ReportData) -> Self {
        Self::new(Platform::InsecureDev, insecure_dev::report(data))
    }

    /// Checks an isolate's evidence against a policy's `[trust]`, as of the time `at`.
    pub fn appraise(&self, trust: &Trust, at: Timestamp) -> Result<Claims, Error> {
        self.verify(Verifier::new(self.platform, &[], true, at), Some(trust)).verdict().cloned()
    }

    /// Makes the same checks for someone who wants to see them. Without `trust` the defaults apply,
    /// and any measurement passes. `anchors` take the place of all others, and AMD's revocation list
    /// may be missing.
    pub fn inspect(&self, trust: Option<&Trust>, anchors: &[Anchor], at: Timestamp) -> Appraisal {
        self.verify(Verifier::new(self.platform, anchors, false, at), trust)
    }

    /// What the host has to fetch before this evidence can be checked.
    pub fn wanted(&self) -> Result<Option<Wanted>, Malformed> {
        match (self.platform, &self.collateral.vtpm_report) {
            (Platform::Sgx | Platform::Tdx, _) => intel::wanted(&self.report).map(Some),
            (Platform::Snp, _) => snp::wanted(&self.report, &self.collateral).map(Some),
            (Platform::Tpm, Some(report)) => {
                snp::wanted(tpm::snp_report_in(report)?, &self.collateral).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn verify(&self, mut verifier: Verifier<'_>, trust: Option<&Trust>) -> Appraisal {
        if let Some(trust) = trust {
            let named: Vec<_> = trust.platforms().map(Platform::name).collect();
            let expected = format_args!("one that the policy trusts: {}", named.join(", "));
            verifier.check("platform", trust.names(self.platform), expected, self.platform);
            if verifier.live && !trust.names(self.platform) {
                return verifier.finish(Ok(()));
            }
        }
        let (v, Self { report, collateral, .. }) = (&mut verifier, self);
        let result = match self.platform {
            Platform::Sgx => {
                intel::verify(v, report, collateral, trust.and_then(|it| it.sgx.as_ref()))
            }
            Platform::Tdx => {
                intel::verify(v, report, collateral, trust.and_then(|it| it.tdx.as_ref()))
            }
            Platform::Snp => {
                snp::verify(v, report, collateral, trust.and_then(|it| it.snp.as_ref()))
            }
            Platform::Cca => cca::verify(v, report, trust.and_then(|it| it.cca.as_ref())),
            Platform::Nitro => nitro::verify(v, report, trust.and_then(|it| it.nitro.as_ref())),
            Platform::Tpm => tpm::verify(v, self, trust.and_then(|it| it.tpm.as_ref())),
            Platform::InsecureDev => insecure_dev::verify(v, report, trust.is_some()),
        };
        verifier.finish(result)
    }
}

impl ReportData {
    /// The part that `platform` is given. Not every TPM takes more than a SHA-256.
    pub fn for_platform(&self, platform: Platform) -> &[u8] {
        if platform == Platform::Tpm { &self.0[..32] } else { &self.0 }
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

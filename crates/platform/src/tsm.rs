//! SEV-SNP, TDX and CCA evidence, through Linux's configfs-tsm
//! (`Documentation/ABI/testing/configfs-tsm-report`).

use std::{fs, io, path::PathBuf};

use cloister_attest::{Collateral, Evidence, Malformed, Reader, ReportData};
use cloister_policy::Platform;

use crate::{Attester, at, read, read_text, unexpected, write};

const ATTEMPTS: usize = 8;

pub(crate) struct Tsm {
    platform: Platform,
    entry: PathBuf,
}

impl Tsm {
    pub(crate) fn open(platform: Platform, entry: Option<PathBuf>) -> io::Result<Self> {
        let entry = entry.unwrap_or_else(|| "/sys/kernel/config/tsm/report/cloister".into());
        if !entry.is_dir() {
            let advice = |error| {
                unexpected(format!("{error}; it takes root, configfs and Linux 6.7 or later"))
            };
            fs::create_dir(&entry).map_err(at(&entry)).map_err(advice)?;
        }
        let expected = match platform {
            Platform::Snp => "sev_guest",
            Platform::Tdx => "tdx_guest",
            _ => "arm_cca_guest",
        };
        let provider = read_text(&entry.join("provider"))?;
        if provider != expected {
            return Err(unexpected(format!(
                "reports here come from {provider}, and {platform} needs {expected}"
            )));
        }
        if platform == Platform::Snp {
            // A guest cannot ask at a higher privilege than its own.
            write(&entry.join("privlevel"), read_text(&entry.join("privlevel_floor"))?.as_bytes())?;
        }
        Ok(Self { platform, entry })
    }

    /// Counts every write to the entry, by anyone.
    fn generation(&self) -> io::Result<u64> {
        read_text(&self.entry.join("generation"))?.parse().map_err(unexpected)
    }
}

impl Attester for Tsm {
    fn attest(&mut self, data: &ReportData) -> io::Result<Evidence> {
        for _ in 0..ATTEMPTS {
            let before = self.generation()?;
            write(&self.entry.join("inblob"), &data.0)?;
            let mut evidence = Evidence::new(self.platform, read(&self.entry.join("outblob"))?);
            if self.platform == Platform::Snp {
                evidence.collateral =
                    certificate_table(&read(&self.entry.join("auxblob"))?).unwrap_or_default();
            }
            if self.generation()? == before + 1 {
                return Ok(evidence);
            }
        }
        Err(unexpected(format!("something else keeps writing to {}", self.entry.display())))
    }

    #[cfg(target_os = "linux")]
    fn sealing_secret(&mut self, trust: &cloister_policy::Trust) -> io::Result<Vec<u8>> {
        let snp = trust.snp.as_ref().filter(|_| self.platform == Platform::Snp);
        let least = &snp
            .ok_or_else(|| unexpected(format!("{} has no key to seal with", self.platform)))?
            .min_tcb;
        let report = self.attest(&ReportData([0; 64]))?.report;
        let (vmpl, tcb_version) =
            cloister_attest::snp_key_request(&report, least).map_err(unexpected)?;
        crate::snp_key::derive(vmpl, tcb_version)
    }
}

/// What the hypervisor passes on, if anything: a GUID, an offset and a length for each item, up to
/// an entry of zeros (GHCB specification, section 4.1.8.1).
fn certificate_table(blob: &[u8]) -> Result<Collateral, Malformed> {
    let (mut table, mut collateral) = (Reader(blob), Collateral::default());
    loop {
        let (_guid, offset, len) = (table.bytes(16)?, table.u32_le()?, table.u32_le()?);
        if len == 0 {
            return Ok(collateral);
        }
        let mut item = Reader(blob);
        item.bytes(offset as usize)?;
        // Some providers add items of their own, which are no certificates.
        let _ = collateral.add_file(item.bytes(len as usize)?);
    }
}

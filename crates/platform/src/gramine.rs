//! SGX quotes, through the files that Gramine provides.

use std::{io, path::PathBuf};

use cloister_attest::{Evidence, ReportData};
use cloister_policy::{Platform, Trust};

use crate::{Attester, read, read_text, unexpected, write};

pub(crate) struct Gramine(PathBuf);

impl Gramine {
    pub(crate) fn open(directory: Option<PathBuf>) -> io::Result<Self> {
        let directory = directory.unwrap_or_else(|| "/dev/attestation".into());
        match read_text(&directory.join("attestation_type"))?.as_str() {
            "dcap" => Ok(Self(directory)),
            other => Err(unexpected(format!(
                "Gramine attests by `{other}`; set sgx.remote_attestation = \"dcap\""
            ))),
        }
    }
}

impl Attester for Gramine {
    fn attest(&mut self, data: &ReportData) -> io::Result<Evidence> {
        write(&self.0.join("user_report_data"), &data.0)?;
        Ok(Evidence::new(Platform::Sgx, read(&self.0.join("quote"))?))
    }

    fn sealing_secret(&mut self, _: &Trust) -> io::Result<Vec<u8>> {
        let key = read(&self.0.join("keys/_sgx_mrenclave"))?;
        if key.len() == 16 {
            Ok(key)
        } else {
            Err(unexpected("Gramine's sealing key does not have 16 bytes"))
        }
    }
}

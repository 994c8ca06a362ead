//! The report of the platform that protects nothing. It is unsigned, because a key that the host
//! can read would only make it look like proof.

use cloister_policy::Platform;

use crate::{Error, ReportData};

const HEADER: &[u8] = b"insecure_dev v1\0";

pub(crate) fn report(data: &ReportData) -> Vec<u8> {
    [HEADER, &data.0].concat()
}

pub(crate) fn read(report: &[u8]) -> Result<ReportData, Error> {
    let data = report.strip_prefix(HEADER).and_then(|data| data.try_into().ok());
    data.map(ReportData).ok_or(Error::Malformed {
        platform: Platform::InsecureDev,
        what: "it is not the header and 64 bytes",
    })
}

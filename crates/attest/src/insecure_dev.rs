//! The report of the platform that protects nothing. It is unsigned, because a key that the host
//! can read would only make it look like proof.

use crate::{Malformed, ReportData, appraisal::Verifier};

const HEADER: &[u8] = b"insecure_dev v1\0";

pub(crate) fn report(data: &ReportData) -> Vec<u8> {
    [HEADER, &data.0].concat()
}

pub(crate) fn verify(
    v: &mut Verifier<'_>,
    report: &[u8],
    has_policy: bool,
) -> Result<(), Malformed> {
    let data = report.strip_prefix(HEADER).filter(|data| data.len() == 64);
    v.claims.report_data = data.ok_or(Malformed("it is not the header and 64 bytes"))?.into();
    if !has_policy {
        v.check("platform", false, "a policy that names it", "insecure_dev");
    }
    Ok(())
}

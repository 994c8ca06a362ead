//! Attestation documents from the Nitro Security Module.

use std::{fs::File, io, os::fd::AsRawFd, path::Path};

use aws_nitro_enclaves_nsm_api::{
    api::{Request, Response},
    driver::nsm_process_request,
};
use cloister_attest::{Evidence, ReportData};
use cloister_policy::Platform;

use crate::{Attester, at, unexpected};

/// Attests through whatever carries requests to the module.
pub struct Nitro<F>(pub F);

pub(crate) fn open() -> io::Result<impl Attester> {
    let path = Path::new("/dev/nsm");
    let device = File::options().read(true).write(true).open(path).map_err(at(path))?;
    Ok(Nitro(move |request| nsm_process_request(device.as_raw_fd(), request)))
}

impl<F: FnMut(Request) -> Response + Send + 'static> Attester for Nitro<F> {
    fn attest(&mut self, data: &ReportData) -> io::Result<Evidence> {
        let user_data = Some(data.0.to_vec().into());
        match self.0(Request::Attestation { user_data, nonce: None, public_key: None }) {
            Response::Attestation { document } => Ok(Evidence::new(Platform::Nitro, document)),
            other => Err(unexpected(format!("the security module answered {other:?}"))),
        }
    }
}

//! SHA-2, of any amount of data, and HMAC.

use aws_lc_rs::{digest, hmac};

use crate::{Call, Context, Function, Result, arguments, stateless};

pub(crate) const FUNCTIONS: &[Function] = &[
    ("sha256", || Box::new(digest::Context::new(&digest::SHA256))),
    ("sha384", || Box::new(digest::Context::new(&digest::SHA384))),
    ("sha512", || Box::new(digest::Context::new(&digest::SHA512))),
    ("hmac-sha256", || stateless(|request, _| authenticate(hmac::HMAC_SHA256, &request))),
    ("hmac-sha512", || stateless(|request, _| authenticate(hmac::HMAC_SHA512, &request))),
];

impl Call for digest::Context {
    fn absorb(&mut self, data: &[u8]) -> bool {
        self.update(data);
        true
    }

    fn finish(&mut self, _: Vec<u8>, _: &Context) -> Result<Vec<u8>> {
        let fresh = Self::new(self.algorithm());
        Ok(std::mem::replace(self, fresh).finish().as_ref().into())
    }
}

fn authenticate(algorithm: hmac::Algorithm, request: &[u8]) -> Result<Vec<u8>> {
    let ([key], data) = arguments(request)?;
    Ok(hmac::sign(&hmac::Key::new(algorithm, key), data).as_ref().into())
}

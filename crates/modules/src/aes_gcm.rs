//! AES-GCM, with the guest's own keys and nonces.

use aws_lc_rs::aead::{AES_128_GCM, AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

use crate::{Failure, Function, Result, arguments, invalid, stateless};

pub(crate) const FUNCTIONS: &[Function] = &[
    ("seal", || stateless(|request, _| seal(request))),
    ("open", || stateless(|request, _| open(request))),
];

fn seal(mut request: Vec<u8>) -> Result<Vec<u8>> {
    let (key, nonce, associated) = take_header(&mut request)?;
    key.seal_in_place_append_tag(nonce, associated, &mut request)
        .map_err(|_| invalid("it is too long for GCM"))?;
    Ok(request)
}

fn open(mut request: Vec<u8>) -> Result<Vec<u8>> {
    let (key, nonce, associated) = take_header(&mut request)?;
    let len = key
        .open_in_place(nonce, associated, &mut request)
        .map_err(|_| Failure::Forged("the tag is wrong".into()))?
        .len();
    request.truncate(len);
    Ok(request)
}

/// Leaves only the text in `request`.
fn take_header(request: &mut Vec<u8>) -> Result<(LessSafeKey, Nonce, Aad<Vec<u8>>)> {
    let ([key, nonce, associated], text) = arguments(request)?;
    let algorithm = if key.len() == 16 { &AES_128_GCM } else { &AES_256_GCM };
    let key = UnboundKey::new(algorithm, key).map_err(|_| invalid("a key has 16 or 32 bytes"))?;
    let nonce =
        Nonce::try_assume_unique_for_key(nonce).map_err(|_| invalid("a nonce has 12 bytes"))?;
    let (associated, header_len) = (Aad::from(associated.to_vec()), request.len() - text.len());
    request.drain(..header_len);
    Ok((LessSafeKey::new(key), nonce, associated))
}

//! `TPMS_ATTEST` and `TPMT_SIGNATURE`, from part 2 of the TPM 2.0 library specification.

use crate::{
    Malformed, Reader,
    pki::{Hash, Key, Scheme, der},
};

/// A restricted key signs what starts with this only if the TPM itself made it.
const TPM_GENERATED: u32 = 0xff54_4347;
const ST_ATTEST_QUOTE: u16 = 0x8018;
const ALG_RSASSA: u16 = 0x14;
const ALG_RSAPSS: u16 = 0x16;
const ALG_ECDSA: u16 = 0x18;

pub(super) struct Quote<'a> {
    pub(super) nonce: &'a [u8],
    /// In the order in which they were hashed.
    pub(super) selection: Vec<(Hash, u32)>,
    pub(super) digest: &'a [u8],
}

pub(super) struct Signature<'a> {
    pub(super) hash: Hash,
    algorithm: u16,
    parts: Vec<&'a [u8]>,
}

impl<'a> Quote<'a> {
    pub(super) fn parse(attest: &'a [u8]) -> Result<Self, Malformed> {
        let mut input = Reader(attest);
        if (input.u32_be()?, input.u16_be()?) != (TPM_GENERATED, ST_ATTEST_QUOTE) {
            return Err(Malformed("it is not a TPMS_ATTEST of a quote"));
        }
        let (_signer, nonce, _clock_and_firmware) =
            (input.sized_be()?, input.sized_be()?, input.bytes(17 + 8)?);
        let mut selection = Vec::new();
        for _ in 0..input.u32_be()?.min(16) {
            let (bank, len) = (hash(input.u16_be()?)?, input.u8()?);
            let bitmap = input.bytes(len.into())?;
            let selected = (0..8 * u32::from(len))
                .filter(|pcr| bitmap[*pcr as usize / 8] >> (pcr % 8) & 1 == 1);
            selection.extend(selected.map(|pcr| (bank, pcr)));
        }
        let digest = input.sized_be()?;
        input.end().map(|()| Self { nonce, selection, digest })
    }
}

impl<'a> Signature<'a> {
    pub(super) fn parse(signature: &'a [u8]) -> Result<Self, Malformed> {
        let mut input = Reader(signature);
        let (algorithm, hash) = (input.u16_be()?, hash(input.u16_be()?)?);
        let parts = match algorithm {
            ALG_RSASSA | ALG_RSAPSS => vec![input.sized_be()?],
            ALG_ECDSA => vec![input.sized_be()?, input.sized_be()?],
            _ => return Err(Malformed("its signature is not RSASSA, RSAPSS or ECDSA")),
        };
        input.end().map(|()| Self { hash, algorithm, parts })
    }

    pub(super) fn is_by(&self, key: &Key, message: &[u8]) -> bool {
        match self.algorithm {
            ALG_RSASSA => key.verifies(Scheme::Pkcs1(self.hash), message, self.parts[0]),
            ALG_RSAPSS => key.verifies(Scheme::Pss(self.hash), message, self.parts[0]),
            _ => key.verifies(Scheme::EcdsaDer(self.hash), message, &der::integers(&self.parts)),
        }
    }
}

pub(super) fn hash(algorithm: u16) -> Result<Hash, Malformed> {
    match algorithm {
        0x04 => Ok(Hash::Sha1),
        0x0b => Ok(Hash::Sha256),
        0x0c => Ok(Hash::Sha384),
        0x0d => Ok(Hash::Sha512),
        _ => Err(Malformed("it uses an unknown hash")),
    }
}

//! The layout of an ECDSA quote, versions 3 to 5, from Intel's DCAP library API documents.

use cloister_policy::{Hex, Platform};

use crate::{Malformed, Reader, collateral};

const INTEL_QE_VENDOR: [u8; 16] =
    *b"\x93\x9a\x72\x33\xf7\x9c\x4c\xa9\x94\x0a\x0d\xb3\x95\x7f\x06\x07";
const ECDSA_P256: u16 = 2;
const PCK_CHAIN: u16 = 5;
const QE_REPORT: u16 = 6;

pub(super) struct Quote<'a> {
    pub(super) version: u16,
    pub(super) body: Body<'a>,
    pub(super) signed: &'a [u8],
    pub(super) signature: &'a [u8; 64],
    pub(super) attestation_key: &'a [u8; 64],
    pub(super) qe_report: Enclave<'a>,
    pub(super) qe_signature: &'a [u8; 64],
    pub(super) qe_authentication: &'a [u8],
    /// The PCK certificate first.
    pub(super) chain: Vec<Hex>,
}

pub(super) enum Body<'a> {
    Sgx(Enclave<'a>),
    Tdx(Domain<'a>),
}

/// An SGX report body.
pub(super) struct Enclave<'a>(pub(super) &'a [u8; 384]);

/// A TD report body of TDX 1.0, and what later versions add.
#[derive(Clone, Copy)]
pub(super) struct Domain<'a> {
    pub(super) tee_tcb_svn: &'a [u8; 16],
    pub(super) seam_signer: &'a [u8; 48],
    pub(super) seam_attributes: &'a [u8; 8],
    pub(super) attributes: u64,
    pub(super) mrtd: &'a [u8; 48],
    pub(super) rtmrs: [&'a [u8; 48]; 4],
    pub(super) report_data: &'a [u8; 64],
    /// The module that runs now, where it has been updated since the launch.
    pub(super) tee_tcb_svn_2: Option<&'a [u8; 16]>,
    pub(super) service_td: Option<&'a [u8; 48]>,
}

impl<'a> Quote<'a> {
    /// Whatever follows the quote is padding from the buffer that it was made in.
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut input = Reader(bytes);
        let (version, key_type, tee) = (input.u16_le()?, input.u16_le()?, input.u32_le()?);
        let (_svns, vendor, _user_data) = (input.bytes(4)?, input.array()?, input.bytes(20)?);
        if key_type != ECDSA_P256 || *vendor != INTEL_QE_VENDOR {
            return Err(Malformed("it is not an ECDSA quote from Intel's quoting enclave"));
        }
        let body = match (version, tee) {
            (3 | 4, 0) => Body::Sgx(Enclave(input.array()?)),
            (4, 0x81) => Body::Tdx(Domain::parse(input.bytes(584)?)?),
            (5, _) => match (tee, input.u16_le()?, input.sized_le()?) {
                (0, 1, body) if body.len() == 384 => Body::Sgx(Enclave(Reader(body).array()?)),
                (0x81, kind, body)
                    if matches!((kind, body.len()), (2, 584) | (3, 648) | (4, 885)) =>
                {
                    Body::Tdx(Domain::parse(body)?)
                }
                _ => return Err(Malformed("its body is of an unknown kind")),
            },
            _ => return Err(Malformed("it is not an SGX or TDX quote of version 3 to 5")),
        };
        let signed = &bytes[..bytes.len() - input.0.len()];

        let mut input = Reader(input.sized_le()?);
        let (signature, attestation_key) = (input.array()?, input.array()?);
        if version > 3 {
            input = Reader(certification_data(input, QE_REPORT)?);
        }
        let (qe_report, qe_signature, len) =
            (Enclave(input.array()?), input.array()?, input.u16_le()?);
        let qe_authentication = input.bytes(len.into())?;
        let chain = collateral::blocks(certification_data(input, PCK_CHAIN)?)?;
        Ok(Self {
            version,
            body,
            signed,
            signature,
            attestation_key,
            qe_report,
            qe_signature,
            qe_authentication,
            chain,
        })
    }

    pub(super) fn platform(&self) -> Platform {
        match self.body {
            Body::Sgx(_) => Platform::Sgx,
            Body::Tdx(_) => Platform::Tdx,
        }
    }
}

impl Enclave<'_> {
    pub(super) fn misc_select(&self) -> &[u8] {
        &self.0[16..20]
    }

    pub(super) fn attributes(&self) -> &[u8] {
        &self.0[48..64]
    }

    pub(super) fn is_debug(&self) -> bool {
        self.attributes()[0] & 0b10 != 0
    }

    pub(super) fn mrenclave(&self) -> &[u8] {
        &self.0[64..96]
    }

    pub(super) fn mrsigner(&self) -> &[u8] {
        &self.0[128..160]
    }

    pub(super) fn product(&self) -> u16 {
        u16::from_le_bytes([self.0[256], self.0[257]])
    }

    pub(super) fn svn(&self) -> u16 {
        u16::from_le_bytes([self.0[258], self.0[259]])
    }

    pub(super) fn report_data(&self) -> &[u8] {
        &self.0[320..]
    }
}

impl<'a> Domain<'a> {
    fn parse(body: &'a [u8]) -> Result<Self, Malformed> {
        let mut input = Reader(body);
        let (tee_tcb_svn, _mrseam, seam_signer, seam_attributes) =
            (input.array()?, input.bytes(48)?, input.array()?, input.array()?);
        let (attributes, _xfam, mrtd) =
            (u64::from_le_bytes(*input.array()?), input.bytes(8)?, input.array()?);
        let _config_and_owner = input.bytes(3 * 48)?;
        let (rtmrs, report_data) =
            ([input.array()?, input.array()?, input.array()?, input.array()?], input.array()?);
        let (tee_tcb_svn_2, service_td) = (input.array().ok(), input.array().ok());
        Ok(Self {
            tee_tcb_svn,
            seam_signer,
            seam_attributes,
            attributes,
            mrtd,
            rtmrs,
            report_data,
            tee_tcb_svn_2,
            service_td,
        })
    }
}

fn certification_data(mut input: Reader<'_>, kind: u16) -> Result<&[u8], Malformed> {
    if input.u16_le()? != kind {
        return Err(Malformed(
            "it does not carry its PCK certificate chain; set up the host's quote provider library",
        ));
    }
    let data = input.sized_le()?;
    input.end().map(|()| data)
}

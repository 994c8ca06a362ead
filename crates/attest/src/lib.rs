//! Appraisal: decides what a platform's evidence proves.
//!
//! Everything here is a pure function of evidence, collateral, policy and time. There are no sockets
//! and no clock, so a verdict can be reached again, offline and years later.

#![forbid(unsafe_code)]

mod appraisal;
mod binding;
mod cca;
mod collateral;
mod cose;
mod error;
mod evidence;
mod insecure_dev;
mod intel;
mod nitro;
mod pki;
mod reader;
mod snp;
mod time;
mod tpm;

pub mod merkle;

pub use appraisal::{Appraisal, Check, Claims, Finding};
pub use binding::{
    Attestation, Expected, InstanceKey, PROTOCOL_VERSION, Purpose, Role, Salt, Subject, Verified,
};
pub use collateral::{Collateral, Signed, Wanted, read_anchors};
pub use error::{Error, Malformed};
pub use evidence::{Evidence, ReportData};
pub use pki::forget_signatures;
pub use reader::Reader;
pub use snp::key_request as snp_key_request;
pub use time::Timestamp;
pub use tpm::Pcrs;

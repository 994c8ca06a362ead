//! Appraisal: decides what a platform's evidence proves.
//!
//! Everything here is a pure function of evidence, policy and time. There are no sockets and no
//! clock, so a verdict can be reached again, offline and years later.

#![forbid(unsafe_code)]

mod binding;
mod error;
mod evidence;
mod insecure_dev;
mod time;

pub mod merkle;

pub use binding::{
    Attestation, Expected, InstanceKey, PROTOCOL_VERSION, Purpose, Role, Salt, Subject, Verified,
};
pub use error::Error;
pub use evidence::{Claims, Evidence, ReportData};
pub use time::Timestamp;

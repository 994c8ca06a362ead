//! What an isolate asks of the platform under it: evidence, and a process that keeps its memory to
//! itself.

#![forbid(unsafe_code)]

mod process;

use std::io;

use cloister_attest::{Evidence, ReportData};
use cloister_policy::Platform;
pub use process::{Memory, seclude};

/// Has a platform sign report data.
pub trait Attester: Send + 'static {
    /// Blocks until the platform answers, which takes hardware tens of milliseconds.
    fn attest(&mut self, data: &ReportData) -> io::Result<Evidence>;
}

/// The attester of the platform that protects nothing.
#[derive(Debug)]
pub struct InsecureDev;

/// Opens the attester of `platform`, or says why this machine has none.
pub fn attester(platform: Platform) -> io::Result<Box<dyn Attester>> {
    match platform {
        Platform::InsecureDev => Ok(Box::new(InsecureDev)),
    }
}

impl Attester for InsecureDev {
    fn attest(&mut self, data: &ReportData) -> io::Result<Evidence> {
        Ok(Evidence::insecure_dev(data))
    }
}

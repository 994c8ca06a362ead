//! What an isolate asks of the platform under it: evidence, a secret to seal with, and a process that keeps its memory to
//! itself.

mod gramine;
#[cfg(target_os = "linux")]
mod nitro;
mod process;
#[cfg(target_os = "linux")]
mod snp_key;
mod tpm;
mod tsm;

use std::{
    fs::File,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use cloister_attest::{Evidence, ReportData};
use cloister_policy::{Platform, Trust};
#[cfg(target_os = "linux")]
pub use nitro::Nitro;
pub use process::{Memory, helper, seclude};

/// Has a platform sign report data.
pub trait Attester: Send + 'static {
    /// Blocks until the platform answers, which takes hardware tens of milliseconds.
    fn attest(&mut self, data: &ReportData) -> io::Result<Evidence>;

    /// A secret that only this code on this machine can get, and that is the same at every start.
    /// `trust` says what else it must depend on.
    fn sealing_secret(&mut self, _trust: &Trust) -> io::Result<Vec<u8>> {
        Err(unexpected("this platform has no key to seal with"))
    }
}

/// The attester of the platform that protects nothing.
#[derive(Debug)]
pub struct InsecureDev;

/// The same, with a file of the host's for a secret.
struct InsecureSealing(PathBuf);

/// Where to find a platform that is not in its usual place. Evidence from a wrong one is refused.
#[derive(Clone, Debug, Default)]
pub struct Device {
    /// A configfs-tsm report entry, Gramine's attestation directory, a TPM's device or socket, or
    /// the file that stands for the secret of `insecure_dev`.
    pub path: Option<PathBuf>,
    /// The persistent handle of a TPM's attestation key.
    pub tpm_key: Option<u32>,
}

/// Whether this machine has `platform`, or else what it lacks. It may still fail to attest.
pub fn presence(platform: Platform) -> Result<(), String> {
    let sign = match platform {
        Platform::Sgx => "/dev/attestation/quote",
        Platform::Tdx => "/dev/tdx_guest",
        Platform::Snp => "/dev/sev-guest",
        // Kernels differ in what they call the device. The module loads only in a realm.
        Platform::Cca if Path::new("/sys/module/arm_cca_guest").exists() => return Ok(()),
        Platform::Cca => "/sys/bus/platform/devices/arm-cca-dev",
        Platform::Nitro => "/dev/nsm",
        Platform::Tpm => tpm::DEVICE,
        Platform::InsecureDev => return Ok(()),
    };
    if Path::new(sign).exists() { Ok(()) } else { Err(format!("there is no {sign}")) }
}

/// Opens the attester of `platform`.
pub fn attester(platform: Platform, device: &Device) -> io::Result<Box<dyn Attester>> {
    let path = device.path.clone();
    Ok(match platform {
        Platform::Sgx => Box::new(gramine::Gramine::open(path)?),
        Platform::Tdx | Platform::Snp | Platform::Cca => Box::new(tsm::Tsm::open(platform, path)?),
        #[cfg(target_os = "linux")]
        Platform::Nitro => Box::new(nitro::open()?),
        #[cfg(not(target_os = "linux"))]
        Platform::Nitro => return Err(ErrorKind::Unsupported.into()),
        Platform::Tpm => Box::new(tpm::Tpm::open(path, device.tpm_key)?),
        Platform::InsecureDev => match path {
            Some(path) => Box::new(InsecureSealing(path)),
            None => Box::new(InsecureDev),
        },
    })
}

impl Attester for InsecureDev {
    fn attest(&mut self, data: &ReportData) -> io::Result<Evidence> {
        Ok(Evidence::insecure_dev(data))
    }
}

impl Attester for InsecureSealing {
    fn attest(&mut self, data: &ReportData) -> io::Result<Evidence> {
        InsecureDev.attest(data)
    }

    fn sealing_secret(&mut self, _: &Trust) -> io::Result<Vec<u8>> {
        read(&self.0)
    }
}

/// Reads one of the kernel's or Gramine's files, and names it if that fails.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    std::fs::read(path).map_err(at(path))
}

fn read_text(path: &Path) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&read(path)?).trim_end_matches(['\n', '\0']).into())
}

fn write(path: &Path, data: &[u8]) -> io::Result<()> {
    File::options()
        .write(true)
        .open(path)
        .and_then(|mut file| file.write_all(data))
        .map_err(at(path))
}

fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

fn unexpected(what: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what.to_string())
}

//! A `[trust]` table must pin everything that decides what code runs.

use std::collections::BTreeSet;

use super::{Measurement, Platform, Trust};
use crate::{Error, Printable};

const MAX_ROOTS: usize = 256;
const HOW_TO_PIN: &str = "`cloister verify evidence` prints the entry for a machine that you trust";

impl Trust {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let count = self.platforms().count();
        if count == 0 {
            let help = "name one, such as `[trust.insecure_dev]` for development";
            return Err(Error::at(&["trust"], "the policy trusts no platform", help));
        }
        if count > 1 && self.insecure_dev.is_some() {
            return Err(Error::at(
                &["trust", "insecure_dev"],
                "`insecure_dev` cannot stand beside another platform, since the host would pick it",
                "remove it; `cloister rehearse` tries any policy without hardware",
            ));
        }
        for platform in self.platforms() {
            if let Some(measurements) = self.measurements(platform) {
                check_measurements(
                    &["trust", platform.name(), "measurements"],
                    platform,
                    measurements,
                )?;
            }
        }

        let paravisor = self.tpm.as_ref().and_then(|tpm| tpm.snp.as_ref());
        if let Some(snp) = paravisor {
            check_measurements(
                &["trust", "tpm", "snp", "measurements"],
                Platform::Snp,
                &snp.measurements,
            )?;
        }
        let intel = [&self.sgx, &self.tdx].into_iter().flatten().map(|it| it.insecure_roots.len());
        let amd = self.snp.iter().chain(paravisor).map(|it| it.insecure_roots.len());
        let others = [
            self.nitro.as_ref().map(|it| &it.insecure_roots),
            self.cca.as_ref().map(|it| &it.roots),
            self.tpm.as_ref().map(|it| &it.roots),
        ];
        if intel
            .chain(amd)
            .chain(others.into_iter().flatten().map(BTreeSet::len))
            .any(|count| count > MAX_ROOTS)
        {
            return Err(Error::at(
                &["trust"],
                format!("a platform has at most {MAX_ROOTS} roots"),
                "have a CA certify the keys",
            ));
        }
        let unanchored = [
            ("cca", self.cca.as_ref().is_some_and(|cca| cca.roots.is_empty())),
            (
                "tpm",
                self.tpm.as_ref().is_some_and(|tpm| tpm.roots.is_empty() && paravisor.is_none()),
            ),
        ];
        match unanchored.into_iter().find(|(_, unanchored)| *unanchored) {
            Some((platform, _)) => Err(Error::at(
                &["trust", platform],
                format!("nothing says whose {platform} keys to trust"),
                "give `roots` the attestation keys, in PEM",
            )),
            None => Ok(()),
        }
    }
}

fn check_measurements(
    at: &[&str],
    platform: Platform,
    measurements: &BTreeSet<Measurement>,
) -> Result<(), Error> {
    let fault = |message: String| Err(Error::at(at, message, HOW_TO_PIN));
    if measurements.is_empty() {
        return fault(format!("no {platform} measurement is accepted"));
    }
    let required = platform.code_registers();
    let lengths: &[usize] = match platform {
        Platform::Sgx | Platform::Tpm => &[32],
        Platform::Cca => &[32, 48, 64],
        _ => &[48],
    };
    for measurement in measurements {
        let values = match measurement {
            Measurement::Single(value) if required.is_empty() => vec![value],
            Measurement::Registers(_) if required.is_empty() => {
                return fault(format!("a {platform} measurement is one string of hex digits"));
            }
            Measurement::Registers(registers)
                if required.iter().all(|name| registers.contains_key(*name)) =>
            {
                if let Some(name) = registers.keys().find(|name| !is_register(platform, name)) {
                    return fault(format!("{platform} has no register `{}`", Printable(name)));
                }
                registers.values().collect()
            }
            _ => {
                return fault(format!(
                    "a {platform} measurement is a table that pins {}",
                    required.join(", ")
                ));
            }
        };
        if let Some(value) = values.into_iter().find(|value| !lengths.contains(&value.len())) {
            return fault(format!(
                "`{value}` has {} hex digits, and {platform} needs {}",
                2 * value.len(),
                2 * lengths[0]
            ));
        }
    }
    Ok(())
}

fn is_register(platform: Platform, name: &str) -> bool {
    let pcrs = match platform {
        Platform::Tpm => 24,
        Platform::Nitro => 32,
        _ => 0,
    };
    platform.code_registers().contains(&name)
        || (0..pcrs).any(|index| name == format!("pcr{index}"))
}

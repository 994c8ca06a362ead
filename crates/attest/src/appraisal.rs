//! The one kind of result that every platform's verifier gives.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Display},
};

use cloister_policy::{Anchor, Hex, Measurement, Platform, Printable};
use serde::Serialize;
use serde_json::Value;

use crate::{Error, Malformed, Timestamp};

const MAX_SKEW: u64 = 5 * 60;

/// Every check that was made on some evidence, and what the evidence says.
#[derive(Clone, Debug)]
pub struct Appraisal {
    /// What it claims, which is known to be true only if [`verdict`](Self::verdict) says so.
    pub unverified: Claims,
    checks: Vec<Check>,
    /// Set only when a verifier has reached its end, so that one which stops early accepts nothing.
    complete: bool,
}

/// One question that was asked of the evidence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Check {
    /// What it is about.
    pub name: &'static str,
    /// How it came out.
    pub result: Finding,
    /// What would pass.
    pub expected: String,
    /// What was there.
    pub actual: String,
}

/// How a check came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    /// It passed.
    Pass,
    /// It failed, so the evidence is refused.
    Fail,
    /// There was nothing to check it against, and nothing required that there be.
    Skipped,
}

/// What evidence says of an isolate.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Claims {
    /// What protects it.
    pub platform: Platform,
    /// MRENCLAVE, MRTD, the launch measurement, the RIM, PCR 0 on Nitro, or a TPM's digest of PCRs.
    pub measurement: Hex,
    /// Every register, on a platform that has several.
    pub registers: BTreeMap<String, Hex>,
    /// What it had signed.
    pub report_data: Hex,
    /// Whether its host can look inside.
    pub debug: bool,
    /// Tells its machine from others.
    pub hardware_id: Hex,
    /// What only this platform has.
    pub details: BTreeMap<&'static str, Value>,
    /// When the evidence was judged.
    #[serde(rename = "time")]
    pub at: Timestamp,
    /// When the first of its certificates and collateral expires.
    pub valid_until: Option<Timestamp>,
}

/// What a verifier works with.
pub(crate) struct Verifier<'a> {
    pub(crate) claims: Claims,
    /// The user's own, which take the place of the policy's and of those that are built in.
    pub(crate) anchors: &'a [Anchor],
    /// Whether the evidence comes from an isolate, whose host must not get by with leaving out a CRL.
    pub(crate) live: bool,
    checks: Vec<Check>,
}

impl Appraisal {
    /// The checks, in the order in which they were made.
    pub fn checks(&self) -> &[Check] {
        &self.checks
    }

    /// The claims, if every check was made and none failed.
    pub fn verdict(&self) -> Result<&Claims, Error> {
        let failed: Vec<_> =
            self.checks.iter().filter(|check| check.result == Finding::Fail).cloned().collect();
        match self.complete && failed.is_empty() {
            true => Ok(&self.unverified),
            false => Err(Error::Refused { platform: self.unverified.platform, failed }),
        }
    }
}

impl Claims {
    /// The entry of `measurements` that accepts this build.
    pub fn pin(&self) -> Measurement {
        let required = self.platform.code_registers();
        let registers = self.registers.iter().filter(|(name, _)| required.contains(&name.as_str()));
        match required.is_empty() {
            true => Measurement::Single(self.measurement.clone()),
            false => Measurement::Registers(
                registers.map(|(name, value)| (name.clone(), value.clone())).collect(),
            ),
        }
    }
}

impl<'a> Verifier<'a> {
    pub(crate) fn new(
        platform: Platform,
        anchors: &'a [Anchor],
        live: bool,
        at: Timestamp,
    ) -> Self {
        let claims = Claims {
            platform,
            measurement: Hex::default(),
            registers: BTreeMap::new(),
            report_data: Hex::default(),
            debug: false,
            hardware_id: Hex::default(),
            details: BTreeMap::new(),
            at,
            valid_until: None,
        };
        Self { claims, anchors, live, checks: Vec::new() }
    }

    pub(crate) fn finish(mut self, result: Result<(), Malformed>) -> Appraisal {
        if let Err(fault) = result {
            self.check("format", false, "well-formed evidence and collateral", fault);
        }
        Appraisal { unverified: self.claims, checks: self.checks, complete: result.is_ok() }
    }

    pub(crate) fn check(
        &mut self,
        name: &'static str,
        passed: bool,
        expected: impl Display,
        actual: impl Display,
    ) {
        self.record(name, if passed { Finding::Pass } else { Finding::Fail }, expected, actual);
    }

    pub(crate) fn skip(
        &mut self,
        name: &'static str,
        expected: impl Display,
        actual: impl Display,
    ) {
        self.record(name, Finding::Skipped, expected, actual);
    }

    pub(crate) fn equal<T: PartialEq + Display>(
        &mut self,
        name: &'static str,
        expected: T,
        actual: T,
    ) {
        self.check(name, expected == actual, expected, actual);
    }

    pub(crate) fn signature(&mut self, name: &'static str, valid: bool, signer: &str) {
        self.check(
            name,
            valid,
            format_args!("made by {signer}"),
            if valid { "valid" } else { "not valid" },
        );
    }

    pub(crate) fn debug(&mut self, debug: bool) {
        self.claims.debug |= debug;
        self.equal("debug", false, debug);
    }

    /// Checks that the time lies in a period, both ends included.
    pub(crate) fn current(&mut self, name: &'static str, from: Timestamp, until: Timestamp) {
        let at = self.claims.at;
        self.claims.valid_until =
            Some(self.claims.valid_until.map_or(until, |other| other.min(until)));
        // A machine's certificate can be seconds old, and the verifier's clock a little slow.
        let skew = if self.live { MAX_SKEW } else { 0 };
        let state = if at.unix() + skew < from.unix() {
            "not yet valid"
        } else if at > until {
            "expired"
        } else {
            "valid"
        };
        self.check(
            name,
            state == "valid",
            format_args!("valid at {at}"),
            format_args!("{state}: from {from} until {until}"),
        );
    }

    pub(crate) fn detail(&mut self, name: &'static str, value: impl Serialize) {
        self.claims.details.insert(name, serde_json::to_value(value).unwrap_or_default());
    }

    /// Compares the claims with a policy's measurements and hardware ids, if there is a policy.
    pub(crate) fn pins(&mut self, pins: Option<(&BTreeSet<Measurement>, &BTreeSet<Hex>)>) {
        let Some((measurements, hardware_ids)) = pins else {
            return self.skip(
                "measurement",
                "a policy to compare it with",
                self.claims.measurement.clone(),
            );
        };
        let (measurement, registers) = (self.claims.measurement.clone(), &self.claims.registers);
        // The expected and actual values of each register in which an entry differs.
        let differences = |entry: &Measurement| match entry {
            Measurement::Single(value) if *value == measurement => Vec::new(),
            Measurement::Single(value) => vec![(value.to_string(), measurement.to_string())],
            Measurement::Registers(pinned) => (pinned.iter())
                .filter(|(name, value)| registers.get(*name) != Some(value))
                .map(|(name, value)| {
                    let actual = registers.get(name).map_or("absent".into(), Hex::to_string);
                    (format!("{name} {value}"), format!("{name} {actual}"))
                })
                .collect(),
        };
        match measurements.iter().map(differences).min_by_key(Vec::len) {
            None => self.check("measurement", false, "one that the policy pins", "it pins none"),
            Some(nearest) if nearest.is_empty() => {
                self.check("measurement", true, "one that the policy pins", &measurement)
            }
            Some(nearest) => nearest
                .into_iter()
                .for_each(|(expected, actual)| self.check("measurement", false, expected, actual)),
        }
        if !hardware_ids.is_empty() {
            let hardware_id = self.claims.hardware_id.clone();
            self.check(
                "hardware id",
                hardware_ids.contains(&hardware_id),
                "one that the policy pins",
                hardware_id,
            );
        }
    }

    /// Takes over the checks on evidence that this evidence rests on, and returns its claims.
    pub(crate) fn include(&mut self, inner: Appraisal) -> Claims {
        self.checks.extend(inner.checks);
        self.claims.debug |= inner.unverified.debug;
        self.claims.valid_until = inner.unverified.valid_until;
        inner.unverified
    }

    fn record(
        &mut self,
        name: &'static str,
        result: Finding,
        expected: impl Display,
        actual: impl Display,
    ) {
        self.checks.push(Check {
            name,
            result,
            expected: expected.to_string(),
            actual: actual.to_string(),
        });
    }
}

impl Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (expected, actual) = (Printable(&self.expected), Printable(&self.actual));
        write!(f, "{}\n    expected  {expected}\n    actual    {actual}", self.name)
    }
}

//! Evidence that real machines made, from `../shared/evidence` where that is there.

#![allow(dead_code, reason = "the tests and the benchmarks each use a part")]

use std::{fs, io::Write, path::PathBuf};

use cloister_attest::{Evidence, Timestamp, read_anchors};
use cloister_policy::{Anchor, Hex};
use serde_json::Value;

use crate::world::{Ran, World, repository};

pub(crate) struct Case {
    pub(crate) about: Value,
    pub(crate) directory: PathBuf,
}

/// Says so, past the test harness's capture, where there are none.
pub(crate) fn cases() -> Vec<Case> {
    let root = repository().join("../shared/evidence");
    let Ok(list) = fs::read_to_string(root.join("cases.toml")) else {
        std::io::stderr()
            .write_all(b"NOT RUN: there is no recorded evidence in ../shared/evidence\n")
            .unwrap();
        return Vec::new();
    };
    let list: Value = toml::from_str(&list).unwrap();
    let case = |about: &Value| Case {
        about: about.clone(),
        directory: root.join(about["id"].as_str().unwrap()),
    };
    list["case"].as_array().unwrap().iter().map(case).collect()
}

impl Case {
    pub(crate) fn text(&self, key: &str) -> &str {
        self.about[key].as_str().unwrap_or_default()
    }

    /// Each file with its flag. The vendors' roots are left out, since they are built in.
    fn files(&self) -> Vec<(&'static str, PathBuf)> {
        let flag = |name: &str| match name {
            "root.pem" | "ark.pem" | "ak.tpmt" => None,
            "ak.pem" => (self.text("id") == "tpm/gce-windows-sha1").then_some("--root"),
            "cpak.pem" | "ak-root.der" => Some("--root"),
            "collateral.json" | "hcl-report.bin" => Some("--collateral"),
            "quote.sig" => Some("--signature"),
            "pcrs.json" => Some("--pcrs"),
            "eventlog.bin" => Some("--event-log"),
            _ if name.ends_with(".pem") || name.ends_with(".der") => Some("--cert"),
            _ => Some(""),
        };
        let names =
            self.about["files"].as_array().unwrap().iter().map(|name| name.as_str().unwrap());
        names.filter_map(|name| Some((flag(name)?, self.directory.join(name)))).collect()
    }

    pub(crate) fn verify(&self, world: &World, at: &str) -> Ran {
        let files: Vec<_> =
            self.files().iter().map(|(flag, path)| format!("{flag} {}", path.display())).collect();
        world.run(&format!(
            "verify evidence {} {} --time {at} --json",
            self.text("platform"),
            files.join(" ")
        ))
    }

    pub(crate) fn load(&self) -> (Evidence, Vec<Anchor>, Timestamp) {
        let (mut evidence, mut anchors) =
            (Evidence::new(self.text("platform").parse().unwrap(), Vec::new()), Vec::new());
        for (flag, path) in self.files() {
            let file = fs::read(path).unwrap();
            match flag {
                "" => evidence.report = Hex(file),
                "--root" => anchors = read_anchors(&file).unwrap(),
                "--signature" => evidence.signature = Some(Hex(file)),
                "--pcrs" => evidence.pcrs = serde_json::from_slice(&file).unwrap(),
                "--event-log" => evidence.event_log = Some(Hex(file)),
                _ => evidence.collateral.add_file(&file).unwrap(),
            }
        }
        (evidence, anchors, self.text("at").parse().unwrap())
    }
}

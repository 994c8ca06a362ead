//! `cloister demo`. Every step really happens, and the demo fails if a refusal does not.

use std::{fmt::Display, fs, io::Cursor};

use cloister_client::{Audit, Error, Progress, Side, Upload};
use cloister_policy::{Digest, GuestPath, Name, Platform, Policy, edit};
use serde::Serialize;

use super::{principal, serve, stage::Stage};
use crate::{
    args::Common,
    failure::{Code, Failure},
    output,
};

const POLICY: &str = include_str!("../../assets/demo/policy.toml");
const PROGRAM: &str = include_str!("../../assets/demo/pay_gap.wat");
const SALARIES: [(&str, &str); 2] = [
    ("acme", include_str!("../../assets/demo/acme.csv")),
    ("globex", include_str!("../../assets/demo/globex.csv")),
];
const RESULT: &str = "/out/statistics.txt";

struct Demo<'a> {
    stage: Stage,
    common: &'a Common,
    steps: Vec<Step>,
}

#[derive(Serialize)]
struct Step {
    who: &'static str,
    does: String,
    refused: bool,
    answer: String,
}

pub(super) fn run(common: &Common) -> Result<(), Failure> {
    let name: Name = "pay-gap".parse().map_err(Failure::other)?;
    let wasm = wat::parse_str(PROGRAM).map_err(Failure::other)?;
    let policy = edit::pin(POLICY, &name, Digest::of(&wasm))
        .and_then(|text| Policy::parse(&text))
        .map_err(Failure::other)?;
    let mut demo = Demo { stage: Stage::set((*policy).clone())?, common, steps: Vec::new() };

    demo.say("Two companies want their joint pay gap, and neither will show its salaries. An analyst has")?;
    demo.say("a program for it, and will not show that. A host that none of them trusts runs the isolate.")?;
    demo.say(format_args!("They agree on the policy {}.", demo.stage.policy.digest()))?;
    principal::warn_if_unprotected(Platform::InsecureDev);
    demo.compute(&name, &wasm)?;
    demo.overreach(&name)?;
    demo.cheat_as_host()?;

    demo.say("\nNext, try your own program: cloister init --lang rust (or go, or c)")?;
    if common.json { output::print_json(&demo.steps) } else { Ok(()) }
}

impl Demo<'_> {
    fn compute(&mut self, name: &Name, wasm: &[u8]) -> Result<(), Failure> {
        self.say("\nEach party checks the isolate's evidence, and only then sends its secret.")?;
        self.put("analyst", "/programs/pay-gap", wasm)?;
        self.did("analyst", "puts the secret program", "")?;
        for (company, salaries) in SALARIES {
            self.put(company, &format!("/in/{company}.csv"), salaries.as_bytes())?;
            self.did(company, format_args!("puts {} salaries", salaries.lines().count() - 1), "")?;
        }
        self.stage.client("acme")?.exec(name)?;
        self.did("acme", "starts the program", "")?;

        self.say("\nBoth companies get the result, and a receipt that they can check offline.")?;
        for (company, salaries) in SALARIES {
            let statistics = self.get(company, RESULT)?;
            self.did(company, format_args!("gets {RESULT}"), &statistics)?;

            let run = self.stage.client(company)?.run(name, None)?;
            let receipt = run.receipt.verify(&self.stage.policy, run.receipt.statement.time)?;
            let audit = Audit::new(&receipt, &run.salts, None);
            let copy = self.stage.directory.path().join("copy");
            for (side, content) in [(Side::Input, salaries), (Side::Output, &statistics)] {
                fs::write(&copy, content)?;
                audit.check(side, &copy, None)?;
            }
            self.did(
                company,
                "verifies the receipt: this program ran on its salaries and gave this result",
                "",
            )?;
        }
        Ok(())
    }

    fn overreach(&mut self, name: &Name) -> Result<(), Failure> {
        self.say("\nNo one gets more than the policy grants.")?;
        for (who, what, path) in [
            ("analyst", "acme's salaries", "/in/acme.csv"),
            ("analyst", "the result", RESULT),
            ("acme", "globex's salaries", "/in/globex.csv"),
            ("globex", "the program", "/programs/pay-gap"),
            ("outsider", "the result", RESULT),
            ("host", "acme's salaries", "/in/acme.csv"),
        ] {
            self.refused(who, format_args!("asks for {what}"), self.get(who, path), Code::Denied)?;
        }
        let swapped = self.put("acme", "/in/acme.csv", b"employee,gender,salary\n");
        self.refused(
            "acme",
            "swaps in an empty file, to single out globex",
            swapped,
            Code::Denied,
        )?;
        let again = self.stage.client("acme")?.exec(name).map_err(Failure::from);
        self.refused("acme", "runs the program again", again, Code::Denied)
    }

    fn cheat_as_host(&mut self) -> Result<(), Failure> {
        self.say("\nThe host cannot trick a company into sending its salaries again.")?;
        let resend = |demo: &Self| demo.put("globex", "/in/globex.csv", SALARIES[1].1.as_bytes());

        let mut rigged = (*self.stage.policy).clone();
        let accomplice: Name = "analyst".parse().map_err(Failure::other)?;
        for access in rigged.files.values_mut() {
            access.readers.insert(accomplice.clone());
        }
        self.stage.isolate =
            serve::start_private(&Policy::new(rigged).map_err(Failure::other)?, None)?;
        self.refused(
            "host",
            "serves a policy that lets the analyst read everything",
            resend(self),
            Code::Refused,
        )?;

        self.stage.isolate = serve::start_private(&self.stage.policy, None)?;
        self.refused("host", "fakes a crash, to get a second run", resend(self), Code::Denied)
    }

    fn put(&self, who: &str, path: &str, content: &[u8]) -> Result<(), Failure> {
        let remote: GuestPath = path.parse().map_err(Failure::other)?;
        let upload = Upload::stream(path.as_ref(), Cursor::new(content.to_vec()), None, remote)?;
        self.stage.client(who)?.put(upload, &self.stage.ledger, &Progress::none())?;
        Ok(())
    }

    fn get(&self, who: &str, path: &str) -> Result<String, Failure> {
        let (remote, mut content) = (path.parse().map_err(Failure::other)?, Vec::new());
        let got: Result<(), Error> =
            self.stage.client(who)?.get(&remote, None)?.write_to(&mut content, &Progress::none());
        Ok(got.map(|()| String::from_utf8_lossy(&content).into_owned())?)
    }

    fn refused<T>(
        &mut self,
        who: &'static str,
        does: impl Display,
        result: Result<T, Failure>,
        code: Code,
    ) -> Result<(), Failure> {
        match result {
            Err(failure) if failure.code == code => self.record(Step {
                who,
                does: does.to_string(),
                refused: true,
                answer: failure.message,
            }),
            Err(failure) => Err(failure),
            Ok(_) => Err(Failure::other(format_args!("{who} {does}, and is not refused"))),
        }
    }

    fn did(&mut self, who: &'static str, does: impl Display, answer: &str) -> Result<(), Failure> {
        self.record(Step { who, does: does.to_string(), refused: false, answer: answer.into() })
    }

    fn record(&mut self, step: Step) -> Result<(), Failure> {
        let answer =
            if step.refused { format!("refused: {}", step.answer) } else { step.answer.clone() };
        self.say(format_args!(
            "  {:<9}{}\n{}",
            step.who,
            step.does,
            output::indented(answer, &" ".repeat(13))
        ))?;
        self.steps.push(step);
        Ok(())
    }

    fn say(&self, text: impl Display) -> Result<(), Failure> {
        if self.common.json { Ok(()) } else { output::print(text) }
    }
}

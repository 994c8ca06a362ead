//! What this machine can run, and why not.

use std::{
    fs,
    process::{Command, Stdio},
};

use cloister_attest::ReportData;
use cloister_platform::Device;
use cloister_policy::{Engine, Platform};
use cloister_wasm::{Compiler, Options};
use serde::Serialize;

use crate::{Hosting, StartError};

/// One thing that was tried.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// What was tried.
    pub subject: String,
    /// Whether it works.
    pub works: bool,
    /// What was found, or what to do about it.
    pub detail: String,
}

/// A module that exports an empty `_start`.
const EMPTY_PROGRAM: &[u8] = b"\0asm\x01\0\0\0\x01\x04\x01\x60\0\0\x03\x02\x01\0\x07\x0a\x01\x06_start\0\0\x0a\x04\x01\x02\0\x0b";

/// Tries each thing for real. `isolate` is the result of starting one.
pub fn examine(isolate: Result<Hosting, StartError>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut find = |subject: &str, result: Result<&str, String>| {
        let works = result.is_ok();
        findings.push(Finding {
            subject: subject.into(),
            works,
            detail: result.map_or_else(|why| why, str::to_owned),
        });
    };

    for platform in Platform::ALL {
        let tried = cloister_platform::presence(platform).and_then(|()| {
            let attester = cloister_platform::attester(platform, &Device::default());
            attester
                .and_then(|mut attester| attester.attest(&ReportData([0; 64])))
                .map_err(|error| error.to_string())
        });
        let is_real = platform != Platform::InsecureDev;
        let detail = if is_real {
            "gives evidence"
        } else {
            "for development: nothing protects the data from the host"
        };
        find(&format!("platform {platform}"), tried.map(|_| detail));
    }
    find("isolate", isolate.as_ref().map(|_| "starts and listens").map_err(ToString::to_string));
    if let Ok(isolate) = &isolate {
        find(
            "no swapping",
            match isolate.memory_locked {
                true => Ok("the isolate locks its memory"),
                false if !may_swap() => Ok("this machine has no swap"),
                false => Err(SWAP_ADVICE.into()),
            },
        );
    }
    for (subject, strategy) in
        [("Wasm compiler", Engine::Compiler), ("Wasm interpreter", Engine::Interpreter)]
    {
        let compiled = Compiler::new(Options { strategy, ..Options::default() })
            .and_then(|it| it.compile(EMPTY_PROGRAM));
        find(subject, compiled.map(|_| "compiles a module").map_err(|error| error.to_string()));
    }
    let huge_pages = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    find(
        "huge pages",
        match huge_pages.is_ok_and(|modes| !modes.contains("[never]")) {
            true => Ok("used for large files and memories"),
            false => {
                Err("off, so large files are slower; on Linux set transparent_hugepage to madvise"
                    .into())
            }
        },
    );

    let rust_std = output("rustc", &["--print", "target-libdir", "--target", "wasm32-wasip1"]);
    let clang_runtime = ["/opt/wasi-sdk/bin/clang", "clang-22"]
        .into_iter()
        .find_map(|clang| output(clang, &["--target=wasm32-wasi", "-print-libgcc-file-name"]));
    let exists =
        |path: Option<String>| path.is_some_and(|path| fs::exists(path.trim()).unwrap_or(false));
    for (subject, ready, advice) in [
        ("programs in Rust", exists(rust_std), "run `rustup target add wasm32-wasip1`"),
        (
            "programs in Go",
            output("go", &["tool", "dist", "list"]).is_some_and(|all| all.contains("wasip1/wasm")),
            "install Go 1.21 or later",
        ),
        (
            "programs in C",
            exists(clang_runtime),
            "install wasi-sdk, or Debian's clang-22 lld-22 wasi-libc libclang-rt-22-dev-wasm32",
        ),
    ] {
        find(subject, if ready { Ok("the compiler is installed") } else { Err(advice.into()) });
    }
    findings
}

/// What to do about an isolate that could not lock its memory.
pub const SWAP_ADVICE: &str =
    "the isolate's memory can be swapped to disk; turn swap off, or allow `ulimit -l unlimited`";

/// Whether this machine has swap, or may have.
pub fn may_swap() -> bool {
    !fs::read_to_string("/proc/swaps").is_ok_and(|table| table.lines().count() <= 1)
}

fn output(program: &str, args: &[&str]) -> Option<String> {
    let output = Command::new(program).args(args).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

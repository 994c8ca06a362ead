//! Results go to standard output, and all else to standard error. Text from elsewhere is escaped on
//! its way to either.

use std::{
    fmt::Display,
    io::{self, Write},
    time::{Duration, Instant},
};

use cloister_client::Progress;
use cloister_policy::Printable;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::Serialize;

use crate::{args::Common, failure::Failure};

/// Prints a command's result in the form that was asked for.
pub(crate) fn report(
    common: &Common,
    json: &impl Serialize,
    text: impl Display,
) -> Result<(), Failure> {
    match common.json {
        true => print_json(json),
        false => print(text),
    }
}

pub(crate) fn print_json(value: &impl Serialize) -> Result<(), Failure> {
    let json = serde_json::to_string_pretty(value).map_err(Failure::other)?;
    // JSON lets through some characters that a terminal acts on. All of them lie below U+FFFF.
    let mut escaped = String::with_capacity(json.len() + 1);
    for c in json.chars() {
        match c != '\n' && Printable::escapes(c) {
            true => escaped += &format!("\\u{:04x}", u32::from(c)),
            false => escaped.push(c),
        }
    }
    Ok(writeln!(io::stdout(), "{escaped}")?)
}

pub(crate) fn print(text: impl Display) -> Result<(), Failure> {
    Ok(io::stdout().write_all(harmless(text).as_bytes())?)
}

/// Says something on standard error, where a failure has nowhere left to be reported.
pub(crate) fn note(text: impl Display) {
    let _ = io::stderr().write_all(harmless(text).as_bytes());
}

pub(crate) fn warn(text: &str) {
    note(format_args!("warning: {text}"));
}

/// Says that a server is ready. It is one line in either form, for whoever waits for it.
pub(crate) fn listening(
    common: &Common,
    address: impl Display,
    mut json: serde_json::Value,
) -> Result<(), Failure> {
    json["listening"] = address.to_string().into();
    if common.json { print(json) } else { print(format_args!("listening on {address}")) }
}

/// Whole lines, with no control characters but line ends and tabs.
pub(crate) fn harmless(text: impl Display) -> String {
    let line = |line: &str| {
        let cells: Vec<_> = line.split('\t').map(|cell| Printable(cell).to_string()).collect();
        cells.join("\t") + "\n"
    };
    text.to_string().lines().map(line).collect()
}

pub(crate) fn indented(text: impl Display, indent: &str) -> String {
    text.to_string().lines().map(|line| format!("{indent}{line}\n")).collect()
}

/// Shows a bar on a terminal, once `transfer` has gone on for long enough to need one.
pub(crate) fn with_progress<T>(size: Option<u64>, transfer: impl FnOnce(&Progress<'_>) -> T) -> T {
    let template = match size {
        Some(_) => "{wide_bar} {bytes}/{total_bytes}  {bytes_per_sec}  {eta} left",
        None => "{bytes}  {bytes_per_sec}",
    };
    let style = ProgressStyle::with_template(template).expect("both templates are valid");
    let bar = ProgressBar::with_draw_target(size, ProgressDrawTarget::hidden()).with_style(style);
    let (started, shown) = (Instant::now(), std::cell::Cell::new(false));
    let result = transfer(&Progress::new(|moved| {
        if !shown.get() && started.elapsed() > Duration::from_millis(300) {
            bar.set_draw_target(ProgressDrawTarget::stderr());
            shown.set(true);
        }
        bar.inc(moved);
    }));
    bar.finish_and_clear();
    result
}

//! The `cloister` command: arguments in, text out.

#![forbid(unsafe_code)]

mod args;
mod commands;
mod failure;
mod files;
mod output;

use std::process::ExitCode;

use clap::Parser;

use crate::args::Cli;

fn main() -> ExitCode {
    let Cli { common, command } = Cli::parse();
    commands::dispatch(command, &common).unwrap_or_else(|failure| failure.report())
}

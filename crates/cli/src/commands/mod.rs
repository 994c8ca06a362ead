//! One module for each command, or family of commands.

pub(crate) mod approve;
pub(crate) mod authority;
mod demo;
mod doctor;
mod evidence;
pub(crate) mod init;
pub(crate) mod keygen;
pub(crate) mod policy;
pub(crate) mod principal;
mod reach;
pub(crate) mod rehearse;
pub(crate) mod run;
pub(crate) mod serve;
mod stage;
pub(crate) mod store;
pub(crate) mod verify;

use std::process::ExitCode;

use clap::CommandFactory;

use crate::{
    args::{Cli, Command, Common},
    failure::Failure,
    output,
};

pub(crate) fn dispatch(command: Command, common: &Common) -> Result<ExitCode, Failure> {
    match command {
        Command::Isolate => return Ok(cloister_isolate::main()),
        #[cfg(feature = "onnx")]
        Command::OnnxWorker => return Ok(cloister_modules::onnx_worker()),
        Command::Run(args) => return run::run(args, common),
        Command::Demo => demo::run(common),
        Command::Init(args) => init::run(&args, common),
        Command::Doctor => doctor::run(common),
        Command::Keygen(args) => keygen::run(&args, common),
        Command::Policy(command) => policy::run(command, common),
        Command::Rehearse(args) => rehearse::run(&args, common),
        Command::Serve(args) => serve::run(args, common),
        Command::Put(args) => principal::put(&args, common),
        Command::Exec(args) => principal::exec(&args, common),
        Command::Get(args) => principal::get(&args, common),
        Command::Ls(args) => principal::ls(&args, common),
        Command::Status => principal::status(common),
        Command::Receipt(args) => principal::receipt(&args, common),
        Command::Connect(args) => principal::proxy(&args, common),
        Command::Approve(args) => approve::run(args, common),
        Command::Store(command) => store::run(command, common),
        Command::Authority(args) => authority::run(args, common),
        Command::Verify(command) => verify::run(&command, common),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "cloister", &mut script);
            output::print(String::from_utf8_lossy(&script))
        }
    }
    .map(|()| ExitCode::SUCCESS)
}

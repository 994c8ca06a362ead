//! `cloister run`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use cloister_host::{
    local::{self, Backing, Draft, Invocation, Listen, Mount, Trace},
    store::{self, Location},
};
use cloister_policy::{Bytes, Digest, Engine, Limits, Name, Printable};
use cloister_wasm::{CompileError, Options};
use cloister_wire::{Ending, Outcome};

use super::reach;
use crate::{
    args::Common,
    failure::Failure,
    files::{self, Audience},
    output,
};

/// What Wasmtime exits with after a trap: 128 and SIGABRT.
const ABORTED: u8 = 134;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Let the program use a directory of this machine (repeatable)
    #[arg(long, value_name = "HOST[::GUEST]")]
    dir: Vec<String>,
    /// Give it a directory in memory, empty or a copy of HOST, that is dropped at the end (repeatable)
    #[arg(long, value_name = "[HOST::]GUEST")]
    tmp: Vec<String>,
    /// Give it a sealed store, which is made in DIR if it is new (repeatable)
    #[arg(long, value_name = "DIR[::GUEST]")]
    store: Vec<String>,
    /// The store's key file, which is made with it (one for each store)
    #[arg(long, value_name = "FILE", env = "CLOISTER_STORE_KEY")]
    store_key: Vec<PathBuf>,
    /// The memory for a store's index and unwritten data
    #[arg(long, value_name = "SIZE", default_value = "64MiB")]
    store_cache: Bytes,
    #[command(flatten)]
    reach: reach::Args,
    /// Serve a wasi:http handler at this address, or give a command a socket that listens there
    #[arg(long, value_name = "ADDR", conflicts_with = "draft_policy")]
    listen: Option<String>,
    /// Set a variable, or pass one on from this environment (repeatable)
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// The name that the program sees as its own
    #[arg(long, value_name = "NAME")]
    argv0: Option<String>,
    /// Limits: timeout=30s, max-memory-size=512MiB, max-tmp-size=8GiB, request-timeout=30s
    #[arg(short = 'W', long = "wasm", value_name = "KEY=VALUE", value_delimiter = ',')]
    limits: Vec<String>,
    /// Code generation: cache=n, huge-pages=n, interpreter=y
    #[arg(short = 'C', long = "codegen", value_name = "KEY[=y|n]", value_delimiter = ',')]
    codegen: Vec<String>,
    /// WASI: inherit-env=y
    #[arg(short = 'S', long = "wasi", value_name = "KEY[=y|n]", value_delimiter = ',')]
    wasi: Vec<String>,
    /// Wasmtime's other options, none of which apply
    #[arg(short = 'O', short_alias = 'D', long = "optimize", aliases = ["debug", "invoke"], hide = true)]
    unsupported: Vec<String>,
    /// Write the policy that this run would have needed
    #[arg(long, value_name = "FILE")]
    draft_policy: Option<PathBuf>,
    /// A .wasm or .wat file, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_names = ["PROGRAM", "ARGS"], num_args = 1..)]
    command: Vec<String>,
}

pub(super) fn run(args: Args, common: &Common) -> Result<ExitCode, Failure> {
    let path = Path::new(&args.command[0]);
    let mut invocation = invocation(&args, path)?;
    let mut wasm = files::program(path)?;
    if path.extension().is_some_and(|extension| extension == "wat") {
        wasm =
            wat::Parser::new().parse_bytes(Some(path), &wasm).map_err(Failure::other)?.into_owned();
    }
    if let Some(draft) = &args.draft_policy {
        files::check_absent(draft).and_then(|()| files::check_writable(draft))?;
    }

    let trace = args.draft_policy.as_ref().map(|_| Arc::new(Trace::default()));
    let new_stores: Vec<_> =
        locations(&args).filter(|(_, location)| !location.key.exists()).collect();
    let outcome = local::run(&wasm, &invocation, trace.as_ref());
    new_stores
        .iter()
        .filter(|(_, it)| it.key.exists())
        .for_each(|(_, it)| super::store::announce(it));
    let outcome = outcome.map_err(|error| match error {
        local::Error::Store(error) => error.into(),
        local::Error::Program(CompileError::NotCommand(true)) => {
            Failure::usage(error).help("give --listen an address, such as 127.0.0.1:8080")
        }
        other => Failure::other(other),
    })?;
    if let Some((draft, trace)) = args.draft_policy.as_ref().zip(trace) {
        // A policy is shared, so values from this environment stay out of it.
        invocation.env = args
            .env
            .iter()
            .filter_map(|it| it.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        for name in args.env.iter().filter(|setting| !setting.contains('=')) {
            output::note(format_args!(
                "warning: {name} is left out of the policy, which every party reads"
            ));
        }
        write_draft(draft, &trace, (path, &wasm), &invocation, &outcome, common)?;
    }
    Ok(ExitCode::from(match outcome.ending {
        // A code such as 256 must not turn into success.
        Ending::Exit(code) => u8::try_from(code).unwrap_or((code as u8).max(1)),
        ending => {
            output::note(format_args!("error: {} {ending}", path.display()));
            ABORTED
        }
    }))
}

fn invocation(args: &Args, program: &Path) -> Result<Invocation, Failure> {
    let dirs = args.dir.iter().map(|dir| {
        let (host, guest) = dir.split_once("::").unwrap_or((dir, dir));
        Mount { guest: guest.into(), backing: Backing::Host(host.into()) }
    });
    let tmps = args.tmp.iter().map(|tmp| match tmp.split_once("::") {
        Some((host, guest)) => {
            Mount { guest: guest.into(), backing: Backing::Memory(Some(host.into())) }
        }
        None => Mount { guest: tmp.clone(), backing: Backing::Memory(None) },
    });
    if !args.store.is_empty() && args.store.len() != args.store_key.len() {
        return Err(Failure::usage("each --store needs one --store-key")
            .help("name a new file for a new store"));
    }
    let options = store::Options { cache: args.store_cache.0, ..store::Options::default() };
    let stores = locations(args).map(|(guest, location)| Mount {
        guest: guest.into(),
        backing: Backing::Store(location, options),
    });
    let name = args
        .argv0
        .clone()
        .unwrap_or_else(|| program.file_name().unwrap_or_default().to_string_lossy().into());
    let mut invocation = Invocation {
        args: [name].into_iter().chain(args.command[1..].iter().cloned()).collect(),
        env: named_variables(args),
        mounts: dirs.chain(tmps).chain(stores).collect(),
        reach: args.reach.read()?,
        listen: args.listen.clone().map(|address| Listen {
            address,
            patience: Limits::default().request,
            ready: |address| output::note(format_args!("listening on {address}")),
            failed: |ending| output::note(format_args!("error: the handler {ending}")),
        }),
        options: Options::default(),
        memory: Bytes(8 << 30),
        files: Limits::default().files,
        cache: true,
    };

    for (flag, settings) in [
        ("-W", &args.limits),
        ("-C", &args.codegen),
        ("-S", &args.wasi),
        ("-O, -D or --invoke", &args.unsupported),
    ] {
        for setting in settings {
            let (key, value) = setting.split_once('=').unwrap_or((setting, "y"));
            let on = || match value {
                "y" | "yes" | "true" => Ok(true),
                "n" | "no" | "false" => Ok(false),
                _ => Err(Failure::usage(format_args!("`{flag} {key}` takes y or n"))),
            };
            // Wasmtime takes a bare number of bytes, or of seconds.
            let size =
                || value.parse().map(Bytes).or_else(|_| value.parse()).map_err(Failure::usage);
            let period = || {
                value
                    .parse()
                    .or_else(|error| format!("{value}s").parse().map_err(|_| Failure::usage(error)))
            };
            match (flag, key) {
                ("-W", "timeout") => invocation.options.time_limit = Some(period()?),
                ("-W", "request-timeout") => {
                    let listen = invocation
                        .listen
                        .as_mut()
                        .ok_or_else(|| Failure::usage("`-W request-timeout` needs --listen"))?;
                    listen.patience = period()?
                }
                ("-W", "max-memory-size") => invocation.memory = size()?,
                ("-W", "max-tmp-size") => invocation.files = size()?,
                (
                    "-W",
                    "exceptions"
                    | "simd"
                    | "relaxed-simd"
                    | "tail-call"
                    | "gc"
                    | "function-references",
                ) if on()? => {}
                ("-C", "cache") => invocation.cache = on()?,
                ("-C", "huge-pages") => invocation.options.huge_pages = on()?,
                ("-C", "interpreter") => {
                    invocation.options.strategy =
                        if on()? { Engine::Interpreter } else { Engine::Compiler }
                }
                ("-S", "inherit-env") if on()? => {
                    let all = std::env::vars_os().filter_map(|(name, value)| {
                        name.into_string().ok().zip(value.into_string().ok())
                    });
                    let unset: Vec<_> = all
                        .filter(|(name, _)| !invocation.env.iter().any(|(set, _)| set == name))
                        .collect();
                    invocation.env.extend(unset);
                }
                ("-S", "inherit-env") => {}
                _ => {
                    return Err(Failure::usage(format_args!(
                        "`{flag} {setting}` is not supported"
                    ))
                    .help("see `cloister run --help`"));
                }
            }
        }
    }
    Ok(invocation)
}

/// Each store, with the name that the program knows it by.
fn locations(args: &Args) -> impl Iterator<Item = (&str, Location)> {
    args.store.iter().zip(&args.store_key).map(|(store, key)| {
        let (directory, guest) = store.split_once("::").unwrap_or((store, store));
        (guest, Location { directory: directory.into(), key: key.clone() })
    })
}

fn named_variables(args: &Args) -> Vec<(String, String)> {
    let variable = |setting: &String| match setting.split_once('=') {
        Some((name, value)) => Some((name.into(), value.into())),
        None => Some((setting.clone(), std::env::var(setting).ok()?)),
    };
    args.env.iter().filter_map(variable).collect()
}

fn write_draft(
    path: &Path,
    trace: &Trace,
    (program, wasm): (&Path, &[u8]),
    invocation: &Invocation,
    outcome: &Outcome,
    common: &Common,
) -> Result<(), Failure> {
    let name = program.file_stem().and_then(|stem| stem.to_str()?.parse::<Name>().ok());
    let name = name.map_or_else(|| "program".parse(), Ok).map_err(Failure::other)?;
    let key = common
        .key
        .as_deref()
        .map(|key| files::key(key, None))
        .transpose()?
        .map(|identity| identity.id());
    let draft = Draft::new(trace, name, wasm, key.unwrap_or(Digest([0; 32])), invocation, outcome)
        .map_err(|error| {
            Failure::other(format_args!("no policy can allow what the run did: {error}"))
                .help("give its directories other GUEST names")
        })?;

    let mut header = String::from(
        "# Drafted from a trial run. One principal, `me`, plays every role: hand them out.\n",
    );
    if key.is_none() {
        header += "# Give it a key with `cloister keygen me` and `cloister policy add-principal me --replace`.\n";
    }
    for warning in &draft.warnings {
        output::note(format_args!("warning: {warning}"));
        header += &format!("# Note: {}.\n", Printable(warning));
    }
    files::create(path, &format!("{header}\n{}", draft.policy.to_toml()), Audience::Anyone)?;
    output::note(format_args!("wrote {}", path.display()));
    Ok(())
}

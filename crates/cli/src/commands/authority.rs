//! `cloister authority`.

use std::{fmt::Write, path::PathBuf, time::SystemTime};

use cloister_authority::{Authority, Settings, State};
use cloister_policy::{Digest, Period};
use serde_json::json;
use tokio::{net::TcpListener, runtime::Runtime};

use crate::{
    args::Common,
    failure::Failure,
    files::{self, Audience},
    output,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The directory of its keys and audit log
    #[arg(long, global = true, value_name = "DIR", default_value = "authority")]
    state: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a root key and a working key, and print the id that policies pin
    Init,
    /// Certify the isolates whose evidence satisfies their policy, and give them their stores
    Serve(Serve),
    /// Replace the working key; a running authority takes it up
    Rotate {
        /// The root key, if it is kept elsewhere
        #[arg(long, value_name = "FILE")]
        root_key: Option<PathBuf>,
        /// How long the new key lasts
        #[arg(long, value_name = "PERIOD", default_value = "30d")]
        lifetime: Period,
    },
    /// Write its keys to a file; once is enough, also for the stores that come later
    Backup {
        /// The file, which must be new and kept secret
        file: PathBuf,
    },
    /// Make its directory anew from a backup
    Restore {
        /// What `backup` wrote
        file: PathBuf,
    },
    /// Show its keys, and what it has certified
    Status,
}

#[derive(clap::Args)]
struct Serve {
    /// The address that isolates connect to
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// Serve /health and /metrics here, in plain HTTP
    #[arg(long, value_name = "ADDR")]
    admin: Option<String>,
    /// Serve only this policy, given as a file or a digest (repeatable) [default: any]
    #[arg(long, value_name = "POLICY")]
    allow: Vec<String>,
    /// How long a certificate lasts
    #[arg(long, value_name = "PERIOD", default_value = "1h")]
    lifetime: Period,
}

pub(super) fn run(args: Args, common: &Common) -> Result<(), Failure> {
    let (state, now) = (State(args.state), SystemTime::now().into());
    match args.command {
        Command::Init => {
            files::check_absent(&state.root_certificate())?;
            let (id, root) = (state.init(now)?, state.root_certificate());
            output::note(format_args!(
                "give stock clients {}, and set `key` under [authority] to this id",
                root.display()
            ));
            output::report(common, &json!({"key": id, "root": root}), id)
        }
        Command::Serve(serve) => self::serve(state, &serve, common),
        Command::Rotate { root_key, lifetime } => {
            let id = state.rotate(root_key.as_deref(), now, lifetime.duration())?;
            output::report(
                common,
                &json!({"working_key": id}),
                format_args!("the working key is now {id}"),
            )
        }
        Command::Backup { file } => {
            let backup = serde_json::to_string_pretty(&state.backup()?).map_err(Failure::other)?;
            files::create(&file, &(backup + "\n"), Audience::OwnerAlone)?;
            let text = format!(
                "wrote {}; it opens every store, so keep it secret and elsewhere",
                file.display()
            );
            output::report(common, &json!({"file": file}), text)
        }
        Command::Restore { file } => {
            let invalid = |_| {
                Failure::usage(format_args!("{} is not an authority's backup", file.display()))
                    .help("give the file that `cloister authority backup` wrote")
            };
            let id = state.restore(files::json(&file, invalid)?)?;
            output::note(
                "it knows no store's root now, so each needs `cloister approve --root`, as `serve` will say",
            );
            output::report(common, &json!({"key": id}), id)
        }
        Command::Status => {
            let status = state.status(now)?;
            let renewal = if status.root_key_present {
                "renewed from the root key here"
            } else {
                "to be renewed by hand"
            };
            let mut text = format!(
                "root         {}\nworking key  {}, until {}, {renewal}\naudit log    {} certified, {} refused, {} store keys released\n",
                status.root,
                status.working_key,
                status.working_key_until,
                status.certified,
                status.refused,
                status.released
            );
            for (policy, until) in &status.current {
                let _ = writeln!(text, "certified    {policy} until {until}");
            }
            output::report(common, &status, text)
        }
    }
}

fn serve(state: State, args: &Serve, common: &Common) -> Result<(), Failure> {
    let digest = |policy: &String| {
        policy
            .parse::<Digest>()
            .or_else(|_| files::policy(policy.as_ref()).map(|policy| policy.digest()))
    };
    let settings = Settings {
        allowed: args.allow.iter().map(digest).collect::<Result<_, _>>()?,
        lifetime: args.lifetime.duration(),
    };
    if !(2..=7 * 24 * 60 * 60).contains(&settings.lifetime.as_secs()) {
        return Err(Failure::usage("a certificate lasts from two seconds to seven days")
            .help("change --lifetime"));
    }
    // Its keys must not end up in a core dump either.
    cloister_platform::seclude()?;
    let (authority, runtime) = (Authority::open(state, settings)?, Runtime::new()?);
    let bind = |address: &String| {
        let failure = |error| {
            Failure::other(format_args!("cannot listen on {address}: {error}"))
                .help("give a free host and port")
        };
        runtime.block_on(TcpListener::bind(address)).map_err(failure)
    };
    let (listener, admin) = (bind(&args.listen)?, args.admin.as_ref().map(bind).transpose()?);
    let admin_address = admin.as_ref().map(TcpListener::local_addr).transpose()?;
    admin_address.inspect(|address| output::note(format_args!("health and metrics on {address}")));
    output::listening(common, listener.local_addr()?, json!({"admin": admin_address}))?;
    runtime.block_on(authority.serve(listener, admin, output::warn));
    Ok(())
}

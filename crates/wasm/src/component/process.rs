//! `wasi:cli`, `wasi:clocks` and `wasi:random`.

use std::time::Duration;

use cloister_policy::RandomAccess;
use tokio::time::Instant;
use wasmtime::{
    Result, bail,
    component::{Linker, Resource},
    format_err,
};
use wasmtime_wasi::p2::bindings::clocks::wall_clock::Datetime;
use wasmtime_wasi_io::{
    async_trait,
    poll::{DynPollable, Pollable, subscribe},
    streams::{DynInputStream, DynOutputStream},
};

use super::{State, linking::Interface, streams::Ready};
use crate::bounds::Stop;

const MAX_RANDOM_LEN: u64 = 64 << 20;

struct TerminalInput;
struct TerminalOutput;

/// `None` lies beyond any time that can be told.
struct Timer(Option<Instant>);

pub(super) fn define(linker: &mut Linker<State>) -> Result<()> {
    [command_line, clocks, random].iter().try_for_each(|define| define(linker))
}

pub(super) fn datetime(nanoseconds: u64) -> Datetime {
    let time = Duration::from_nanos(nanoseconds);
    Datetime { seconds: time.as_secs(), nanoseconds: time.subsec_nanos() }
}

/// A pollable that is ready after `nanoseconds`.
pub(super) fn timer(state: &mut State, nanoseconds: u64) -> Result<Resource<DynPollable>> {
    let timer =
        state.table.push(Timer(Instant::now().checked_add(Duration::from_nanos(nanoseconds))))?;
    subscribe(&mut state.table, timer)
}

fn command_line(linker: &mut Linker<State>) -> Result<()> {
    let mut environment = Interface::new(linker, "cli/environment")?;
    environment.function("get-environment", |state, (): ()| Ok(state.env.clone()))?;
    environment.function("get-arguments", |state, (): ()| Ok(state.args.clone()))?;
    environment.function("initial-cwd", |_, (): ()| Ok(None::<String>))?;
    let mut exit = Interface::new(linker, "cli/exit")?;
    exit.procedure("exit", |(status,): (std::result::Result<(), ()>,)| {
        Err(Stop::Exit(status.is_err().into()).into())
    })?;
    exit.procedure("exit-with-code", |(code,): (u8,)| Err(Stop::Exit(code.into()).into()))?;

    Interface::new(linker, "cli/terminal-input")?.resource::<TerminalInput>("terminal-input")?;
    Interface::new(linker, "cli/terminal-output")?.resource::<TerminalOutput>("terminal-output")?;
    Interface::new(linker, "cli/stdin")?.function("get-stdin", |state, (): ()| {
        Ok(state.table.push(Box::new(Ready(state.streams[0].clone(), None)) as DynInputStream)?)
    })?;
    Interface::new(linker, "cli/terminal-stdin")?
        .function("get-terminal-stdin", |state, (): ()| terminal(state, 0, TerminalInput))?;
    for (index, name) in [(1, "stdout"), (2, "stderr")] {
        Interface::new(linker, &format!("cli/{name}"))?.function(
            &format!("get-{name}"),
            move |state, (): ()| {
                Ok(state
                    .table
                    .push(Box::new(Ready(state.streams[index].clone(), None)) as DynOutputStream)?)
            },
        )?;
        Interface::new(linker, &format!("cli/terminal-{name}"))?
            .function(&format!("get-terminal-{name}"), move |state, (): ()| {
                terminal(state, index, TerminalOutput)
            })?;
    }
    Ok(())
}

fn terminal<T: Send + 'static>(
    state: &mut State,
    index: usize,
    terminal: T,
) -> Result<Option<Resource<T>>> {
    let is_terminal = state.streams[index].lock().is_terminal();
    Ok(is_terminal.then(|| state.table.push(terminal)).transpose()?)
}

/// These calls cannot fail, so one that the policy denies ends the run.
fn clocks(linker: &mut Linker<State>) -> Result<()> {
    let told = |time: Option<u64>| {
        time.ok_or_else(|| format_err!("it asked for the time, which the policy denies"))
    };
    let mut monotonic = Interface::new(linker, "clocks/monotonic-clock")?;
    monotonic.function("now", move |state, (): ()| told(state.clock.now()))?;
    monotonic.function("resolution", move |state, (): ()| told(state.clock.step()))?;
    monotonic.function("subscribe-instant", move |state, (when,): (u64,)| {
        timer(state, when.saturating_sub(told(state.clock.now())?))
    })?;
    monotonic
        .function("subscribe-duration", |state, (duration,): (u64,)| timer(state, duration))?;
    let mut wall = Interface::new(linker, "clocks/wall-clock")?;
    wall.function("now", move |state, (): ()| told(state.clock.now()).map(datetime))?;
    wall.function("resolution", move |state, (): ()| told(state.clock.step()).map(datetime))
}

/// A guest that is denied randomness gets zeros where it asks only for the insecure kind.
fn random(linker: &mut Linker<State>) -> Result<()> {
    fn bytes(state: &State, len: u64, is_secure: bool) -> Result<Vec<u8>> {
        if len > MAX_RANDOM_LEN {
            bail!("it asked for more than 64 MiB of random bytes at once");
        }
        let mut bytes = vec![0; len as usize];
        match state.random {
            RandomAccess::Allow => aws_lc_rs::rand::fill(&mut bytes)
                .map_err(|_| format_err!("the generator has failed"))?,
            RandomAccess::Deny if is_secure => {
                bail!("it asked for random bytes, which the policy denies")
            }
            RandomAccess::Deny => {}
        }
        Ok(bytes)
    }
    let word = |state: &State, is_secure| {
        bytes(state, 8, is_secure).map(|bytes| u64::from_le_bytes(bytes.as_chunks().0[0]))
    };

    for (name, kind, is_secure) in
        [("random", "random", true), ("insecure", "insecure-random", false)]
    {
        let mut interface = Interface::new(linker, &format!("random/{name}"))?;
        interface.function(&format!("get-{kind}-bytes"), move |state, (len,): (u64,)| {
            bytes(state, len, is_secure)
        })?;
        interface
            .function(&format!("get-{kind}-u64"), move |state, (): ()| word(state, is_secure))?;
    }
    Interface::new(linker, "random/insecure-seed")?
        .function("insecure-seed", move |state, (): ()| {
            Ok((word(state, false)?, word(state, false)?))
        })
}

#[async_trait]
impl Pollable for Timer {
    async fn ready(&mut self) {
        match self.0 {
            Some(time) if time <= Instant::now() => {}
            Some(time) => tokio::time::sleep_until(time).await,
            None => std::future::pending().await,
        }
    }
}

//! WASI preview 1, as a translation to `cloister-fs` and `cloister-net`.
//!
//! Each call is a method of [`Wasi`] with the name and the parameters that the specification gives
//! it, after the guest's memory.

mod abi;
mod descriptor;
mod fd;
mod memory;
mod path;
mod poll;
mod process;
mod right;
mod socket;

use std::sync::Arc;

use cloister_fs::Clock;
use cloister_net::Network;
use cloister_policy::RandomAccess;
use wasmtime::{Caller, Extern, Linker};

use self::{
    abi::Errno,
    descriptor::{Descriptor, Descriptors, Target},
    memory::Memory,
};
use crate::{
    Guest,
    bounds::{Bounds, Stop},
    limiter::Limiter,
};

/// What a Wasmtime store holds for one run.
pub(crate) struct State {
    pub(crate) limiter: Limiter,
    memory: Option<wasmtime::Memory>,
    wasi: Wasi,
}

struct Wasi {
    args: Vec<String>,
    env: Vec<String>,
    descriptors: Descriptors,
    clock: Arc<Clock>,
    random: RandomAccess,
    network: Arc<Network>,
    bounds: Bounds,
}

enum Failure {
    Errno(Errno),
    Stop(Stop),
}

type Result<T = ()> = std::result::Result<T, Failure>;

const MODULE: &str = "wasi_snapshot_preview1";

pub(crate) fn define(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    macro_rules! define {
        ($($name:ident($($arg:ident: $type:ty),*);)*) => {$(
            linker.func_wrap(MODULE, stringify!($name), |caller: Caller<'_, State>, $($arg: $type),*| {
                call(caller, |wasi, memory| wasi.$name(memory, $($arg),*))
            })?;
        )*};
    }
    define! {
        args_get(pointers: u32, buffer: u32);
        args_sizes_get(count: u32, size: u32);
        environ_get(pointers: u32, buffer: u32);
        environ_sizes_get(count: u32, size: u32);
        clock_res_get(id: u32, out: u32);
        clock_time_get(id: u32, precision: u64, out: u32);
        fd_advise(fd: u32, offset: u64, len: u64, advice: u32);
        fd_allocate(fd: u32, offset: u64, len: u64);
        fd_close(fd: u32);
        fd_datasync(fd: u32);
        fd_fdstat_get(fd: u32, out: u32);
        fd_fdstat_set_flags(fd: u32, flags: u32);
        fd_fdstat_set_rights(fd: u32, base: u64, inheriting: u64);
        fd_filestat_get(fd: u32, out: u32);
        fd_filestat_set_size(fd: u32, size: u64);
        fd_filestat_set_times(fd: u32, accessed: u64, modified: u64, flags: u32);
        fd_pread(fd: u32, vectors: u32, count: u32, offset: u64, out: u32);
        fd_prestat_dir_name(fd: u32, buffer: u32, len: u32);
        fd_prestat_get(fd: u32, out: u32);
        fd_pwrite(fd: u32, vectors: u32, count: u32, offset: u64, out: u32);
        fd_read(fd: u32, vectors: u32, count: u32, out: u32);
        fd_readdir(fd: u32, buffer: u32, len: u32, cookie: u64, out: u32);
        fd_renumber(fd: u32, to: u32);
        fd_seek(fd: u32, offset: i64, whence: u32, out: u32);
        fd_sync(fd: u32);
        fd_tell(fd: u32, out: u32);
        fd_write(fd: u32, vectors: u32, count: u32, out: u32);
        path_create_directory(fd: u32, path: u32, len: u32);
        path_filestat_get(fd: u32, lookup: u32, path: u32, len: u32, out: u32);
        path_filestat_set_times(fd: u32, lookup: u32, path: u32, len: u32, accessed: u64, modified: u64, flags: u32);
        path_link(fd: u32, lookup: u32, path: u32, len: u32, new_fd: u32, new_path: u32, new_len: u32);
        path_open(fd: u32, lookup: u32, path: u32, len: u32, open: u32, base: u64, inheriting: u64, flags: u32, out: u32);
        path_readlink(fd: u32, path: u32, len: u32, buffer: u32, buffer_len: u32, out: u32);
        path_remove_directory(fd: u32, path: u32, len: u32);
        path_rename(fd: u32, path: u32, len: u32, new_fd: u32, new_path: u32, new_len: u32);
        path_symlink(target: u32, target_len: u32, fd: u32, path: u32, len: u32);
        path_unlink_file(fd: u32, path: u32, len: u32);
        poll_oneoff(subscriptions: u32, events: u32, count: u32, out: u32);
        proc_raise(signal: u32);
        random_get(buffer: u32, len: u32);
        sched_yield();
        sock_accept(fd: u32, flags: u32, out: u32);
        sock_recv(fd: u32, vectors: u32, count: u32, flags: u32, out: u32, out_flags: u32);
        sock_send(fd: u32, vectors: u32, count: u32, flags: u32, out: u32);
        sock_shutdown(fd: u32, how: u32);
    }
    linker.func_wrap(MODULE, "proc_exit", |code: u32| -> wasmtime::Result<()> {
        Err(Stop::Exit(code).into())
    })?;
    Ok(())
}

fn call(
    mut caller: Caller<'_, State>,
    body: impl FnOnce(&mut Wasi, &mut Memory<'_>) -> Result,
) -> wasmtime::Result<u32> {
    if caller.data().memory.is_none() {
        caller.data_mut().memory = caller.get_export("memory").and_then(Extern::into_memory);
    }
    let Some(memory) = caller.data().memory else {
        wasmtime::bail!("the module exports no `memory`, which WASI needs");
    };
    let (bytes, state) = memory.data_and_store_mut(&mut caller);
    match body(&mut state.wasi, &mut Memory::new(bytes)) {
        Ok(()) => Ok(0),
        Err(Failure::Errno(errno)) => Ok(errno as u32),
        Err(Failure::Stop(stop)) => Err(stop.into()),
    }
}

impl State {
    pub(crate) fn new(guest: Guest, bounds: Bounds) -> Self {
        let Guest {
            args, env, streams, directories, clock, random, memory, network, listener, ..
        } = guest;
        let mut env: Vec<_> = env.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let mut descriptors = Descriptors::new(streams, directories);
        env.extend(listener.map(|it| {
            format!(
                "CLOISTER_LISTEN_FD={}",
                descriptors.insert(Descriptor::new(Target::Listener(it)))
            )
        }));
        Self {
            limiter: Limiter::new(&memory),
            memory: None,
            wasi: Wasi { args, env, descriptors, clock, random, network, bounds },
        }
    }
}

impl From<Stop> for Failure {
    fn from(stop: Stop) -> Self {
        Self::Stop(stop)
    }
}

impl From<cloister_net::Error> for Failure {
    fn from(error: cloister_net::Error) -> Self {
        Self::Errno(error.into())
    }
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        Self::Errno(errno)
    }
}

impl From<cloister_fs::Error> for Failure {
    fn from(error: cloister_fs::Error) -> Self {
        Stop::of(error).map_or(Self::Errno(error.into()), Self::Stop)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        cloister_fs::Error::from(error).into()
    }
}

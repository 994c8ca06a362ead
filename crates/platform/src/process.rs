//! Closes the ways by which an operating system writes a process's memory out on its own.

use std::{io, process::Command};

/// Whether the process's memory can reach swap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// It cannot.
    Locked,
    /// It can, because this user may not lock enough memory.
    Swappable,
}

/// This very program, at its hidden entry point `name`, with no environment.
pub fn helper(name: &str) -> io::Result<Command> {
    // The file at its path may have been replaced since it started.
    let mut command = Command::new(if cfg!(target_os = "linux") {
        "/proc/self/exe".into()
    } else {
        std::env::current_exe()?
    });
    command.arg(name).env_clear();
    Ok(command)
}

/// Turns off core dumps and tracing by the same user, and locks memory where that is allowed.
#[cfg(unix)]
pub fn seclude() -> io::Result<Memory> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    // The usual 1024 descriptors would run out before the limits on connections are reached.
    let descriptors = getrlimit(Resource::Nofile).maximum.or(Some(10_240));
    let _ =
        setrlimit(Resource::Nofile, Rlimit { current: descriptors, ..getrlimit(Resource::Nofile) });
    lock_memory()
}

/// Does nothing: this system has no such settings for a process.
#[cfg(not(unix))]
pub fn seclude() -> io::Result<Memory> {
    Ok(Memory::Swappable)
}

#[cfg(target_os = "linux")]
fn lock_memory() -> io::Result<Memory> {
    use rustix::{
        mm::{MlockAllFlags, mlockall, munlockall},
        process::{DumpableBehavior, Resource, getrlimit, set_dumpable_behavior},
    };

    // A crash handler behind a pipe ignores the limit on core files, but not this.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;

    if mlockall(MlockAllFlags::CURRENT | MlockAllFlags::FUTURE | MlockAllFlags::ONFAULT).is_err() {
        return Ok(Memory::Swappable);
    }
    // Where the limit applies, locking would make every allocation past it fail. Mapping more than
    // the limit tells whether it does; capabilities do not, inside a user namespace.
    let limit = getrlimit(Resource::Memlock).current;
    if limit.is_some_and(|limit| {
        memmap2::MmapOptions::new()
            .len((limit as usize).saturating_add(1))
            .no_reserve_swap()
            .map_anon()
            .is_err()
    }) {
        munlockall()?;
        return Ok(Memory::Swappable);
    }
    Ok(Memory::Locked)
}

#[cfg(all(unix, not(target_os = "linux")))]
fn lock_memory() -> io::Result<Memory> {
    Ok(Memory::Swappable)
}

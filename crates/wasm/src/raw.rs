//! The things that the engine does which Rust cannot check.

#![allow(unsafe_code)]

use std::path::Path;

use cloister_wire::SealedCode;
use wasmtime::{AsContext, Engine, Memory, Module, Precompiled, component::Component};

/// The address space behind a linear memory, all that 32 bits can reach.
pub(crate) const RESERVATION: u64 = 1 << 32;

pub(crate) enum Compiled {
    Module(Module),
    Component(Component),
}

/// Loads machine code that Wasmtime wrote.
pub(crate) fn load_compiled(engine: &Engine, path: &Path) -> wasmtime::Result<Compiled> {
    // SAFETY: Wasmtime requires that the file is its own output and stays unchanged. The one caller
    // is the cache of `cloister run`, whose files only the user can write, are never written in
    // place and are hidden from guests. The isolate never calls this.
    unsafe {
        match Engine::detect_precompiled_file(path)? {
            Some(Precompiled::Component) => {
                Component::deserialize_file(engine, path).map(Compiled::Component)
            }
            _ => Module::deserialize_file(engine, path).map(Compiled::Module),
        }
    }
}

/// The same for code that has been in a store.
pub(crate) fn load_sealed(engine: &Engine, code: &SealedCode<'_>) -> wasmtime::Result<Compiled> {
    // SAFETY: the type shows that an attested isolate of this policy signed these bytes, and an
    // isolate signs only what Wasmtime has just given it.
    unsafe {
        match Engine::detect_precompiled(code.bytes()) {
            Some(Precompiled::Component) => {
                Component::deserialize(engine, code.bytes()).map(Compiled::Component)
            }
            _ => Module::deserialize(engine, code.bytes()).map(Compiled::Module),
        }
    }
}

/// Asks for huge pages behind `memory`, which spares page faults and TLB misses.
#[cfg(target_os = "linux")]
pub(crate) fn prefer_huge_pages(memory: Memory, store: impl AsContext) {
    // Small programs never leave their first pages, and would only pay for clearing a huge one.
    const SKIPPED: usize = 1 << 20;
    let start = memory.data_ptr(&store).wrapping_add(SKIPPED).cast();
    // SAFETY: the range lies in the memory's own reservation, and this advice changes neither what
    // the pages hold nor who may touch them. A kernel without huge pages refuses, which is harmless.
    let _ = unsafe {
        rustix::mm::madvise(
            start,
            RESERVATION as usize - SKIPPED,
            rustix::mm::Advice::LinuxHugepage,
        )
    };
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn prefer_huge_pages(_: Memory, _: impl AsContext) {}

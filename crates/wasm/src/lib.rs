//! Runs WebAssembly modules on Wasmtime, with WASI preview 1 over `cloister-fs`.
//!
//! The engine holds no access rules. A [`Guest`] is given its directories, streams and clock, and
//! has no way to name anything else.

mod guest;
mod limiter;
mod program;
mod raw;
mod wasi;

pub use guest::{Guest, Stream};
pub use program::{CompileError, Compiler, Options, Program};

//! Runs WebAssembly on Wasmtime: modules with WASI preview 1, and components with WASI 0.2, both
//! over `cloister-fs` and `cloister-net`.
//!
//! The engine holds no access rules. A [`Guest`] is given its directories, streams, network and
//! clock, and has no way to name anything else.

mod bounds;
mod compiler;
mod component;
mod devices;
mod guest;
mod handlers;
mod limiter;
mod program;
mod raw;
mod wasi;

pub use bounds::{Halt, runtime};
pub use compiler::{CompileError, Compiler, Options};
pub use devices::{DEVICES, mount_devices};
pub use guest::{Guest, Stream};
pub use handlers::{Handlers, Setup};
pub use program::Program;

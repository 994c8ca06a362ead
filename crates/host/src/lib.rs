//! The host's side, none of which is trusted: starting an isolate, looking the machine over, and
//! running a program for one party with no isolate at all.

#![forbid(unsafe_code)]

pub mod doctor;
pub mod local;

mod process;

pub use process::{IsolateProcess, StartError};

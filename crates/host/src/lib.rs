//! The host's side, none of which is trusted: starting an isolate and keeping it supplied, looking
//! the machine over, and running a program for one party with no isolate at all.

#![forbid(unsafe_code)]

pub mod doctor;
pub mod local;
pub mod store;

mod collateral;
mod hosting;
mod process;
mod state;

pub use collateral::Fetcher;
pub use hosting::{Hosting, Options, StartError};

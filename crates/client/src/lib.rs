//! A principal's side of a computation. Every call blocks.
//!
//! ```no_run
//! use cloister_channel::Identity;
//! use cloister_client::{Client, Ledger, Progress, Upload};
//! use cloister_policy::Policy;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let policy = Policy::parse(&std::fs::read_to_string("cloister.toml")?)?;
//! let identity = Identity::from_pem(&std::fs::read_to_string("acme.key")?, None)?;
//! let mut client = Client::connect("isolate.example:7400", policy, &identity)?;
//!
//! let salaries = Upload::open("salaries.csv".as_ref(), client.destination(&"/in/acme.csv".parse()?))?;
//! client.put(salaries, &Ledger::of_this_user()?, &Progress::none())?;
//! client.exec(&"average".parse()?)?;
//! client.get(&"/out/mean.txt".parse()?, None)?.write_to(&mut std::io::stdout(), &Progress::none())?;
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]

mod audit;
mod client;
mod connection;
mod download;
mod error;
mod ledger;
mod local;
mod proxy;
mod unpack;
mod upload;

pub use audit::{Audit, Side};
pub use client::Client;
pub use download::Download;
pub use error::Error;
pub use ledger::Ledger;
pub use proxy::Proxy;
pub use upload::Upload;

/// Is told of each piece of a transfer.
pub struct Progress<'a>(Box<dyn Fn(u64) + 'a>);

impl<'a> Progress<'a> {
    /// `moved` is given the length of each piece.
    pub fn new(moved: impl Fn(u64) + 'a) -> Self {
        Self(Box::new(moved))
    }

    /// Tells no one.
    pub fn none() -> Self {
        Self::new(|_| ())
    }
}

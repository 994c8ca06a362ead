//! The one file that says who may put, run and read what.
//!
//! A [`Policy`] can only be made by parsing text that keeps every rule, so whoever holds one can
//! follow its names without checking them again.

#![forbid(unsafe_code)]

mod anchor;
mod destination;
mod digest;
mod document;
mod error;
mod flow;
mod isolates;
mod name;
mod path;
mod principal;
mod rules;
mod service;
mod store;
mod text;
mod trust;
mod units;

#[cfg(feature = "tools")]
pub mod diff;
#[cfg(feature = "tools")]
pub mod edit;
#[cfg(feature = "tools")]
pub mod explain;

use std::ops::Deref;

pub use anchor::{Anchor, Certificate};
pub use destination::{Destination, Endpoint, Hosts};
pub use digest::{Digest, Hasher, canonical_json};
pub use document::{
    Access, Authority, ClockAccess, Document, Engine, Limits, Program, RandomAccess, Runs,
};
pub use error::{Error, suggest};
pub use flow::{Input, Output};
pub use isolates::Isolate;
pub use name::Name;
pub use path::GuestPath;
pub use principal::{Credential, Principal};
pub use service::{Listen, Module, SERVICE_DOMAIN, ambiguity};
pub use store::{KeySource, Store};
pub use text::{Printable, ValueError};
pub use trust::{
    CcaTrust, Hex, InsecureDev, IntelTcb, IntelTrust, Measurement, NitroTrust, Platform, SnpTcb,
    SnpTrust, TcbStatus, TpmTrust, Trust,
};
pub use units::{Bytes, Period};

/// The longest policy text that is parsed.
pub const MAX_TEXT_LEN: usize = 1 << 20;

/// A policy that keeps every rule, with its digest and the data flow that follows from it.
#[derive(Clone, Debug)]
pub struct Policy {
    document: Document,
    digest: Digest,
    flow: flow::Flow,
}

impl Policy {
    /// Parses and checks the text of a policy file.
    pub fn parse(text: &str) -> Result<Self, Error> {
        if text.len() > MAX_TEXT_LEN {
            return Err(Error::too_long(text.len()));
        }
        let text = normalize(text);
        let document = toml::from_str(&text).map_err(|error| Error::syntax(&error, &text))?;
        Self::new(document).map_err(|error| error.locate(&text))
    }

    /// Reads back what [`canonical_form`](Self::canonical_form) gave.
    pub fn from_canonical_form(json: &str) -> Result<Self, Error> {
        if json.len() > MAX_TEXT_LEN {
            return Err(Error::too_long(json.len()));
        }
        Self::new(serde_json::from_str(json).map_err(|error| {
            Error::at(&[], Printable(&error.to_string()).to_string(), "use the same release")
        })?)
    }

    /// Checks a document that a program has put together.
    pub fn new(document: Document) -> Result<Self, Error> {
        let flow = rules::check(&document)?;
        let digest = Self::digest_of(&canonical_json(&document));
        Ok(Self { document, digest, flow })
    }

    /// What the parties compare to know that they mean the same policy.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The digest of the policy that has this canonical form.
    pub fn digest_of(canonical_form: &str) -> Digest {
        Hasher::labelled("cloister policy v1").field(canonical_form).finish()
    }

    /// The name that the authority certifies isolates under. It spells the whole digest.
    pub fn dns_name(&self) -> String {
        Self::dns_name_of(self.digest)
    }

    /// The same for the policy with `digest`.
    pub fn dns_name_of(digest: Digest) -> String {
        let label = data_encoding::BASE32_NOPAD.encode(&digest.0).to_ascii_lowercase();
        format!("{label}.cloister.internal")
    }

    /// Whether clients may connect without asking for evidence.
    pub fn admits_stock_clients(&self) -> bool {
        self.authority.is_some() || !self.insecure_public_names.is_empty()
    }

    /// The text that [`digest`](Self::digest) covers.
    pub fn canonical_form(&self) -> String {
        canonical_json(&self.document)
    }

    /// The policy as a file, without the comments and layout that it was parsed from.
    #[cfg(feature = "tools")]
    pub fn to_toml(&self) -> String {
        toml::to_string(&self.document).expect("a policy holds only strings, numbers and tables")
    }

    /// The JSON Schema of a policy file.
    #[cfg(feature = "tools")]
    pub fn json_schema() -> serde_json::Value {
        schemars::schema_for!(Document).to_value()
    }
}

impl Deref for Policy {
    type Target = Document;

    fn deref(&self) -> &Document {
        &self.document
    }
}

/// Undoes what an editor may add. TOML keeps CRLF inside multi-line strings, so it goes first.
fn normalize(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

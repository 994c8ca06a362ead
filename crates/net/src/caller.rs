//! Who is behind a connection to a service.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use cloister_policy::{Digest, Name};
use parking_lot::Mutex;

/// Who is at the other end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// A principal, with the key that it used, which tells the members of a fleet apart.
    Principal(Name, Digest),
    /// A program of the same policy.
    Program(Name),
    /// Whoever reached the port of `cloister run`.
    Local,
}

/// The callers of open connections, each under a number that the guest knows its connection by.
#[derive(Default)]
pub struct Callers(Mutex<HashMap<u32, Weak<Caller>>>);

impl Caller {
    /// What the guest is told, by name. Nothing that a principal can be called has a colon.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let key = if let Self::Principal(_, key) = self {
            Some(("cloister-caller-key", key.to_string()))
        } else {
            None
        };
        [("cloister-caller", self.party())].into_iter().chain(key).collect()
    }

    /// Its name, which the members of a fleet share.
    pub fn party(&self) -> String {
        match self {
            Self::Principal(name, _) => name.to_string(),
            Self::Program(name) => format!("program:{name}"),
            Self::Local => "local:".into(),
        }
    }
}

impl Callers {
    /// It is forgotten when `caller` is dropped.
    pub fn note(&self, number: u32, caller: &Arc<Caller>) {
        self.0.lock().insert(number, Arc::downgrade(caller));
    }

    /// Whoever is under `number`.
    pub fn get(&self, number: u32) -> Option<Arc<Caller>> {
        self.0.lock().get(&number)?.upgrade()
    }

    /// Forgets whoever is under `number`, and returns them.
    pub fn take(&self, number: u32) -> Option<Arc<Caller>> {
        self.0.lock().remove(&number)?.upgrade()
    }
}

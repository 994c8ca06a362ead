//! The audit log: a line of JSON for each decision.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Write},
    net::SocketAddr,
    path::{Path, PathBuf},
};

use cloister_attest::{InstanceKey, Timestamp};
use cloister_policy::{Digest, GuestPath, Hex, Platform};
use cloister_wire::Head;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Error, State};

/// Anyone can be refused, so without a limit anyone could fill the disk.
const MAX_REFUSALS_A_SECOND: u32 = 10;

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Event {
    Certified {
        peer: SocketAddr,
        policy: Digest,
        instance: InstanceKey,
        platform: Platform,
        measurement: Hex,
        serial: Hex,
        until: Timestamp,
    },
    Refused {
        peer: SocketAddr,
        reason: String,
    },
    /// The key of a store has gone to an isolate.
    Released {
        policy: Digest,
        instance: InstanceKey,
        store: GuestPath,
    },
    /// That isolate has found the store on its disk, and is now its one writer.
    Claimed {
        policy: Digest,
        instance: InstanceKey,
        store: GuestPath,
        epoch: u64,
        root: Head,
        /// The head that the principals have agreed to give up.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        instead_of: Option<Head>,
    },
    Succeeded {
        old: Digest,
        new: Digest,
    },
    WorkingKey {
        id: Digest,
        until: Timestamp,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Line {
    pub(crate) time: Timestamp,
    #[serde(flatten)]
    pub(crate) event: Event,
}

pub(crate) struct Log {
    path: PathBuf,
    /// The file, and the refusals written to it since it was opened.
    open: Mutex<(File, u32)>,
}

impl Log {
    pub(crate) fn open(state: &State) -> Result<Self, Error> {
        let path = path(state);
        Ok(Self { open: Mutex::new((append(&path).map_err(Error::at(&path))?, 0)), path })
    }

    pub(crate) fn record(&self, time: Timestamp, event: Event) -> Result<(), Error> {
        let is_refusal = matches!(event, Event::Refused { .. });
        let line = serde_json::to_string(&Line { time, event }).expect("a line has no maps") + "\n";
        let (file, refusals) = &mut *self.open.lock();
        *refusals = refusals.saturating_add(is_refusal.into());
        match is_refusal && *refusals > MAX_REFUSALS_A_SECOND {
            true => Ok(()),
            false => file.write_all(line.as_bytes()).map_err(Error::at(&self.path)),
        }
    }

    /// Called every second. Opening it afresh lets an operator rotate the log by renaming it.
    pub(crate) fn sync(&self) -> Result<(), Error> {
        let fresh = append(&self.path).map_err(Error::at(&self.path))?;
        let (old, _) = std::mem::replace(&mut *self.open.lock(), (fresh, 0));
        old.sync_data().map_err(Error::at(&self.path))
    }
}

/// Passes over any line that a crash has torn.
pub(crate) fn lines(state: &State) -> impl Iterator<Item = Line> {
    let lines = File::open(path(state))
        .into_iter()
        .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    lines.filter_map(|line| serde_json::from_str(&line).ok())
}

fn path(state: &State) -> PathBuf {
    state.0.join("audit.log")
}

fn append(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

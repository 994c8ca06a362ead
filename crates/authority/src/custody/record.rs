//! What the authority knows of one store.

use std::path::{Path, PathBuf};

use cloister_attest::InstanceKey;
use cloister_channel::{ApprovalError, Approvals};
use cloister_policy::{Digest, GuestPath, Policy};
use cloister_store::{Access, DiskFile, Register};
use cloister_wire::Head;
use serde::{Deserialize, Serialize};

use crate::{Error, files};

/// A consent could apply again only after another had brought its `instead_of` back.
const MAX_SPENT: usize = 32;

pub(crate) struct Record {
    path: PathBuf,
    register: Register<DiskFile>,
    pub(super) latest: Latest,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Latest {
    /// How often the store has been opened.
    pub(super) epoch: u64,
    /// The isolate that opened it last, which alone may advance it.
    pub(super) instance: Option<InstanceKey>,
    pub(super) head: Head,
    /// The latest consents to another root that have been used.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) spent: Vec<Digest>,
}

impl Record {
    /// A store that has no record yet gets one with `unknown` as its head.
    pub(super) fn open(path: PathBuf, unknown: Head) -> Result<Self, Error> {
        if !path.try_exists().map_err(Error::at(&path))? {
            let first = Latest { epoch: 0, instance: None, head: unknown, spent: Vec::new() };
            files::write(&path, Register::<DiskFile>::image(&first.to_json()), false)?;
        }
        let file = DiskFile::open(&path, Access::Write).map_err(Error::at(&path))?;
        let (register, json) = Register::open(file, 0).map_err(failure(&path))?;
        register.flush().map_err(failure(&path))?;
        let latest = serde_json::from_slice(&json).map_err(|_| Error::Damaged(path.clone()))?;
        Ok(Self { path, register, latest })
    }

    pub(super) fn set(&mut self, latest: Latest) -> Result<(), Error> {
        if latest != self.latest {
            self.register.set(&latest.to_json()).map_err(failure(&self.path))?;
            self.latest = latest;
        }
        Ok(())
    }
}

impl Latest {
    /// The root that the principals want instead of this one, with the digest of their consent.
    pub(super) fn approved(
        &self,
        policy: &Policy,
        store: &GuestPath,
        approvals: &Approvals,
    ) -> Result<Option<(Head, Digest)>, ApprovalError> {
        approvals.root(policy, store, self.head, &self.spent)
    }

    pub(super) fn spend(&mut self, consent: Digest) {
        self.spent.insert(0, consent);
        self.spent.truncate(MAX_SPENT);
    }

    fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it has no maps")
    }
}

fn failure(path: &Path) -> impl FnOnce(cloister_store::Error) -> Error {
    move |error| Error::at(path)(std::io::Error::other(error))
}

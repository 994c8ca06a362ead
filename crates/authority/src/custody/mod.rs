//! Holds the keys and the latest heads of stores.

mod lineage;
mod record;
mod secret;
mod succession;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Weak},
};

use cloister_attest::Verified;
use cloister_channel::{
    ApprovalError, Approvals,
    custody::{Reply, Request},
};
use cloister_policy::{Digest, GuestPath, Hasher, Hex, KeySource, Policy};
use cloister_store::{Access, DiskFile};
use cloister_wire::{Head, StoreKey};
use parking_lot::{Mutex, RwLock};

pub(crate) use self::secret::Secret;
use self::{
    lineage::Lineage,
    record::{Latest, Record},
};
use crate::{
    Error, State,
    audit::{Event, Log},
    now,
};

const HEADS: &str = "heads";
const SUCCESSORS: &str = "successors";

pub(crate) struct Custody {
    directory: PathBuf,
    secret: Secret,
    lineage: RwLock<Lineage>,
    /// Held while a succession is decided and saved, which must not hold up the syncs of others.
    succeeding: Mutex<()>,
    /// The records that some conversation is using.
    records: Mutex<HashMap<Digest, Weak<Mutex<Record>>>>,
    /// Two processes would each let an isolate in.
    _lock: DiskFile,
}

/// An admitted isolate, for as long as it stays connected.
pub(crate) struct Visitor {
    pub(crate) isolate: Verified,
    pub(crate) policy: Policy,
    /// Keeps the record that it last used open.
    pub(crate) record: Option<Arc<Mutex<Record>>>,
}

/// Why a request is not carried out.
enum Denial {
    Refused(String),
    /// The authority's own trouble, which the isolate waits out as it would an outage.
    Failed(Error),
}

impl Custody {
    pub(crate) fn open(state: &State) -> Result<Self, Error> {
        let (secret, directory) = (Secret::of(state)?, state.0.join("stores"));
        let lock = directory.join("lock");
        let lock = DiskFile::open(&lock, Access::Create).map_err(|error| match error.kind() {
            std::io::ErrorKind::WouldBlock => Error::Running(state.0.clone()),
            _ => Error::at(&lock)(error),
        })?;
        let lineage = RwLock::new(Lineage::load(&directory.join(SUCCESSORS))?);
        Ok(Self {
            directory,
            secret,
            lineage,
            succeeding: Mutex::default(),
            records: Mutex::default(),
            _lock: lock,
        })
    }

    /// The policy and those that it has taken over from, the latest first, unless it has ended.
    pub(crate) fn ancestry(
        &self,
        policy: Digest,
        store: Option<&GuestPath>,
    ) -> Result<Vec<Digest>, String> {
        let lineage = self.lineage.read();
        match lineage.successor(policy) {
            Some(successor) => Err(format!("the policy {policy} has been replaced by {successor}")),
            None => Ok(lineage.ancestry(policy, store)),
        }
    }

    /// Blocks until what it has decided is on the disk.
    pub(crate) fn answer(
        &self,
        visitor: &mut Visitor,
        request: &Request,
        log: &Log,
    ) -> Result<Reply, Error> {
        let answer = match request {
            Request::Succeed(approvals) => {
                self.succeed(&visitor.policy, approvals, log).map(|()| Reply::Done)
            }
            Request::Open { store, approvals } => self.release(visitor, store, approvals, log),
            Request::Claim { store, approvals, head } => {
                self.claim(visitor, store, approvals, *head, log)
            }
            Request::Advance { store, epoch, head } => self.advance(visitor, store, *epoch, *head),
        };
        answer.or_else(|denial| match denial {
            Denial::Refused(reason) => Ok(Reply::Refused(reason)),
            Denial::Failed(error) => Err(error),
        })
    }

    /// Changes nothing, so that a start on the wrong disk harms no isolate that is running.
    fn release(
        &self,
        visitor: &mut Visitor,
        store: &GuestPath,
        approvals: &Approvals,
        log: &Log,
    ) -> Result<Reply, Denial> {
        let (ancestry, record) = self.visit(visitor, store)?;
        let (known, subject) = (record.lock().latest.clone(), visitor.isolate.subject());
        let head =
            known.approved(&visitor.policy, store, approvals)?.map_or(known.head, |(root, _)| root);
        // No key leaves without its line in the log.
        log.record(
            now(),
            Event::Released {
                policy: subject.policy,
                instance: subject.instance_key,
                store: store.clone(),
            },
        )?;
        let key = |policy: &Digest| {
            StoreKey::of_store(&self.secret.key.0, *policy, &subject.isolate, store)
        };
        Ok(Reply::Opened {
            key: key(&subject.policy),
            earlier: ancestry[1..].iter().map(key).collect(),
            head,
            known: known.head,
        })
    }

    fn claim(
        &self,
        visitor: &mut Visitor,
        store: &GuestPath,
        approvals: &Approvals,
        head: Head,
        log: &Log,
    ) -> Result<Reply, Denial> {
        let (_, record) = self.visit(visitor, store)?;
        let (mut record, subject) = (record.lock(), visitor.isolate.subject());
        let mut latest = record.latest.clone();
        let instead_of = Some(latest.head).filter(|known| *known != head);
        match latest.approved(&visitor.policy, store, approvals)? {
            _ if instead_of.is_none() => {}
            Some((root, consent)) if root == head => latest.spend(consent),
            _ => return Err(String::from("another isolate is writing to the store").into()),
        }
        let (policy, instance, epoch) = (subject.policy, subject.instance_key, latest.epoch + 1);
        log.record(
            now(),
            Event::Claimed {
                policy,
                instance,
                store: store.clone(),
                epoch,
                root: head,
                instead_of,
            },
        )?;
        record.set(Latest { epoch, instance: Some(instance), head, ..latest })?;
        Ok(Reply::Claimed(epoch))
    }

    fn advance(
        &self,
        visitor: &mut Visitor,
        store: &GuestPath,
        epoch: u64,
        head: Head,
    ) -> Result<Reply, Denial> {
        let (_, record) = self.visit(visitor, store)?;
        let (mut record, instance) = (record.lock(), Some(visitor.isolate.subject().instance_key));
        let known = record.latest.clone();
        // The host can delay a request until after a later one.
        let is_stale = head.sequence <= known.head.sequence && head != known.head;
        if (epoch, instance) != (known.epoch, known.instance) || is_stale {
            return Err(String::from("the store is not this isolate's any more").into());
        }
        record.set(Latest { head, ..known })?;
        Ok(Reply::Done)
    }

    fn visit(
        &self,
        visitor: &mut Visitor,
        store: &GuestPath,
    ) -> Result<(Vec<Digest>, Arc<Mutex<Record>>), Denial> {
        if !visitor
            .policy
            .stores_in(&visitor.isolate.subject().isolate, KeySource::Authority)
            .any(|own| own == store)
        {
            return Err(String::from("the policy gives the authority no such store").into());
        }
        let ancestry = self.ancestry(visitor.policy.digest(), Some(store))?;
        let record = self.record(&ancestry, &visitor.isolate.subject().isolate, store)?;
        Ok((ancestry, visitor.record.insert(record).clone()))
    }

    /// A store's record is filed under the first policy of its line.
    fn record(
        &self,
        ancestry: &[Digest],
        isolate: &str,
        store: &GuestPath,
    ) -> Result<Arc<Mutex<Record>>, Error> {
        let name = Hasher::labelled("cloister store record v1")
            .field(ancestry[ancestry.len() - 1])
            .field(isolate);
        let (name, mut records) = (name.field(store.as_str()).finish(), self.records.lock());
        if let Some(record) = records.get(&name).and_then(Weak::upgrade) {
            return Ok(record);
        }
        let path = self.directory.join(HEADS).join(Hex::from(name.as_ref()).to_string());
        let record = Arc::new(Mutex::new(Record::open(path, self.secret.unknown)?));
        records.retain(|_, record| record.strong_count() > 0);
        records.insert(name, Arc::downgrade(&record));
        Ok(record)
    }
}

impl From<String> for Denial {
    fn from(reason: String) -> Self {
        Self::Refused(reason)
    }
}

impl From<ApprovalError> for Denial {
    fn from(error: ApprovalError) -> Self {
        Self::Refused(error.to_string())
    }
}

impl From<Error> for Denial {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

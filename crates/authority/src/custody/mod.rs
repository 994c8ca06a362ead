//! Holds the keys and the latest heads of stores.

mod lineage;
mod record;
mod secret;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Weak},
};

use cloister_attest::{Subject, Verified};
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
    files, now,
};

pub(crate) struct Custody {
    directory: PathBuf,
    secret: Secret,
    lineage: RwLock<Lineage>,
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
        let successions = directory.join("successors");
        files::make_directory(&directory.join("heads"))
            .and_then(|()| files::make_directory(&successions))?;
        let lineage = RwLock::new(Lineage::load(successions)?);
        Ok(Self { directory, secret, lineage, records: Mutex::default(), _lock: lock })
    }

    /// The policy and those that it has taken over from, the latest first, unless it has ended.
    pub(crate) fn ancestry(&self, policy: Digest) -> Result<Vec<Digest>, String> {
        let lineage = self.lineage.read();
        match lineage.successor(policy) {
            Some(successor) => Err(format!("the policy {policy} has been replaced by {successor}")),
            None => Ok(lineage.ancestry(policy)),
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
            Request::Succeed(approvals) => self.succeed(visitor, approvals, log),
            Request::Open { store, approvals } => self.release(visitor, store, approvals, log),
            Request::Advance { store, epoch, head } => self.advance(visitor, store, *epoch, *head),
        };
        answer.or_else(|denial| match denial {
            Denial::Refused(reason) => Ok(Reply::Refused(reason)),
            Denial::Failed(error) => Err(error),
        })
    }

    /// Takes a whole chain of approvals, which is how a restored authority learns it again.
    fn succeed(
        &self,
        visitor: &Visitor,
        approvals: &Approvals,
        log: &Log,
    ) -> Result<Reply, Denial> {
        let mut chain = vec![visitor.policy.clone()];
        while let Some(old) = approvals.predecessor(&chain[chain.len() - 1])? {
            if chain.iter().any(|later| later.digest() == old.policy().digest()) {
                return Err(ApprovalError::Ambiguous.into());
            }
            // A policy that had no authority has nothing here to pass on.
            if old.policy().authority.is_none() {
                break;
            }
            chain.push(old.policy().clone());
        }

        let mut lineage = self.lineage.write();
        for [new, old] in chain.array_windows().rev() {
            let (old, new_digest) = (old.digest(), new.digest());
            match lineage.successor(old) {
                Some(successor) if successor == new_digest => continue,
                Some(other) => {
                    return Err(
                        format!("the policy {old} has already been replaced by {other}").into()
                    );
                }
                None => {}
            }
            let mut has_history =
                lineage.successor(new_digest).is_some() || lineage.ancestry(new_digest).len() > 1;
            for store in new.stores_keyed_by(KeySource::Authority) {
                let record = self.record(new_digest, visitor.isolate.subject(), store)?;
                has_history |= record.lock().latest.head != self.secret.unknown;
            }
            if has_history {
                return Err(format!("the policy {new_digest} has been in use, and only an unused one can take over; change its `name`").into());
            }
            log.record(now(), Event::Succeeded { old, new: new_digest })?;
            lineage.record(old, new_digest)?;
        }
        Ok(Reply::Done)
    }

    fn release(
        &self,
        visitor: &mut Visitor,
        store: &GuestPath,
        approvals: &Approvals,
        log: &Log,
    ) -> Result<Reply, Denial> {
        let (ancestry, record) = self.visit(visitor, store)?;
        let (mut record, subject) = (record.lock(), visitor.isolate.subject());
        let Latest { epoch, head: known, .. } = record.latest;
        let (epoch, head) =
            (epoch + 1, approvals.root(&visitor.policy, store, known)?.unwrap_or(known));
        let (policy, instance, instead_of) =
            (subject.policy, subject.instance_key, Some(known).filter(|known| *known != head));
        // No key leaves without its line in the log.
        log.record(
            now(),
            Event::Released {
                policy,
                instance,
                store: store.clone(),
                epoch,
                root: head,
                instead_of,
            },
        )?;
        record.set(Latest { epoch, instance: Some(instance), head })?;

        let key = |policy: &Digest| {
            StoreKey::of_store(&self.secret.key.0, *policy, &subject.isolate, store)
        };
        Ok(Reply::Opened {
            key: key(&policy),
            earlier: ancestry[1..].iter().map(key).collect(),
            epoch,
            head,
        })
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
        let known = record.latest;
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
        if !visitor.policy.stores_keyed_by(KeySource::Authority).any(|own| own == store) {
            return Err(String::from("the policy gives the authority no such store").into());
        }
        let ancestry = self.ancestry(visitor.policy.digest())?;
        let record = self.record(ancestry[ancestry.len() - 1], visitor.isolate.subject(), store)?;
        Ok((ancestry, visitor.record.insert(record).clone()))
    }

    /// A store's record is filed under the first policy of its line.
    fn record(
        &self,
        first: Digest,
        subject: &Subject,
        store: &GuestPath,
    ) -> Result<Arc<Mutex<Record>>, Error> {
        let name =
            Hasher::labelled("cloister store record v1").field(first).field(&subject.isolate);
        let (name, mut records) = (name.field(store.as_str()).finish(), self.records.lock());
        if let Some(record) = records.get(&name).and_then(Weak::upgrade) {
            return Ok(record);
        }
        let path = self.directory.join("heads").join(Hex::from(name.as_ref()).to_string());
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

//! Lets a policy take over from the one that its approvals name.

use cloister_channel::{ApprovalError, Approvals};
use cloister_policy::{KeySource, Policy};

use super::{Custody, Denial, lineage::Succession};
use crate::{
    Error,
    audit::{Event, Log},
    now,
};

/// Bounds the work of one request.
const MAX_CHAIN_LEN: usize = 64;

impl Custody {
    /// Takes a whole chain of approvals, which is how a restored authority learns it again.
    pub(super) fn succeed(
        &self,
        policy: &Policy,
        approvals: &Approvals,
        log: &Log,
    ) -> Result<(), Denial> {
        let mut chain = vec![policy.clone()];
        while let Some(new) = chain.last().filter(|new| !self.lineage.read().has_predecessor(new.digest()))
            // A policy that had no authority has nothing here to pass on.
            && let Some(old) = approvals.predecessor(new)?.filter(|old| old.policy().authority.is_some())
        {
            if chain.iter().any(|later| later.digest() == old.policy().digest()) {
                return Err(ApprovalError::Ambiguous.into());
            } else if chain.len() > MAX_CHAIN_LEN {
                return Err(format!("the approvals go back over {MAX_CHAIN_LEN} policies").into());
            }
            chain.push(old.policy().clone());
        }
        chain.array_windows().rev().try_for_each(|[new, old]| self.link(old, new, log))
    }

    fn link(&self, old_policy: &Policy, new_policy: &Policy, log: &Log) -> Result<(), Denial> {
        let (_turn, old, new) = (self.succeeding.lock(), old_policy.digest(), new_policy.digest());
        let (replaced_by, is_spent) = {
            let lineage = self.lineage.read();
            (
                lineage.successor(old),
                lineage.has_predecessor(new) || lineage.successor(new).is_some(),
            )
        };
        match replaced_by {
            Some(successor) if successor == new => return Ok(()),
            Some(other) => {
                return Err(format!("the policy {old} has already been replaced by {other}").into());
            }
            None => {}
        }
        // After a restore the new policy may be back in use already. It then takes only the names.
        let is_in_use = self.has_stores(new_policy)?;
        if is_spent || (is_in_use && self.has_stores(old_policy)?) {
            return Err(format!("the policy {new} has been in use, and only an unused one can take over; change its `name`").into());
        }
        let stays = |store| {
            is_in_use
                || !old_policy.stores.contains_key(store)
                || !new_policy.stores.contains_key(store)
        };
        let stores: std::collections::BTreeSet<_> = old_policy
            .stores
            .keys()
            .chain(new_policy.stores.keys().filter(|_| is_in_use))
            .collect();
        let succession = Succession {
            old,
            new,
            left_behind: stores.into_iter().filter(|store| stays(*store)).cloned().collect(),
        };
        log.record(now(), Event::Succeeded { old, new })?;
        succession.save(&self.directory.join(super::SUCCESSORS))?;
        self.lineage.write().add(succession);
        Ok(())
    }

    fn has_stores(&self, policy: &Policy) -> Result<bool, Error> {
        for store in policy.stores_keyed_by(KeySource::Authority) {
            let ancestry = self.lineage.read().ancestry(policy.digest(), Some(store));
            if self.record(&ancestry, policy.isolate_of_store(store), store)?.lock().latest.head
                != self.secret.unknown
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

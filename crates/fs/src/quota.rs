//! How much one writer may keep. Each has its own, so that free space reveals nothing.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use crate::{Error, Result};

/// A number of bytes that one writer's files share.
#[derive(Debug)]
pub struct Quota {
    limit: u64,
    used: AtomicU64,
}

/// A part of a quota, which is given back when this is dropped.
#[derive(Debug)]
pub struct Charge {
    quota: Arc<Quota>,
    bytes: u64,
}

impl Quota {
    /// An unused quota of `limit` bytes.
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicU64::new(0) })
    }

    /// How much there is.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// A charge that has yet to take anything.
    pub fn nothing(self: &Arc<Self>) -> Charge {
        Charge { quota: self.clone(), bytes: 0 }
    }

    /// How much is taken.
    pub fn used(&self) -> u64 {
        self.used.load(Ordering::Relaxed)
    }

    /// Takes `bytes`.
    pub fn charge(self: &Arc<Self>, bytes: u64) -> Result<Charge> {
        let mut charge = self.nothing();
        charge.add(bytes)?;
        Ok(charge)
    }
}

impl Charge {
    /// Takes `bytes` more, or nothing.
    pub fn add(&mut self, bytes: u64) -> Result<()> {
        let Quota { limit, used } = &*self.quota;
        let within = |used: u64| used.checked_add(bytes).filter(|total| total <= limit);
        used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within)
            .map_err(|_| Error::Quota { limit: *limit })?;
        self.bytes += bytes;
        Ok(())
    }

    /// Takes or gives back until it holds `bytes`.
    pub fn set(&mut self, bytes: u64) -> Result<()> {
        self.release(self.bytes.saturating_sub(bytes));
        if bytes > self.bytes { self.add(bytes - self.bytes) } else { Ok(()) }
    }

    /// Takes `bytes` more, even beyond the limit, for what is there already.
    pub fn force(&mut self, bytes: u64) {
        self.quota.used.fetch_add(bytes, Ordering::Relaxed);
        self.bytes += bytes;
    }

    pub(crate) fn release(&mut self, bytes: u64) {
        self.bytes -= bytes;
        self.quota.used.fetch_sub(bytes, Ordering::Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.release(self.bytes);
    }
}

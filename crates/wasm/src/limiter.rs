//! Counts a guest's memories, tables and collected heap against one limit.

use std::sync::Arc;

use cloister_fs::{Charge, Quota};
use cloister_policy::Bytes;
use wasmtime::{ResourceLimiter, Result};

use crate::bounds::Stop;

pub(crate) struct Limiter {
    limit: Bytes,
    used: u64,
    charge: Charge,
    /// Frees what it can of the memory that others share.
    pub(crate) relieve: Box<dyn Fn() + Send + Sync>,
}

impl Limiter {
    pub(crate) fn new(memory: &Arc<Quota>) -> Self {
        Self {
            limit: Bytes(memory.limit()),
            used: 0,
            charge: memory.nothing(),
            relieve: Box::new(|| ()),
        }
    }

    pub(crate) fn limit(&self) -> Bytes {
        self.limit
    }

    /// Wasm memories never shrink, so this is also the peak.
    pub(crate) fn used(&self) -> u64 {
        self.used
    }

    /// Ends the run rather than fail the growth: few programs say clearly that `malloc` failed.
    fn grow(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
        unit: u64,
    ) -> Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        let more = ((desired - current) as u64).saturating_mul(unit);
        if self.charge.add(more).is_err() {
            (self.relieve)();
            self.charge.add(more).map_err(|_| Stop::MemoryLimit(self.limit))?;
        }
        self.used += more;
        Ok(true)
    }
}

impl ResourceLimiter for Limiter {
    /// Each takes 4 GiB of address space, which the instances of a service must not use up.
    fn memories(&self) -> usize {
        100
    }

    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> Result<bool> {
        self.grow(current, desired, maximum, 1)
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> Result<bool> {
        self.grow(current, desired, maximum, size_of::<usize>() as u64)
    }
}

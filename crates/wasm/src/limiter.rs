//! Counts a guest's memories, tables and collected heap against one limit.

use cloister_policy::Bytes;
use wasmtime::{ResourceLimiter, Result};

use crate::wasi::Stop;

pub(crate) struct Limiter {
    limit: Bytes,
    used: u64,
}

impl Limiter {
    pub(crate) fn new(limit: Bytes) -> Self {
        Self { limit, used: 0 }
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
        let used = self.used.saturating_add(((desired - current) as u64).saturating_mul(unit));
        if used > self.limit.0 {
            return Err(Stop::MemoryLimit(self.limit).into());
        }
        self.used = used;
        Ok(true)
    }
}

impl ResourceLimiter for Limiter {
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

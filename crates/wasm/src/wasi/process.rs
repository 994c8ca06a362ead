//! Arguments, environment and randomness, and the calls that have nothing to do.

use cloister_policy::RandomAccess;

use super::{Memory, Result, Wasi, abi::Errno, memory::element};

impl Wasi {
    pub(super) fn args_get(
        &mut self,
        memory: &mut Memory<'_>,
        pointers: u32,
        buffer: u32,
    ) -> Result {
        write_strings(memory, &self.args, pointers, buffer)
    }

    pub(super) fn args_sizes_get(
        &mut self,
        memory: &mut Memory<'_>,
        count: u32,
        size: u32,
    ) -> Result {
        write_sizes(memory, &self.args, count, size)
    }

    pub(super) fn environ_get(
        &mut self,
        memory: &mut Memory<'_>,
        pointers: u32,
        buffer: u32,
    ) -> Result {
        write_strings(memory, &self.env, pointers, buffer)
    }

    pub(super) fn environ_sizes_get(
        &mut self,
        memory: &mut Memory<'_>,
        count: u32,
        size: u32,
    ) -> Result {
        write_sizes(memory, &self.env, count, size)
    }

    pub(super) fn random_get(&mut self, memory: &mut Memory<'_>, buffer: u32, len: u32) -> Result {
        if self.random == RandomAccess::Deny {
            return Err(Errno::Notcapable.into());
        }
        Ok(aws_lc_rs::rand::fill(memory.bytes_mut(buffer, len)?).map_err(|_| Errno::Io)?)
    }

    pub(super) fn sched_yield(&mut self, _: &mut Memory<'_>) -> Result {
        Ok(())
    }

    pub(super) fn proc_raise(&mut self, _: &mut Memory<'_>, _signal: u32) -> Result {
        Err(Errno::Notsup.into())
    }
}

fn write_sizes(memory: &mut Memory<'_>, strings: &[String], count: u32, size: u32) -> Result {
    memory.write_u32(count, strings.len() as u32)?;
    Ok(memory.write_u32(size, strings.iter().map(|string| string.len() as u32 + 1).sum())?)
}

fn write_strings(
    memory: &mut Memory<'_>,
    strings: &[String],
    pointers: u32,
    mut at: u32,
) -> Result {
    for (index, string) in (0..).zip(strings) {
        memory.write_u32(element(pointers, index, 4)?, at)?;
        memory.write(at, &[string.as_bytes(), b"\0"].concat())?;
        at = element(at, 1, string.len() as u32 + 1)?;
    }
    Ok(())
}

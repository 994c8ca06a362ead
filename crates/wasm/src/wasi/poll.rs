//! Clocks and waiting. Files are always ready, so a guest only ever waits for time to pass.

use std::{
    thread,
    time::{Duration, Instant},
};

use super::{Failure, Memory, Result, Stop, Wasi, abi::Errno, memory::element, right};

const MAX_SUBSCRIPTIONS: u32 = 1 << 16;
const EVENT_SIZE: u32 = 32;

struct Event {
    user_data: u64,
    kind: u8,
    /// How long until it happens.
    due: std::result::Result<Duration, Errno>,
}

impl Wasi {
    pub(super) fn clock_res_get(&mut self, memory: &mut Memory<'_>, id: u32, out: u32) -> Result {
        self.read_clock(id)?;
        Ok(memory.write_words(out, [self.clock.step().unwrap_or(0)])?)
    }

    pub(super) fn clock_time_get(
        &mut self,
        memory: &mut Memory<'_>,
        id: u32,
        _precision: u64,
        out: u32,
    ) -> Result {
        Ok(memory.write_words(out, [self.read_clock(id)?])?)
    }

    pub(super) fn poll_oneoff(
        &mut self,
        memory: &mut Memory<'_>,
        subscriptions: u32,
        events: u32,
        count: u32,
        out: u32,
    ) -> Result {
        if !(1..=MAX_SUBSCRIPTIONS).contains(&count) {
            return Err(Errno::Inval.into());
        }
        let subscribed =
            (0..count).map(|index| self.subscribe(memory.words(subscriptions, index)?));
        let pending = subscribed.collect::<Result<Vec<_>>>()?;
        let wait =
            pending.iter().map(|event| event.due.unwrap_or_default()).min().unwrap_or_default();
        self.sleep(wait)?;

        let mut happened = 0;
        for event in pending.iter().filter(|event| event.due.unwrap_or_default() == wait) {
            let error_and_kind =
                event.due.err().map_or(0, |errno| errno as u64) | u64::from(event.kind) << 16;
            // At least one byte can be moved, or the end of the file is reached.
            let available = u64::from(event.kind != 0 && event.due.is_ok());
            let at = element(events, happened, EVENT_SIZE)?;
            memory.write_words(at, [event.user_data, error_and_kind, available, 0])?;
            happened += 1;
        }
        Ok(memory.write_u32(out, happened)?)
    }

    /// Reads a `subscription`, whose third word is a clock or a descriptor.
    fn subscribe(
        &mut self,
        [user_data, kind, subject, timeout, _, flags]: [u64; 6],
    ) -> Result<Event> {
        let (kind, subject, absolute) = (kind as u8, subject as u32, flags & 1 != 0);
        let due = match kind {
            0 if absolute => self.read_clock(subject).map(|now| timeout.saturating_sub(now)),
            0 => Ok(timeout),
            1 | 2 => self
                .descriptors
                .get(subject)
                .and_then(|fd| fd.stream(right::POLL_FD_READWRITE))
                .map(|_| 0),
            _ => return Err(Errno::Inval.into()),
        };
        Ok(Event { user_data, kind, due: due.map(Duration::from_nanos) })
    }

    fn sleep(&self, wait: Duration) -> Result {
        if let Some((deadline, limit)) = self.deadline {
            let left = deadline.saturating_duration_since(Instant::now());
            if wait >= left {
                thread::sleep(left);
                return Err(Failure::Stop(Stop::TimeLimit(limit)));
            }
        }
        thread::sleep(wait);
        Ok(())
    }

    /// The real-time and monotonic clocks are one, so neither goes back and the two together are
    /// no finer than either. The processor-time clocks count from the start of the run.
    fn read_clock(&self, id: u32) -> std::result::Result<u64, Errno> {
        match id {
            0 | 1 => self.clock.now().ok_or(Errno::Notcapable),
            2 | 3 => self.clock.elapsed().ok_or(Errno::Notcapable),
            _ => Err(Errno::Inval),
        }
    }
}

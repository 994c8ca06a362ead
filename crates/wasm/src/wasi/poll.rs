//! Clocks and waiting. Files are always ready, so a guest waits only for time and for sockets.

use std::{
    future::poll_fn,
    pin::Pin,
    task::Poll,
    thread,
    time::{Duration, Instant},
};

use super::{Memory, Result, Wasi, abi::Errno, descriptor::Target, memory::element, right};

const MAX_SUBSCRIPTIONS: u32 = 1 << 16;
const EVENT_SIZE: u32 = 32;

struct Event {
    user_data: u64,
    kind: u8,
    /// How long until it happens.
    due: std::result::Result<Duration, Errno>,
    /// Makes it due at once, for a socket.
    ready: Option<Pin<Box<dyn Future<Output = ()>>>>,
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
        let mut pending = subscribed.collect::<Result<Vec<_>>>()?;
        let waited = self.wait_for(&mut pending)?;

        let mut happened = 0;
        for event in pending.iter().filter(|event| event.due.unwrap_or_default() <= waited) {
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
        let mut ready = None;
        let due = match kind {
            0 if absolute => self.read_clock(subject).map(|now| timeout.saturating_sub(now)),
            0 => Ok(timeout),
            1 | 2 => self.descriptors.get(subject).and_then(|descriptor| {
                descriptor.require(right::POLL_FD_READWRITE)?;
                ready = match &descriptor.target {
                    Target::Socket(socket) => Some(Box::pin(is_ready(socket.clone(), kind)) as _),
                    Target::Listener(listener) => Some(Box::pin(is_called(listener.clone())) as _),
                    Target::Dir { .. } => return Err(Errno::Badf),
                    Target::Stream(_) => None,
                };
                Ok(if ready.is_some() { u64::MAX } else { 0 })
            }),
            _ => return Err(Errno::Inval.into()),
        };
        Ok(Event { user_data, kind, due: due.map(Duration::from_nanos), ready })
    }

    /// Returns for how long it has waited, as far as the events' times go.
    fn wait_for(&self, events: &mut [Event]) -> Result<Duration> {
        let first =
            events.iter().map(|event| event.due.unwrap_or_default()).min().unwrap_or_default();
        if self.bounds.halt.is_none() && events.iter().all(|event| event.ready.is_none()) {
            let left = self
                .bounds
                .deadline
                .map(|(deadline, _)| deadline.saturating_duration_since(Instant::now()));
            thread::sleep(left.map_or(first, |left| left.min(first)));
            return Ok(self.bounds.check().map(|()| first)?);
        }
        let mut any_socket = |cx: &mut std::task::Context<'_>| {
            for event in events.iter_mut() {
                if event.ready.take_if(|ready| ready.as_mut().poll(cx).is_ready()).is_some() {
                    event.due = Ok(Duration::ZERO);
                }
            }
            if first.is_zero() || events.iter().any(|event| event.due == Ok(Duration::ZERO)) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        };
        // Without `unconstrained`, Tokio would let only some of many ready sockets say so.
        let waited = self.bounds.wait(async {
            tokio::time::timeout(first, tokio::task::unconstrained(poll_fn(&mut any_socket))).await
        })?;
        Ok(waited.map_or(first, |()| Duration::ZERO))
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

async fn is_ready(socket: cloister_net::Socket, kind: u8) {
    if kind == 1 { socket.readable().await } else { socket.writable().await }
}

async fn is_called(listener: std::sync::Arc<cloister_net::Listener>) {
    listener.acceptable().await
}

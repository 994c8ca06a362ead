//! A function as a file. Offsets mean nothing to it, as to a pipe.

use std::{io::ErrorKind, sync::Arc};

use cloister_fs::{Charge, Error, Inode, Kind, Mode, Node, Result, Stat};
use parking_lot::Mutex;

use crate::{Call, Context, Failure};

/// What an open one counts for, beside its bytes.
const OPEN_COST: usize = 1024;

pub(crate) struct Device {
    context: Arc<Context>,
    call: fn() -> Box<dyn Call>,
    /// `None` for the one in the directory, of which each `open` makes another.
    exchange: Option<Mutex<Exchange>>,
}

struct Exchange {
    call: Box<dyn Call>,
    /// The request, until the first read turns it into the result.
    bytes: Vec<u8>,
    /// How much of the result has been read.
    taken: Option<usize>,
    charge: Charge,
}

impl Device {
    pub(crate) fn node(context: &Arc<Context>, call: fn() -> Box<dyn Call>) -> Node {
        Arc::new(Self { context: context.clone(), call, exchange: None })
    }

    fn using<T>(
        &self,
        step: impl FnOnce(&mut Exchange, &Context) -> crate::Result<T>,
    ) -> Result<T> {
        let mut exchange = self.exchange.as_ref().ok_or(Error::WrongMode)?.lock();
        step(&mut exchange, &self.context).map_err(|failure| {
            (exchange.bytes, exchange.taken) = (Vec::new(), None);
            let _ = exchange.pay_for(0);
            self.report(failure)
        })
    }

    fn report(&self, failure: Failure) -> Error {
        let (error, why) = match failure {
            Failure::Invalid(why) => (Error::Invalid, why),
            Failure::Forged(why) => (Error::Io(ErrorKind::InvalidData), why),
            Failure::Memory => (
                Error::Io(ErrorKind::OutOfMemory),
                "it would pass the program's memory limit".into(),
            ),
        };
        *self.context.error.lock() = why;
        error
    }
}

impl Exchange {
    fn write(&mut self, data: &[u8]) -> crate::Result<()> {
        if self.taken.take().is_some() {
            self.bytes.clear();
        }
        if !self.call.absorb(data) {
            let len = self.bytes.len() + data.len();
            // Some room to spare lets a tag be added in place.
            let capacity = if len > self.bytes.capacity() {
                len.max(self.bytes.capacity() / 2 * 3) + 64
            } else {
                0
            };
            self.pay_for(capacity.max(self.bytes.capacity()))?;
            self.bytes
                .try_reserve_exact(capacity.saturating_sub(self.bytes.len()))
                .map_err(|_| Failure::Memory)?;
            self.bytes.extend_from_slice(data);
        }
        Ok(())
    }

    fn read(&mut self, buffer: &mut [u8], context: &Context) -> crate::Result<usize> {
        if self.taken.is_none() {
            self.bytes = self.call.finish(std::mem::take(&mut self.bytes), context)?;
            self.pay_for(self.bytes.capacity())?;
        }
        let taken = self.taken.get_or_insert(0);
        let len = buffer.len().min(self.bytes.len() - *taken);
        buffer[..len].copy_from_slice(&self.bytes[*taken..][..len]);
        *taken += len;
        Ok(len)
    }

    fn pay_for(&mut self, bytes: usize) -> crate::Result<()> {
        self.charge.set((OPEN_COST + bytes) as u64).map_err(|_| Failure::Memory)
    }
}

impl Inode for Device {
    fn kind(&self) -> Kind {
        Kind::Other
    }

    fn grant(&self) -> u64 {
        u64::MAX
    }

    fn stat(&self) -> Result<Stat> {
        Ok(Stat::of_device())
    }

    fn open(self: Arc<Self>, _: Mode) -> Result<Node> {
        let charge = self.context.charge(OPEN_COST).map_err(|failure| self.report(failure))?;
        let exchange = Exchange { call: (self.call)(), bytes: Vec::new(), taken: None, charge };
        Ok(Arc::new(Self {
            context: self.context.clone(),
            call: self.call,
            exchange: Some(Mutex::new(exchange)),
        }))
    }

    fn read_at(&self, _: u64, buffer: &mut [u8]) -> Result<usize> {
        self.using(|exchange, context| exchange.read(buffer, context))
    }

    fn write_at(&self, _: u64, data: &[u8]) -> Result<()> {
        self.using(|exchange, _| exchange.write(data))
    }

    fn append(&self, data: &[u8]) -> Result<u64> {
        self.write_at(0, data).map(|()| 0)
    }

    /// Opening with `w+` asks for this.
    fn set_len(&self, _: u64) -> Result<()> {
        Ok(())
    }
}

//! The calls on sockets. Preview 1 can make none, so a guest gets them by opening
//! `/dev/cloister/connect/HOST:PORT`, and from the listener that it starts with.

#![allow(clippy::too_many_arguments, reason = "the specification sets them")]

use std::io::ErrorKind;

use bytes::Bytes;
use cloister_net::{Error, Socket};

use super::{
    Memory, Result, Wasi,
    abi::{self, Errno},
    descriptor::{Descriptor, Target},
    right,
};

const WOULD_BLOCK: Error = Error::Io(ErrorKind::WouldBlock);

impl Wasi {
    pub(super) fn dial(&self, address: &str) -> Result<Socket> {
        let (host, port) = address
            .rsplit_once(':')
            .and_then(|(host, port)| Some((host, port.parse().ok()?)))
            .ok_or(Errno::Inval)?;
        Ok(self.bounds.wait(self.network.connect(host, port))??)
    }

    pub(super) fn sock_accept(
        &mut self,
        memory: &mut Memory<'_>,
        fd: u32,
        flags: u32,
        out: u32,
    ) -> Result {
        memory.bytes(out, 4)?;
        let number = self.descriptors.check_room()?;
        let descriptor = self.descriptors.get(fd)?;
        let Target::Listener(listener) = &descriptor.target else {
            return Err(if matches!(descriptor.target, Target::Socket(_)) {
                Errno::Inval
            } else {
                Errno::Notsock
            }
            .into());
        };
        let socket = loop {
            match listener.accept(number) {
                Some(socket) => break socket,
                None if descriptor.flags & abi::FDFLAG_NONBLOCK != 0 => {
                    return Err(Errno::Again.into());
                }
                None => self.bounds.wait(listener.acceptable())?,
            }
        };
        let accepted = Descriptor {
            flags: flags & abi::FDFLAG_NONBLOCK,
            ..Descriptor::new(Target::Socket(socket))
        };
        Ok(memory.write_u32(out, self.descriptors.insert(accepted))?)
    }

    pub(super) fn sock_recv(
        &mut self,
        memory: &mut Memory<'_>,
        fd: u32,
        vectors: u32,
        count: u32,
        flags: u32,
        out: u32,
        out_flags: u32,
    ) -> Result {
        self.socket(fd, right::FD_READ)?;
        if flags != 0 {
            return Err(Errno::Notsup.into());
        }
        memory.write(out_flags, &[0; 2])?;
        self.receive(memory, fd, vectors, count, out)
    }

    pub(super) fn receive(
        &mut self,
        memory: &mut Memory<'_>,
        fd: u32,
        vectors: u32,
        count: u32,
        out: u32,
    ) -> Result {
        let (socket, blocks) = self.socket(fd, right::FD_READ)?;
        let total = memory.for_each_buffer(vectors, count, |buffer, so_far| {
            loop {
                match socket.read(buffer.len()) {
                    Err(WOULD_BLOCK) if blocks && so_far == 0 => {
                        self.bounds.wait(socket.readable())?
                    }
                    bytes => break Ok(std::io::Read::read(&mut &*bytes?, buffer)?),
                }
            }
        })?;
        Ok(memory.write_u32(out, total)?)
    }

    pub(super) fn sock_send(
        &mut self,
        memory: &mut Memory<'_>,
        fd: u32,
        vectors: u32,
        count: u32,
        _flags: u32,
        out: u32,
    ) -> Result {
        let (socket, blocks) = self.socket(fd, right::FD_WRITE)?;
        let total = memory.for_each_buffer(vectors, count, |data, _| {
            let mut sent = 0;
            for chunk in data.chunks(Socket::MAX_WRITE) {
                while blocks && socket.check_write() == Err(WOULD_BLOCK) {
                    self.bounds.wait(socket.writable())?;
                }
                match socket
                    .check_write()
                    .and_then(|()| socket.write(Bytes::copy_from_slice(chunk)))
                {
                    Ok(()) => sent += chunk.len(),
                    Err(_) if sent > 0 => break,
                    Err(error) => return Err(error.into()),
                }
            }
            Ok(sent)
        })?;
        Ok(memory.write_u32(out, total)?)
    }

    pub(super) fn sock_shutdown(&mut self, _: &mut Memory<'_>, fd: u32, how: u32) -> Result {
        let (socket, _) = self.socket(fd, 0)?;
        (1..=3)
            .contains(&how)
            .then(|| socket.shutdown(how & 1 != 0, how & 2 != 0))
            .ok_or(Errno::Inval.into())
    }

    /// The socket, and whether calls on it wait.
    fn socket(&mut self, fd: u32, needed: u64) -> Result<(Socket, bool)> {
        let descriptor = self.descriptors.get(fd)?;
        match &descriptor.target {
            Target::Socket(socket) => Ok(descriptor
                .require(needed)
                .map(|()| (socket.clone(), descriptor.flags & abi::FDFLAG_NONBLOCK == 0))?),
            Target::Listener(_) => Err(Errno::Notconn.into()),
            _ => Err(Errno::Notsock.into()),
        }
    }
}

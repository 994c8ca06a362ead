//! The UDP of `wasi:sockets`.

use std::{net::SocketAddr, sync::Arc};

use cloister_net::DatagramSocket;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::p2::bindings::sockets::{
    network::{ErrorCode, IpAddressFamily, IpSocketAddress},
    udp::{IncomingDatagram, OutgoingDatagram},
};
use wasmtime_wasi_io::{
    async_trait,
    poll::{Pollable, subscribe},
};

use super::{
    State,
    linking::{Failure, Interface, fallible},
    process::timer,
    sockets::{Network, Result, bind, fixed_option, known},
};

/// How many datagrams one call moves.
const BATCH: u64 = 16;

#[derive(Clone)]
struct Udp {
    socket: Arc<DatagramSocket>,
    family: IpAddressFamily,
    local: Option<SocketAddr>,
    remote: Option<SocketAddr>,
}

struct Incoming(Udp);
struct Outgoing(Udp);

type Handle = Resource<Udp>;

pub(super) fn define(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    let mut udp = Interface::new(linker, "sockets/udp")?;
    udp.resource::<Udp>("udp-socket")?;
    udp.resource::<Incoming>("incoming-datagram-stream")?;
    udp.resource::<Outgoing>("outgoing-datagram-stream")?;
    fallible!(udp, "[method]udp-socket.": start_bind, finish_bind, stream, local_address, remote_address);
    fallible!(udp, "[method]incoming-datagram-stream.": receive);
    fallible!(udp, "[method]outgoing-datagram-stream.": send);
    udp.fallible("[method]outgoing-datagram-stream.check-send", |_, _: (Resource<Outgoing>,)| {
        Result::Ok(BATCH)
    })?;
    udp.function("[method]udp-socket.address-family", |state, (it,): (Handle,)| {
        Ok(state.table.get(&it)?.family)
    })?;
    udp.function("[method]udp-socket.subscribe", |state, _: (Handle,)| timer(state, 0))?;
    udp.function(
        "[method]outgoing-datagram-stream.subscribe",
        |state, _: (Resource<Outgoing>,)| timer(state, 0),
    )?;
    udp.function(
        "[method]incoming-datagram-stream.subscribe",
        |state, (it,): (Resource<Incoming>,)| subscribe(&mut state.table, it),
    )?;
    fixed_option::<Udp, _>(&mut udp, "udp-socket", "unicast-hop-limit", 64_u8)?;
    fixed_option::<Udp, _>(&mut udp, "udp-socket", "receive-buffer-size", 1_u64 << 16)?;
    fixed_option::<Udp, _>(&mut udp, "udp-socket", "send-buffer-size", 1_u64 << 16)?;
    let mut create = Interface::new(linker, "sockets/udp-create-socket")?;
    fallible!(create, "": create_udp_socket);
    Ok(())
}

fn create_udp_socket(state: &mut State, (family,): (IpAddressFamily,)) -> Result<Handle> {
    let socket = Arc::new(DatagramSocket::new(state.egress.0.clone()));
    Ok(state.table.push(Udp { socket, family, local: None, remote: None })?)
}

fn start_bind(
    state: &mut State,
    (it, _, address): (Handle, Resource<Network>, IpSocketAddress),
) -> Result {
    bind(&mut state.table.get_mut(&it)?.local, address)
}

fn finish_bind(state: &mut State, (it,): (Handle,)) -> Result {
    state.table.get(&it)?.local.map(drop).ok_or(Failure::Code(ErrorCode::NotInProgress))
}

fn stream(
    state: &mut State,
    (it, remote): (Handle, Option<IpSocketAddress>),
) -> Result<(Resource<Incoming>, Resource<Outgoing>)> {
    let udp = state.table.get_mut(&it)?;
    known(udp.local)?;
    udp.remote = remote.map(Into::into);
    let udp = udp.clone();
    Ok((state.table.push(Incoming(udp.clone()))?, state.table.push(Outgoing(udp))?))
}

fn local_address(state: &mut State, (it,): (Handle,)) -> Result<IpSocketAddress> {
    known(state.table.get(&it)?.local)
}

fn remote_address(state: &mut State, (it,): (Handle,)) -> Result<IpSocketAddress> {
    known(state.table.get(&it)?.remote)
}

fn receive(
    state: &mut State,
    (it, most): (Resource<Incoming>, u64),
) -> Result<Vec<IncomingDatagram>> {
    let Incoming(Udp { socket, remote, .. }) = state.table.get(&it)?;
    let wanted = std::iter::from_fn(|| socket.receive())
        .filter(|(from, _)| remote.is_none_or(|remote| remote == *from));
    Ok(wanted
        .take(most.min(BATCH) as usize)
        .map(|(from, data)| IncomingDatagram { data, remote_address: from.into() })
        .collect())
}

fn send(
    state: &mut State,
    (it, datagrams): (Resource<Outgoing>, Vec<OutgoingDatagram>),
) -> Result<u64> {
    let (Outgoing(Udp { socket, remote, .. }), mut sent) = (state.table.get(&it)?, 0);
    for OutgoingDatagram { data, remote_address } in datagrams {
        let to = remote_address
            .map(Into::into)
            .or(*remote)
            .ok_or(Failure::Code(ErrorCode::InvalidArgument));
        match to.and_then(|to| Ok(socket.send(to, data)?)) {
            Ok(()) => sent += 1,
            Err(failure) if sent == 0 => return Err(failure),
            Err(_) => break,
        }
    }
    Ok(sent)
}

#[async_trait]
impl Pollable for Incoming {
    async fn ready(&mut self) {
        self.0.socket.readable().await
    }
}

//! The names and the TCP of `wasi:sockets`.
//!
//! Binding reserves nothing, and a socket that listens gets the program's callers, on whatever port.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use cloister_net::{Listener, Socket};
use wasmtime::component::{Lift, Linker, Lower, Resource};
use wasmtime_wasi::{
    p2::bindings::sockets::{
        network::{ErrorCode, IpAddress, IpAddressFamily, IpSocketAddress},
        tcp::ShutdownType,
    },
    runtime::{AbortOnDropJoinHandle, spawn},
};
use wasmtime_wasi_io::{
    async_trait,
    poll::{Pollable, subscribe},
    streams::{DynInputStream, DynOutputStream},
};

use super::{
    State,
    linking::{Failure, Interface, fallible},
    process::timer,
    streams::{Receiving, Sending},
};

const SECOND: u64 = 1_000_000_000;
/// What a guest is told where the real port is none of its business.
const SOME_PORT: u16 = 49_152;

pub(super) struct Network;

struct Answer(Option<IpAddr>);

struct Tcp {
    family: IpAddressFamily,
    local: Option<SocketAddr>,
    remote: Option<SocketAddr>,
    phase: Phase,
}

enum Phase {
    Fresh,
    Connecting(AbortOnDropJoinHandle<std::result::Result<Socket, cloister_net::Error>>),
    /// The attempt has ended, and the guest has not been told.
    Attempted(std::result::Result<Socket, cloister_net::Error>),
    Connected(Socket),
    Listening(Arc<Listener>),
    Closed,
}

pub(super) type Result<T = ()> = std::result::Result<T, Failure<ErrorCode>>;
type Handle = Resource<Tcp>;
type Streams = (Resource<DynInputStream>, Resource<DynOutputStream>);

pub(super) fn define(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    Interface::new(linker, "sockets/network")?.resource::<Network>("network")?;
    Interface::new(linker, "sockets/instance-network")?
        .function("instance-network", |state, (): ()| Ok(state.table.push(Network)?))?;
    let mut lookup = Interface::new(linker, "sockets/ip-name-lookup")?;
    lookup.resource::<Answer>("resolve-address-stream")?;
    fallible!(lookup, "": resolve_addresses);
    fallible!(lookup, "[method]resolve-address-stream.": resolve_next_address);
    lookup.function(
        "[method]resolve-address-stream.subscribe",
        |state, (_,): (Resource<Answer>,)| timer(state, 0),
    )?;

    let mut tcp = Interface::new(linker, "sockets/tcp")?;
    tcp.resource::<Tcp>("tcp-socket")?;
    fallible!(tcp, "[method]tcp-socket.":
        start_bind, finish_bind, start_connect, finish_connect, start_listen, finish_listen, accept, local_address, remote_address, shutdown,
    );
    tcp.function("[method]tcp-socket.is-listening", |state, (it,): (Handle,)| {
        Ok(matches!(state.table.get(&it)?.phase, Phase::Listening(_)))
    })?;
    tcp.function("[method]tcp-socket.address-family", |state, (it,): (Handle,)| {
        Ok(state.table.get(&it)?.family)
    })?;
    tcp.function("[method]tcp-socket.subscribe", |state, (it,): (Handle,)| {
        subscribe(&mut state.table, it)
    })?;
    tcp.fallible("[method]tcp-socket.set-listen-backlog-size", |_, _: (Handle, u64)| {
        Result::Ok(())
    })?;
    fixed_option::<Tcp, _>(&mut tcp, "tcp-socket", "keep-alive-enabled", false)?;
    fixed_option::<Tcp, _>(&mut tcp, "tcp-socket", "keep-alive-count", 9_u32)?;
    fixed_option::<Tcp, _>(&mut tcp, "tcp-socket", "hop-limit", 64_u8)?;
    for (name, value) in [
        ("keep-alive-idle-time", 7200 * SECOND),
        ("keep-alive-interval", 75 * SECOND),
        ("receive-buffer-size", 1 << 16),
        ("send-buffer-size", 1 << 16),
    ] {
        fixed_option::<Tcp, _>(&mut tcp, "tcp-socket", name, value)?;
    }
    let mut create = Interface::new(linker, "sockets/tcp-create-socket")?;
    fallible!(create, "": create_tcp_socket);
    Ok(())
}

/// An option that the guest may set to no effect. One that reached the wire could carry its data there.
pub(super) fn fixed_option<S: 'static, T: Lift + Lower + Copy + 'static>(
    interface: &mut Interface<'_>,
    resource: &str,
    name: &str,
    value: T,
) -> wasmtime::Result<()> {
    interface.fallible(&format!("[method]{resource}.{name}"), move |_, _: (Resource<S>,)| {
        Result::Ok(value)
    })?;
    interface.fallible(&format!("[method]{resource}.set-{name}"), |_, _: (Resource<S>, T)| {
        Result::Ok(())
    })
}

/// What a guest is told of an end that has no address of its own.
pub(super) fn placeholder(family: IpAddressFamily) -> SocketAddr {
    match family {
        IpAddressFamily::Ipv4 => (Ipv4Addr::LOCALHOST, SOME_PORT).into(),
        IpAddressFamily::Ipv6 => (Ipv6Addr::LOCALHOST, SOME_PORT).into(),
    }
}

/// Keeps what was asked for, with a port in place of 0.
pub(super) fn bind(local: &mut Option<SocketAddr>, address: IpSocketAddress) -> Result {
    let address = SocketAddr::from(address);
    let port = if address.port() == 0 { SOME_PORT } else { address.port() };
    local
        .is_none()
        .then(|| *local = Some((address.ip(), port).into()))
        .ok_or(Failure::Code(ErrorCode::InvalidState))
}

pub(super) fn known(address: Option<SocketAddr>) -> Result<IpSocketAddress> {
    address.map(Into::into).ok_or(Failure::Code(ErrorCode::InvalidState))
}

fn resolve_addresses(
    state: &mut State,
    (_, name): (Resource<Network>, String),
) -> Result<Resource<Answer>> {
    let address =
        state.egress.0.resolve(&name).ok_or(Failure::Code(ErrorCode::NameUnresolvable))?;
    Ok(state.table.push(Answer(Some(address)))?)
}

fn resolve_next_address(
    state: &mut State,
    (answer,): (Resource<Answer>,),
) -> Result<Option<IpAddress>> {
    Ok(state.table.get_mut(&answer)?.0.take().map(Into::into))
}

fn create_tcp_socket(state: &mut State, (family,): (IpAddressFamily,)) -> Result<Handle> {
    Ok(state.table.push(Tcp { family, local: None, remote: None, phase: Phase::Fresh })?)
}

fn start_bind(
    state: &mut State,
    (it, _, address): (Handle, Resource<Network>, IpSocketAddress),
) -> Result {
    bind(&mut state.fresh(&it)?.local, address)
}

fn finish_bind(state: &mut State, (it,): (Handle,)) -> Result {
    state.table.get(&it)?.local.map(drop).ok_or(Failure::Code(ErrorCode::NotInProgress))
}

fn start_connect(
    state: &mut State,
    (it, _, address): (Handle, Resource<Network>, IpSocketAddress),
) -> Result {
    let (network, tcp) = (state.egress.0.clone(), state.fresh(&it)?);
    tcp.local.get_or_insert(placeholder(tcp.family));
    tcp.phase = Phase::Connecting(spawn(network.connect_to(*tcp.remote.insert(address.into()))));
    Ok(())
}

fn finish_connect(state: &mut State, (it,): (Handle,)) -> Result<Streams> {
    let tcp = state.table.get_mut(&it)?;
    if matches!(&tcp.phase, Phase::Connecting(attempt) if attempt.is_finished()) {
        let _ = tcp
            .ready()
            .as_mut()
            .poll(&mut std::task::Context::from_waker(std::task::Waker::noop()));
    }
    let attempt = match &tcp.phase {
        Phase::Attempted(attempt) => attempt.clone(),
        Phase::Connecting(_) => return Err(Failure::Code(ErrorCode::WouldBlock)),
        _ => return Err(Failure::Code(ErrorCode::NotInProgress)),
    };
    tcp.phase = attempt.clone().map_or(Phase::Closed, Phase::Connected);
    state.streams_of(attempt?)
}

fn start_listen(state: &mut State, (it,): (Handle,)) -> Result {
    let listener = state.listener.clone().ok_or(Failure::Code(ErrorCode::AccessDenied))?;
    state.fresh(&it).map(|tcp| tcp.phase = Phase::Listening(listener))
}

fn finish_listen(state: &mut State, (it,): (Handle,)) -> Result {
    matches!(state.table.get(&it)?.phase, Phase::Listening(_))
        .then_some(())
        .ok_or(Failure::Code(ErrorCode::NotInProgress))
}

fn accept(
    state: &mut State,
    (it,): (Handle,),
) -> Result<(Handle, Resource<DynInputStream>, Resource<DynOutputStream>)> {
    let Tcp { family, local, phase: Phase::Listening(listener), .. } = state.table.get(&it)? else {
        return Err(Failure::Code(ErrorCode::InvalidState));
    };
    // A component knows a connection by the port of its other end.
    let mut ports = (state.last_port..=u16::MAX).skip(1).chain(1..=state.last_port);
    let port = ports
        .find(|port| listener.callers.get((*port).into()).is_none())
        .ok_or(Failure::Code(ErrorCode::NewSocketLimit))?;
    state.last_port = port;
    let socket = listener.accept(port.into()).ok_or(Failure::Code(ErrorCode::WouldBlock))?;
    let accepted = Tcp {
        family: *family,
        local: *local,
        remote: Some((placeholder(*family).ip(), port).into()),
        phase: Phase::Connected(socket.clone()),
    };
    let (input, output) = state.streams_of(socket)?;
    Ok((state.table.push(accepted)?, input, output))
}

fn local_address(state: &mut State, (it,): (Handle,)) -> Result<IpSocketAddress> {
    known(state.table.get(&it)?.local)
}

fn remote_address(state: &mut State, (it,): (Handle,)) -> Result<IpSocketAddress> {
    let tcp = state.table.get(&it)?;
    known(tcp.remote.filter(|_| matches!(tcp.phase, Phase::Connected(_))))
}

fn shutdown(state: &mut State, (it, how): (Handle, ShutdownType)) -> Result {
    let Phase::Connected(socket) = &state.table.get(&it)?.phase else {
        return Err(Failure::Code(ErrorCode::InvalidState));
    };
    socket.shutdown(how != ShutdownType::Send, how != ShutdownType::Receive);
    Ok(())
}

impl State {
    fn fresh(&mut self, it: &Handle) -> Result<&mut Tcp> {
        Some(self.table.get_mut(it)?)
            .filter(|tcp| matches!(tcp.phase, Phase::Fresh))
            .ok_or(Failure::Code(ErrorCode::InvalidState))
    }

    fn streams_of(&mut self, socket: Socket) -> Result<Streams> {
        Ok((
            self.table.push(Box::new(Receiving(socket.clone())) as _)?,
            self.table.push(Box::new(Sending(socket)) as _)?,
        ))
    }
}

#[async_trait]
impl Pollable for Tcp {
    async fn ready(&mut self) {
        match &mut self.phase {
            Phase::Connecting(attempt) => self.phase = Phase::Attempted(attempt.await),
            Phase::Listening(listener) => listener.acceptable().await,
            _ => {}
        }
    }
}

impl From<cloister_net::Error> for Failure<ErrorCode> {
    fn from(error: cloister_net::Error) -> Self {
        Self::Code(match ErrorKind::from(error) {
            ErrorKind::ResourceBusy => ErrorCode::NewSocketLimit,
            kind => match io::Error::from(kind).into() {
                ErrorCode::Unknown => ErrorCode::RemoteUnreachable,
                code => code,
            },
        })
    }
}

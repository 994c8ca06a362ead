//! WASI 0.2, as a translation to `cloister-fs` and `cloister-net`.
//!
//! Wasmtime's own crates give the types, `wasi:io` and `wasi:http/types`, none of which can reach
//! anything. All that can is defined here.

mod filesystem;
mod http;
mod linking;
mod process;
mod sockets;
mod streams;
mod udp;

use std::sync::Arc;

use cloister_fs::{Clock, Dir};
use cloister_net::Listener;
use cloister_policy::RandomAccess;
pub(crate) use http::{Fuse, to_wasi};
use parking_lot::Mutex;
use wasmtime::{
    Engine, Store,
    component::{Linker, ResourceTable},
};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};
use wasmtime_wasi_io::IoView;

use self::http::Egress;
use crate::{Guest, Stream, limiter::Limiter};

/// The most that a set of HTTP headers may hold.
const MAX_FIELDS_LEN: usize = 32 << 10;
/// The most that one resource can: a request with its headers, its path and a full buffer.
const RESOURCE_COST: u64 = 96 << 10;
const MIN_RESOURCES: u64 = 128;
/// What an instance's resources can come to at the least.
pub(crate) const RESOURCES_COST: u64 = MIN_RESOURCES * RESOURCE_COST;

/// What a Wasmtime store holds for one instance of a component.
pub(crate) struct State {
    pub(crate) limiter: Limiter,
    /// Before the table, so that its fuse blows before the bodies there are dropped.
    egress: Egress,
    table: ResourceTable,
    args: Vec<String>,
    env: Vec<(String, String)>,
    streams: [Arc<Mutex<Stream>>; 3],
    directories: Vec<(String, Dir)>,
    clock: Arc<Clock>,
    random: RandomAccess,
    listener: Option<Arc<Listener>>,
    last_port: u16,
    http: WasiHttpCtx,
}

pub(crate) fn define(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    wasmtime_wasi_io::add_to_linker_async(linker)?;
    [filesystem::define, process::define, sockets::define, udp::define, http::define]
        .iter()
        .try_for_each(|define| define(linker))
}

impl State {
    /// For one of up to `instances` that share the guest's memory, which bounds their resources too.
    pub(crate) fn store(engine: &Engine, guest: Guest, instances: usize) -> Store<Self> {
        let Guest {
            args, env, streams, directories, clock, random, memory, network, listener, ..
        } = guest;
        let (mut table, mut http) = (ResourceTable::new(), WasiHttpCtx::new());
        table.set_max_capacity(
            (memory.limit() / RESOURCE_COST / instances as u64).max(MIN_RESOURCES) as usize,
        );
        http.set_field_size_limit(MAX_FIELDS_LEN);
        let (streams, limiter, egress) = (
            streams.map(|it| Arc::new(Mutex::new(it))),
            Limiter::new(&memory),
            Egress(network, Fuse::new()),
        );
        let mut store = Store::new(
            engine,
            Self {
                limiter,
                table,
                args,
                env,
                streams,
                directories,
                clock,
                random,
                listener,
                last_port: 1023,
                egress,
                http,
            },
        );
        store.limiter(|state| &mut state.limiter);
        store
    }
}

impl IoView for State {
    fn table(&mut self) -> &mut ResourceTable {
        &mut self.table
    }
}

impl WasiHttpView for State {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { hooks: &mut self.egress, table: &mut self.table, ctx: &mut self.http }
    }
}

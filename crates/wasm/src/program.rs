//! Runs a command to its end or to a limit.

use std::{
    io,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use cloister_policy::Bytes;
use cloister_wire::{Ending, Outcome};
use wasmtime::{
    Engine, GcHeapOutOfMemory, InstancePre, Store, Trap, UpdateDeadline, WasmBacktrace,
};
use wasmtime_wasi::p2::bindings::CommandPre;
use wasmtime_wasi_http::p2::bindings::ProxyPre;

use crate::{
    CompileError, Guest, Options,
    bounds::{Bounds, Stop, runtime},
    compiler::{HOST_STACK, WASM_STACK, engine_error, shorten},
    component, raw, wasi,
};

/// How often a guest that can be stopped looks whether it has been.
const TICK: Duration = Duration::from_millis(50);

/// A module or a component that is ready to run, any number of times.
pub struct Program {
    linked: Linked,
    options: Options,
}

pub(crate) enum Linked {
    Module(InstancePre<wasi::State>),
    Component(wasmtime::component::InstancePre<component::State>),
}

impl Program {
    pub(crate) fn new(linked: Linked, options: Options) -> Self {
        Self { linked, options }
    }

    /// The compiled code, for the compiler to load again.
    pub fn compiled(&self) -> Result<Vec<u8>, CompileError> {
        match &self.linked {
            Linked::Module(linked) => linked.module().serialize(),
            Linked::Component(linked) => linked.component().serialize(),
        }
        .map_err(engine_error)
    }

    /// Checks that it is a `wasi:http` handler, or else that it is a command.
    pub fn require(&self, handler: bool) -> Result<(), CompileError> {
        match &self.linked {
            _ if handler => self.handler().map(drop),
            Linked::Module(_) => Ok(()),
            Linked::Component(linked) => CommandPre::new(linked.clone())
                .map(drop)
                .map_err(|_| CompileError::NotCommand(self.handler().is_ok())),
        }
    }

    /// Runs a command on a thread of its own and waits. It fails only if there is no thread.
    pub fn run(&self, guest: Guest) -> io::Result<Outcome> {
        let (started, network) = (Instant::now(), guest.network.clone());
        // A service runs for as long as it is wanted.
        let limit = self.options.time_limit.filter(|_| guest.listener.is_none());
        let bounds = Bounds {
            deadline: limit.map(|limit| (started + limit.duration(), limit)),
            halt: guest.halt.clone(),
            listener: guest.listener.clone(),
        };
        let mut tick = bounds.halt.as_ref().map(|_| TICK).or(limit.map(|limit| limit.duration()));
        let (running, stopped) = mpsc::channel::<()>();
        let (ending, memory) = thread::scope(|scope| {
            let builder =
                thread::Builder::new().name("guest".into()).stack_size(WASM_STACK + HOST_STACK);
            let thread = builder.spawn_scoped(scope, move || {
                let _running = running;
                match &self.linked {
                    Linked::Module(linked) => self.run_module(linked, guest, bounds),
                    Linked::Component(linked) => self.run_component(linked, guest, bounds),
                }
            })?;
            while tick
                .is_some_and(|tick| stopped.recv_timeout(tick) == Err(RecvTimeoutError::Timeout))
            {
                self.engine().increment_epoch();
                tick = Some(TICK);
            }
            io::Result::Ok(thread.join().unwrap_or((Ending::Trap("the engine failed".into()), 0)))
        })?;
        let milliseconds = started.elapsed().as_millis() as u64;
        if !network.is_drained() {
            runtime().block_on(network.drain());
        }
        Ok(Outcome { ending, memory, milliseconds })
    }

    pub(crate) fn handler(&self) -> Result<ProxyPre<component::State>, CompileError> {
        let Linked::Component(linked) = &self.linked else {
            return Err(CompileError::NotHandler);
        };
        ProxyPre::new(linked.clone()).map_err(|_| CompileError::NotHandler)
    }

    pub(crate) fn engine(&self) -> &Engine {
        match &self.linked {
            Linked::Module(linked) => linked.module().engine(),
            Linked::Component(linked) => linked.engine(),
        }
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    fn run_module(
        &self,
        linked: &InstancePre<wasi::State>,
        guest: Guest,
        bounds: Bounds,
    ) -> (Ending, u64) {
        let mut store = Store::new(self.engine(), wasi::State::new(guest, bounds.clone()));
        store.limiter(|state| &mut state.limiter);
        interrupt(&mut store, bounds);
        let result = linked.instantiate(&mut store).and_then(|instance| {
            if let Some(memory) =
                instance.get_memory(&mut store, "memory").filter(|_| self.options.huge_pages)
            {
                raw::prefer_huge_pages(memory, &store);
            }
            instance.get_typed_func::<(), ()>(&mut store, "_start")?.call(&mut store, ())
        });
        let limiter = &store.data().limiter;
        (
            result.map_or_else(|error| self.ending(&error, limiter.limit()), |()| Ending::Exit(0)),
            limiter.used(),
        )
    }

    fn run_component(
        &self,
        linked: &wasmtime::component::InstancePre<component::State>,
        guest: Guest,
        bounds: Bounds,
    ) -> (Ending, u64) {
        let mut store = component::State::store(self.engine(), guest, 1);
        interrupt(&mut store, bounds.clone());
        let result = bounds.wait(async {
            let command = CommandPre::new(linked.clone())?.instantiate_async(&mut store).await?;
            command.wasi_cli_run().call_run(&mut store).await
        });
        let limiter = &store.data().limiter;
        let ending = match result {
            Ok(Ok(status)) => Ending::Exit(status.is_err().into()),
            Ok(Err(error)) => self.ending(&error, limiter.limit()),
            Err(stop) => stop.into(),
        };
        (ending, limiter.used())
    }

    pub(crate) fn ending(&self, error: &wasmtime::Error, memory: Bytes) -> Ending {
        if let Some(stop) = error.downcast_ref::<Stop>() {
            return (*stop).into();
        }
        if error.is::<GcHeapOutOfMemory<()>>() {
            return Ending::MemoryLimit(memory);
        }
        let mut text = match error.downcast_ref::<Trap>() {
            Some(trap) => trap.to_string(),
            None => error.root_cause().to_string(),
        };
        if let Some(backtrace) =
            error.downcast_ref::<WasmBacktrace>().filter(|_| self.options.backtraces)
        {
            for frame in backtrace.frames() {
                let unnamed = || format!("function {}", frame.func_index());
                text += &format!("\nin {}", frame.func_name().map_or_else(unnamed, str::to_owned));
            }
        }
        Ending::Trap(shorten(text))
    }
}

fn interrupt<T>(store: &mut Store<T>, bounds: Bounds) {
    store.set_epoch_deadline(1);
    store.epoch_deadline_callback(move |_| {
        Ok(bounds.check().map(|()| UpdateDeadline::Continue(1))?)
    });
}

//! Compiles a module, and runs it to its end or to a limit.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    io,
    path::Path,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use cloister_policy::{Bytes, Engine as Strategy, Period};
use cloister_wire::{Ending, Outcome, SealedCode};
use wasmtime::{
    Config, Engine, GcHeapOutOfMemory, InstancePre, Linker, Module, Store, Trap, UpdateDeadline,
    WasmBacktrace, WasmBacktraceDetails,
};

use crate::{
    Guest,
    limiter::Limiter,
    raw,
    wasi::{self, State, Stop},
};

const WASM_STACK: usize = 2 << 20;
const HOST_STACK: usize = 2 << 20;
const MAX_MESSAGE_LEN: usize = 4096;

/// How a module is compiled.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// To machine code, or to bytecode for the interpreter.
    pub strategy: Strategy,
    /// How long a run may take. The checks cost speed, so they are compiled in only if it is set.
    pub time_limit: Option<Period>,
    /// Whether a crash names the program's functions, which may be secret.
    pub backtraces: bool,
    /// Whether its memory is kept in huge pages, which Wasmtime does not do.
    pub huge_pages: bool,
}

/// Turns modules into programs.
pub struct Compiler {
    engine: Engine,
    options: Options,
}

/// A module that is ready to run, any number of times.
pub struct Program {
    linked: InstancePre<State>,
    options: Options,
}

/// Why a file cannot be run.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum CompileError {
    #[error("it is not a WebAssembly module; build it for the target wasm32-wasip1")]
    NotWasm,
    #[error("it is a WebAssembly component; build it as a module, for the target wasm32-wasip1")]
    Component,
    #[error("it exports no `_start` function; build it as a command, with a `main`")]
    NoStart,
    #[error("it needs more than WASI preview 1: {0}")]
    Imports(String),
    #[error("{0}")]
    Engine(String),
}

impl Default for Options {
    fn default() -> Self {
        Self { strategy: Strategy::Compiler, time_limit: None, backtraces: true, huge_pages: true }
    }
}

impl Compiler {
    /// Sets up the engine. Nothing is read from the environment.
    pub fn new(options: Options) -> Result<Self, CompileError> {
        let mut config = Config::new();
        config
            .wasm_simd(true)
            .wasm_exceptions(true)
            .wasm_tail_call(true)
            // Preview 1 passes 32-bit pointers.
            .wasm_memory64(false)
            // Otherwise the host's choice of processor would change results.
            .relaxed_simd_deterministic(true)
            .memory_reservation(raw::RESERVATION)
            // Copy-on-write images live in a file, which cannot be kept out of swap.
            .memory_init_cow(false)
            .max_wasm_stack(WASM_STACK)
            .async_stack_size(WASM_STACK)
            .wasm_backtrace_details(WasmBacktraceDetails::Disable)
            .epoch_interruption(options.time_limit.is_some());
        if options.strategy == Strategy::Interpreter {
            config.target("pulley64").map_err(engine_error)?;
        }
        Ok(Self { engine: Engine::new(&config).map_err(engine_error)?, options })
    }

    /// Validates, compiles and links `wasm`.
    pub fn compile(&self, wasm: &[u8]) -> Result<Program, CompileError> {
        match wasm {
            [b'\0', b'a', b's', b'm', _, _, 1, 0, ..] => Err(CompileError::Component),
            [b'\0', b'a', b's', b'm', ..] => {
                self.link(&Module::from_binary(&self.engine, wasm).map_err(engine_error)?)
            }
            _ => Err(CompileError::NotWasm),
        }
    }

    /// Differs between compilers that cannot load each other's code.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.engine.precompile_compatibility_hash().hash(&mut hasher);
        hasher.finish()
    }

    /// Loads what [`Program::compiled`] gave. The file is executed as it is, so it must be out of
    /// the reach of guests and of other users.
    pub fn load_trusted(&self, path: &Path) -> Result<Program, CompileError> {
        self.link(&raw::load_compiled(&self.engine, path).map_err(engine_error)?)
    }

    /// Loads code that an isolate of this policy compiled, and kept in a store.
    pub fn load_sealed(&self, code: &SealedCode<'_>) -> Result<Program, CompileError> {
        self.link(&raw::load_sealed(&self.engine, code).map_err(engine_error)?)
    }

    fn link(&self, module: &Module) -> Result<Program, CompileError> {
        let start = module.get_export("_start").and_then(|export| export.func().cloned());
        if !start.is_some_and(|start| start.params().len() == 0 && start.results().len() == 0) {
            return Err(CompileError::NoStart);
        }
        let mut linker = Linker::new(&self.engine);
        wasi::define(&mut linker).map_err(engine_error)?;
        let linked = linker
            .instantiate_pre(module)
            .map_err(|error| CompileError::Imports(describe(&error)))?;
        Ok(Program { linked, options: self.options })
    }
}

impl Program {
    /// The compiled code, for [`Compiler::load_trusted`].
    pub fn compiled(&self) -> Result<Vec<u8>, CompileError> {
        self.linked.module().serialize().map_err(engine_error)
    }

    /// Runs the program on a thread of its own and waits. It fails only if there is no thread.
    pub fn run(&self, guest: Guest) -> io::Result<Outcome> {
        let started = Instant::now();
        let deadline = self.options.time_limit.map(|limit| (started + limit.duration(), limit));
        let (running, stopped) = mpsc::channel::<()>();
        thread::scope(|scope| {
            let builder =
                thread::Builder::new().name("guest".into()).stack_size(WASM_STACK + HOST_STACK);
            let thread = builder.spawn_scoped(scope, move || {
                let _running = running;
                self.execute(guest, deadline)
            })?;
            if let Some((_, limit)) = deadline {
                let mut wait = limit.duration();
                while stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                    self.linked.module().engine().increment_epoch();
                    wait = Duration::from_millis(10);
                }
            }
            let (ending, memory) =
                thread.join().unwrap_or((Ending::Trap("the engine failed".into()), 0));
            Ok(Outcome { ending, memory, milliseconds: started.elapsed().as_millis() as u64 })
        })
    }

    fn execute(&self, guest: Guest, deadline: Option<(Instant, Period)>) -> (Ending, u64) {
        let limit = guest.memory;
        let limiter = Limiter::new(limit);
        let mut store =
            Store::new(self.linked.module().engine(), State::new(guest, limiter, deadline));
        store.limiter(|state| &mut state.limiter);
        if let Some((deadline, limit)) = deadline {
            store.set_epoch_deadline(1);
            store.epoch_deadline_callback(move |_| match Instant::now() < deadline {
                true => Ok(UpdateDeadline::Continue(1)),
                false => Err(Stop::TimeLimit(limit).into()),
            });
        }
        let result = self.linked.instantiate(&mut store).and_then(|instance| {
            if let Some(memory) =
                instance.get_memory(&mut store, "memory").filter(|_| self.options.huge_pages)
            {
                raw::prefer_huge_pages(memory, &store);
            }
            instance.get_typed_func::<(), ()>(&mut store, "_start")?.call(&mut store, ())
        });
        let ending = result.map_or_else(|error| self.ending(&error, limit), |()| Ending::Exit(0));
        (ending, store.data().limiter.used())
    }

    fn ending(&self, error: &wasmtime::Error, memory: Bytes) -> Ending {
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

fn engine_error(error: wasmtime::Error) -> CompileError {
    CompileError::Engine(describe(&error))
}

fn describe(error: &wasmtime::Error) -> String {
    shorten(format!("{error:#}"))
}

fn shorten(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_MESSAGE_LEN));
    text
}

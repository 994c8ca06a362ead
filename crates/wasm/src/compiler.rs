//! Turns a module or a component into a program.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::Path,
};

use cloister_policy::{Engine as Strategy, Period};
use cloister_wire::SealedCode;
use wasmtime::{Config, Engine, Linker, Module, WasmBacktraceDetails, component::Component};

use crate::{
    Program, component,
    program::Linked,
    raw::{self, Compiled},
    wasi,
};

pub(crate) const WASM_STACK: usize = 2 << 20;
pub(crate) const HOST_STACK: usize = 2 << 20;
const MAX_MESSAGE_LEN: usize = 4096;

/// How a module is compiled.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// To machine code, or to bytecode for the interpreter.
    pub strategy: Strategy,
    /// How long a run may take. The checks cost speed, so they are compiled in only if it is set.
    pub time_limit: Option<Period>,
    /// Whether it can be stopped at any time, as a service must. That compiles the same checks in.
    pub interruptible: bool,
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

/// Why a file cannot be run.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum CompileError {
    #[error(
        "it is not a WebAssembly module or component; build it for the target wasm32-wasip1 or wasm32-wasip2"
    )]
    NotWasm,
    #[error("it exports no `_start` function; build it as a command, with a `main`")]
    NoStart,
    #[error("it exports no `wasi:cli/run`{}", if *.0 { "; it is a `wasi:http` handler, which needs `listen`" } else { " and no `wasi:http/incoming-handler`" })]
    NotCommand(bool),
    #[error("it is not a `wasi:http` handler; a command listens on a `socket`")]
    NotHandler,
    #[error("it needs more than WASI {0}: {1}")]
    Imports(&'static str, String),
    #[error("{0}")]
    Engine(String),
}

impl Default for Options {
    fn default() -> Self {
        Self {
            strategy: Strategy::Compiler,
            time_limit: None,
            interruptible: false,
            backtraces: true,
            huge_pages: true,
        }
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
            .async_stack_size(WASM_STACK + HOST_STACK)
            .wasm_backtrace_details(WasmBacktraceDetails::Disable)
            .epoch_interruption(options.time_limit.is_some() || options.interruptible);
        if options.strategy == Strategy::Interpreter {
            config.target("pulley64").map_err(engine_error)?;
        }
        Ok(Self { engine: Engine::new(&config).map_err(engine_error)?, options })
    }

    /// Validates, compiles and links `wasm`.
    pub fn compile(&self, wasm: &[u8]) -> Result<Program, CompileError> {
        self.link(match wasm {
            [b'\0', b'a', b's', b'm', _, _, 1, 0, ..] => {
                Component::from_binary(&self.engine, wasm).map(Compiled::Component)
            }
            [b'\0', b'a', b's', b'm', ..] => {
                Module::from_binary(&self.engine, wasm).map(Compiled::Module)
            }
            _ => return Err(CompileError::NotWasm),
        })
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
        self.link(raw::load_compiled(&self.engine, path))
    }

    /// Loads code that an isolate of this policy compiled, and kept in a store.
    pub fn load_sealed(&self, code: &SealedCode<'_>) -> Result<Program, CompileError> {
        self.link(raw::load_sealed(&self.engine, code))
    }

    fn link(&self, compiled: wasmtime::Result<Compiled>) -> Result<Program, CompileError> {
        let linked = match compiled.map_err(engine_error)? {
            Compiled::Module(module) => self.link_module(&module)?,
            Compiled::Component(component) => self.link_component(&component)?,
        };
        let program = Program::new(linked, self.options);
        if program.handler().is_ok() {
            Ok(program)
        } else {
            program.require(false).map(|()| program)
        }
    }

    fn link_component(&self, compiled: &Component) -> Result<Linked, CompileError> {
        let mut linker = wasmtime::component::Linker::new(&self.engine);
        component::define(&mut linker).map_err(engine_error)?;
        linker
            .instantiate_pre(compiled)
            .map(Linked::Component)
            .map_err(|error| CompileError::Imports("0.2", describe(&error)))
    }

    fn link_module(&self, module: &Module) -> Result<Linked, CompileError> {
        let start = module.get_export("_start").and_then(|export| export.func().cloned());
        if !start.is_some_and(|start| start.params().len() == 0 && start.results().len() == 0) {
            return Err(CompileError::NoStart);
        }
        let mut linker = Linker::new(&self.engine);
        wasi::define(&mut linker).map_err(engine_error)?;
        linker
            .instantiate_pre(module)
            .map(Linked::Module)
            .map_err(|error| CompileError::Imports("preview 1", describe(&error)))
    }
}

pub(crate) fn engine_error(error: wasmtime::Error) -> CompileError {
    CompileError::Engine(describe(&error))
}

fn describe(error: &wasmtime::Error) -> String {
    shorten(format!("{error:#}"))
}

pub(crate) fn shorten(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_MESSAGE_LEN));
    text
}

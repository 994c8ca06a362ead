//! Inference on ONNX models. The first request on an open file is the model, and each later one is
//! its inputs.
//!
//! A model is a program of the guest's, whose needs cannot be told without running it. So it runs in
//! a process of its own, which holds no keys, says nothing to the host, and cannot pass its memory.

mod engine;

use std::{
    io::{self, ErrorKind, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::{Child, ExitCode, Stdio},
    time::Duration,
};

use cloister_fs::Charge;
use rustix::process::{Resource, Rlimit, setrlimit};

use self::engine::Engine;
use crate::{Call, Context, Failure, Function, Result, invalid};

pub(crate) const FUNCTIONS: &[Function] = &[("run", || Box::<Session>::default())];

/// What a worker needs before it has a model.
const BASE_MEMORY: usize = 24 << 20;
/// The request, the parsed model and the optimised one each have the weights.
const COPIES_OF_WEIGHTS: usize = 3;

#[derive(Default)]
struct Session {
    model: Option<(Vec<u8>, Charge)>,
    worker: Option<Worker>,
}

struct Worker {
    process: Child,
    line: UnixStream,
    memory: usize,
    _charge: Charge,
}

/// The entry point of a worker. It answers on its standard output, and ends with its standard input.
pub fn onnx_worker() -> ExitCode {
    std::thread::spawn(|| std::process::exit(io::stdin().read(&mut [0]).map_or(1, |_| 0)));
    let serve = || -> io::Result<()> {
        cloister_platform::seclude()?;
        let (mut line, mut engine) =
            (UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?), Engine::default());
        let memory = Some(read_word(&mut line)?);
        setrlimit(Resource::Data, Rlimit { current: memory, maximum: memory })?;
        loop {
            let answer = engine.answer(read_sized(&mut line, usize::MAX)?);
            // tract panics where it cannot have the memory for a tensor.
            if answer.is_err() && io::Error::last_os_error().kind() == ErrorKind::OutOfMemory {
                return Err(ErrorKind::OutOfMemory.into());
            }
            line.write_all(&u64::from(answer.is_ok()).to_le_bytes())?;
            write_sized(&mut line, &answer.unwrap_or_else(String::into_bytes))?;
        }
    };
    serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

impl Call for Session {
    fn finish(&mut self, request: Vec<u8>, context: &Context) -> Result<Vec<u8>> {
        let charge = context.charge(request.len())?;
        let answer = tokio::task::block_in_place(|| self.ask(&request, context))?;
        self.model.get_or_insert((request, charge));
        Ok(answer)
    }
}

impl Session {
    /// A worker that dies is taken to have lacked memory, and the next gets half as much again.
    fn ask(&mut self, request: &[u8], context: &Context) -> Result<Vec<u8>> {
        let model = self.model.as_ref().map(|(model, _)| model.as_slice());
        let mut memory = BASE_MEMORY + COPIES_OF_WEIGHTS * model.unwrap_or(request).len();
        loop {
            let (mut worker, first) = match self.worker.take() {
                Some(worker) => (worker, None),
                None => (Worker::start(memory, context)?, model),
            };
            match first.map(|model| worker.ask(model)).transpose().and_then(|_| worker.ask(request))
            {
                Ok(answer) => {
                    self.worker = Some(worker);
                    return answer;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    return Err(invalid("the model did not finish in time"));
                }
                Err(_) => memory = worker.memory / 2 * 3,
            }
        }
    }
}

impl Worker {
    fn start(memory: usize, context: &Context) -> Result<Self> {
        let charge = context.charge(memory)?;
        let start = |patience: Option<Duration>| {
            let (mut line, theirs) = UnixStream::pair()?;
            line.set_read_timeout(patience)
                .and_then(|()| line.write_all(&(memory as u64).to_le_bytes()))?;
            let mut command = cloister_platform::helper("onnx-worker")?;
            let process = command
                .stdin(Stdio::piped())
                .stdout(OwnedFd::from(theirs))
                .stderr(Stdio::null())
                .spawn()?;
            io::Result::Ok(Self { process, line, memory, _charge: charge })
        };
        start(context.patience)
            .map_err(|error| invalid(format!("no process can be started for the model: {error}")))
    }

    fn ask(&mut self, request: &[u8]) -> io::Result<std::result::Result<Vec<u8>, Failure>> {
        write_sized(&mut self.line, request)?;
        let (is_ok, answer) =
            (read_word(&mut self.line)? == 1, read_sized(&mut self.line, self.memory)?);
        Ok(if is_ok {
            Ok(answer)
        } else {
            Err(invalid(String::from_utf8_lossy(&answer).into_owned()))
        })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Both fail only if it has ended already.
        let _ = (self.process.kill(), self.process.wait());
    }
}

fn read_word(line: &mut UnixStream) -> io::Result<u64> {
    let mut word = [0; 8];
    line.read_exact(&mut word).map(|()| u64::from_le_bytes(word))
}

fn read_sized(line: &mut UnixStream, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![
        0;
        Some(read_word(line)? as usize)
            .filter(|len| *len <= limit)
            .ok_or(ErrorKind::InvalidData)?
    ];
    line.read_exact(&mut bytes).map(|()| bytes)
}

fn write_sized(line: &mut UnixStream, bytes: &[u8]) -> io::Result<()> {
    line.write_all(&(bytes.len() as u64).to_le_bytes()).and_then(|()| line.write_all(bytes))
}

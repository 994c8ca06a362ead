//! The ways in which the tests start programs and call them.

#![allow(dead_code, reason = "the tests and the benchmarks each use a part")]

use std::{
    fs,
    io::{Read, Write},
    os::unix::net::UnixStream,
    process::Stdio,
    time::Duration,
};

use cloister_policy::Digest;

use crate::world::{Daemon, Ran, World, eventually, finish, guest};

/// A principal's way to one service.
pub(crate) struct Door<'a> {
    world: &'a World,
    socket: String,
    _daemon: Daemon,
}

/// The table of the handler as a service that acme and globex may call.
pub(crate) fn handler(name: &str, more: &str) -> String {
    service(name, "handler.wasm", &format!("listen.http = ['acme', 'globex']\n{more}"))
}

/// The same for the program that serves sockets.
pub(crate) fn greeter(name: &str, more: &str) -> String {
    service(
        name,
        "caller.wasm",
        &format!("args = ['serve']\nlisten.socket = ['acme', 'globex']\n{more}"),
    )
}

pub(crate) fn service(name: &str, module: &str, more: &str) -> String {
    let digest = Digest::of(fs::read(guest(module)).unwrap());
    format!("[programs.{name}]\ndigest = '{digest}'\nprovider = 'analyst'\n{more}\n")
}

impl World {
    /// A running isolate with every program put.
    pub(crate) fn providing(body: &str) -> Self {
        let mut world = Self::with_policy(body);
        world.serve();
        world.provide_all("");
        world
    }

    /// Puts the programs of the isolate called `isolate`.
    pub(crate) fn provide_all(&self, isolate: &str) {
        let policy = self.policy();
        for (name, program) in
            policy.programs.iter().filter(|(name, _)| policy.isolate_of(name) == isolate)
        {
            let mut modules = ["handler.wasm", "caller.wasm", "probe.wasm", "probe-component.wasm"]
                .map(guest)
                .into_iter();
            let module =
                modules.find(|path| Digest::of(fs::read(path).unwrap()) == program.digest).unwrap();
            self.by("analyst", &format!("put {} /programs/{name}", module.display())).ok();
        }
    }

    pub(crate) fn door(&self, principal: &str, service: &str) -> Door<'_> {
        let socket = format!("./{principal}-{service}.socket");
        let daemon = self.daemon(
            &format!("-k {principal}.key connect --service {service} --listen {socket}"),
            "connect.log",
        );
        Door { world: self, socket, _daemon: daemon }
    }

    /// `cloister run --listen`, which says where on its standard error.
    pub(crate) fn listening(&self, line: &str) -> Daemon {
        let log = fs::File::create(self.path("run.log")).unwrap();
        let process = self
            .command(&format!("run --listen 127.0.0.1:0 {line}"))
            .stdout(Stdio::null())
            .stderr(log)
            .spawn();
        let mut daemon = Daemon { address: String::new(), process: process.unwrap() };
        eventually(|| self.read("run.log").contains('\n'));
        let log = self.read("run.log");
        daemon.address = log
            .lines()
            .next()
            .unwrap()
            .strip_prefix("listening on ")
            .unwrap_or_else(|| panic!("{log}"))
            .into();
        daemon
    }

    pub(crate) fn curl(&self, line: &str) -> Ran {
        finish(
            self.tool("curl")
                .args("-sS --fail-with-body --path-as-is -g -m 60 --noproxy *".split(' '))
                .args(line.split_whitespace()),
        )
    }

    /// Runs `code` in the Python component, which all tests compile into one cache.
    pub(crate) fn python(&self, flags: &str, code: &str) -> Ran {
        let mut command = self.command(&format!("run {flags} {}", guest("python.wasm").display()));
        finish(command.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR")).arg(code))
    }
}

impl Door<'_> {
    /// `line` is a path, and then any more arguments for curl.
    pub(crate) fn http(&self, line: &str) -> Ran {
        self.world.curl(&format!("--unix-socket {} http://localhost{line}", self.socket))
    }

    #[track_caller]
    pub(crate) fn get(&self, line: &str) -> String {
        self.http(line).ok().stdout
    }

    pub(crate) fn open(&self) -> UnixStream {
        let stream = UnixStream::connect(self.world.path(&self.socket)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).map(|()| stream).unwrap()
    }

    /// Sends `text`, and returns all that comes back before the connection ends.
    pub(crate) fn say(&self, text: &str) -> String {
        let (mut stream, mut answer) = (self.open(), Vec::new());
        let _ = stream
            .write_all(text.as_bytes())
            .and_then(|()| stream.shutdown(std::net::Shutdown::Write));
        let _ = stream.read_to_end(&mut answer);
        String::from_utf8_lossy(&answer).into()
    }
}

/// A module's request: each argument but the last behind its length.
pub(crate) fn request(arguments: &[&[u8]]) -> Vec<u8> {
    let (last, sized) = arguments.split_last().unwrap();
    sized
        .iter()
        .flat_map(|it| [&(it.len() as u32).to_le_bytes(), *it].concat())
        .chain(last.iter().copied())
        .collect()
}

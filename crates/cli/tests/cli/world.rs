//! A directory with keys and a policy, in which the real commands are run.

#![allow(dead_code, reason = "the tests and the benchmarks each use a part")]

use std::{
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
};

use cloister_channel::Identity;
use cloister_policy::{Digest, Policy};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const CLOISTER: &str = env!("CARGO_BIN_EXE_cloister");

/// The principals of every policy. There is also a key for `outsider`.
const PRINCIPALS: [&str; 3] = ["acme", "globex", "analyst"];

pub(crate) struct World {
    pub(crate) address: String,
    server: Option<Daemon>,
    directory: TempDir,
}

/// A server that ends when this is dropped.
pub(crate) struct Daemon {
    pub(crate) address: String,
    pub(crate) process: Child,
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) bytes: Vec<u8>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

pub(crate) fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

/// A program that `make guests` has built.
pub(crate) fn guest(name: &str) -> PathBuf {
    let path = repository().join("target/guests").join(name);
    assert!(path.exists(), "{} is missing: run `make guests`", path.display());
    path
}

/// The table of a program that `analyst` provides and anyone starts, with `more` keys.
pub(crate) fn program(name: &str, module: &Path, more: &str) -> String {
    let digest = Digest::of(fs::read(module).unwrap());
    format!(
        "[programs.{name}]\ndigest = '{digest}'\nprovider = 'analyst'\nstarted_by = {PRINCIPALS:?}\n{more}\n"
    )
}

/// The table of a program that has the probe carry out `steps`.
pub(crate) fn probe(name: &str, steps: &str, more: &str) -> String {
    let args: Vec<_> = steps.split_whitespace().collect();
    program(name, &guest("probe.wasm"), &format!("args = {args:?}\n{more}"))
}

impl World {
    pub(crate) fn empty() -> Self {
        Self::within(&std::env::temp_dir())
    }

    pub(crate) fn within(parent: &Path) -> Self {
        Self {
            address: String::new(),
            server: None,
            directory: tempfile::tempdir_in(parent).unwrap(),
        }
    }

    pub(crate) fn with_policy(body: &str) -> Self {
        let world = Self::empty();
        world.agree(body);
        world
    }

    /// A running isolate, into which every program that is the probe has been put.
    pub(crate) fn serving(body: &str) -> Self {
        let mut world = Self::with_policy(body);
        world.serve();
        let probe = guest("probe.wasm");
        let digest = Digest::of(fs::read(&probe).unwrap());
        for (name, _) in
            world.policy().programs.iter().filter(|(_, program)| program.digest == digest)
        {
            world.by("analyst", &format!("put {} /programs/{name}", probe.display())).ok();
        }
        world
    }

    /// Writes the policy. `body` comes first, so it may start with keys of the top level.
    pub(crate) fn agree(&self, body: &str) {
        for name in PRINCIPALS
            .iter()
            .chain(&["outsider"])
            .filter(|name| !self.path(&format!("{name}.key")).exists())
        {
            self.run(&format!("keygen {name}")).ok();
        }
        let keys: String = PRINCIPALS
            .map(|name| format!("{name} = {{ key = '{}' }}\n", self.identity(name).id()))
            .concat();
        let trust = if body.contains("[trust.") { "" } else { "[trust.insecure_dev]" };
        self.write(
            "cloister.toml",
            format!("version = 1\nname = 'test'\n{body}\n{trust}\n[principals]\n{keys}"),
        );
    }

    /// Starts `serve`, in place of any that was running. Its standard error goes to `serve.log`.
    pub(crate) fn serve(&mut self) {
        self.serve_with("");
    }

    pub(crate) fn serve_with(&mut self, flags: &str) {
        self.stop();
        let server = self.daemon(&format!("serve --listen 127.0.0.1:0 {flags}"), "serve.log");
        self.address = self.server.insert(server).address.clone();
    }

    /// Starts a command that listens, with its standard error in the file `log`.
    pub(crate) fn daemon(&self, line: &str, log: &str) -> Daemon {
        let process = self
            .command(line)
            .stdout(Stdio::piped())
            .stderr(fs::File::create(self.path(log)).unwrap())
            .spawn();
        let (mut daemon, mut line) =
            (Daemon { address: String::new(), process: process.unwrap() }, String::new());
        BufReader::new(daemon.process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        daemon.address = line
            .trim()
            .strip_prefix("listening on ")
            .unwrap_or_else(|| panic!("{}", self.read(log)))
            .into();
        daemon
    }

    /// Kills `serve`, and returns what else it wrote to its standard output.
    pub(crate) fn stop(&mut self) -> Option<String> {
        let output = self.server.take()?.process.stdout.take()?;
        std::io::read_to_string(output).ok()
    }

    /// The directory under /proc of the isolate's own process.
    pub(crate) fn isolate_process(&self) -> PathBuf {
        let parent = self.server.as_ref().unwrap().process.id().to_string();
        let mut processes = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
        processes.find(|process| status_field(process, "PPid").as_ref() == Some(&parent)).unwrap()
    }

    /// Any program, in this directory and with it as the home.
    pub(crate) fn tool(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).stdin(Stdio::null());
        command.env("CLOISTER_STATE", self.path("state")).env("XDG_CACHE_HOME", self.path("cache"));
        command
            .env_remove("CLOISTER_POLICY")
            .env_remove("CLOISTER_KEY")
            .env("CLOISTER_ISOLATE", &self.address);
        command
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = self.tool(CLOISTER);
        command.args(line.split_whitespace());
        command
    }

    pub(crate) fn run(&self, line: &str) -> Ran {
        finish(&mut self.command(line))
    }

    pub(crate) fn by(&self, principal: &str, line: &str) -> Ran {
        self.run(&format!("-k {principal}.key {line}"))
    }

    /// Puts `content` as the file `remote`.
    pub(crate) fn put(&self, principal: &str, content: &str, remote: &str) -> Ran {
        self.write("upload", content);
        self.by(principal, &format!("put upload {remote}"))
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn policy(&self) -> Policy {
        Policy::parse(&self.read("cloister.toml")).unwrap()
    }

    pub(crate) fn identity(&self, name: &str) -> Identity {
        Identity::from_pem(&self.read(&format!("{name}.key")), None).unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn fails(self, code: i32, message: &str) -> Self {
        assert!(
            self.code == Some(code) && self.stderr.contains(message),
            "{:?}\n{}{}",
            self.code,
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub(crate) fn prints(self, part: &str) -> Self {
        assert!(self.stdout.contains(part), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn json(self) -> Value {
        serde_json::from_str(&self.ok().stdout).unwrap()
    }
}

pub(crate) fn finish(command: &mut Command) -> Ran {
    command.output().unwrap_or_else(|error| panic!("{command:?}: {error}")).into()
}

impl From<Output> for Ran {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: status.code(), stdout: text(&stdout), stderr: text(&stderr), bytes: stdout }
    }
}

/// The first word of a line of a process's `status` file.
pub(crate) fn status_field(process: &Path, name: &str) -> Option<String> {
    let status = fs::read_to_string(process.join("status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    line.split_whitespace().next().map(str::to_owned)
}

/// Bytes that do not compress, and are the same every time.
pub(crate) fn noise(len: usize) -> Vec<u8> {
    let mut state = len as u64;
    let words = std::iter::repeat_with(|| {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state ^ state >> 29).to_le_bytes()
    });
    let mut bytes = words.take(len.div_ceil(8)).collect::<Vec<_>>().into_flattened();
    bytes.truncate(len);
    bytes
}

/// Waits, for up to half a minute, for something that another process will do.
#[track_caller]
pub(crate) fn eventually(mut condition: impl FnMut() -> bool) {
    let pause = || std::thread::sleep(std::time::Duration::from_millis(30));
    assert!((0..1000).any(|_| condition() || (pause(), false).1), "it never happened");
}

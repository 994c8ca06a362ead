//! The keys of a policy file.
//!
//! The digest covers these types as they serialize. A default can therefore never change, and a
//! new key must be skipped while it has its default.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    num::NonZeroU32,
    str::FromStr,
};

use serde::{Deserialize, Serialize};

use crate::{
    Bytes, Certificate, Destination, Digest, GuestPath, Isolate, Listen, Module, Name, Period,
    Principal, Store, Trust, ValueError, text::string_value,
};

/// A Cloister policy: who may put, run and read what. All else is denied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema), schemars(title = "Cloister policy"))]
#[serde(deny_unknown_fields)]
pub struct Document {
    /// The version of the policy format, which is 1.
    pub version: u32,
    /// What the parties call this computation.
    pub name: String,
    /// How many times the whole computation happens, with every writer putting afresh.
    #[serde(default = "one_round", skip_serializing_if = "is_one_round")]
    pub rounds: NonZeroU32,
    /// The platforms that may protect the isolate.
    pub trust: Trust,
    /// The parties, by name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub principals: BTreeMap<Name, Principal>,
    /// Who may put and get each path. A trailing slash covers a directory.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: BTreeMap<GuestPath, Access>,
    /// The programs, by name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub programs: BTreeMap<Name, Program>,
    /// What a program or a principal may use up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Limits,
    /// The directories that outlive the isolate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stores: BTreeMap<GuestPath, Store>,
    /// The isolates, if there are several, by the names that `serve --as` takes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub isolates: BTreeMap<Name, Isolate>,
    /// How many principals must approve a successor or an older root. The default is all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub insecure_threshold: Option<NonZeroU32>,
    /// Holds the keys of stores, and vouches for the isolate to stock TLS clients.
    #[serde(default, skip_serializing_if = "is_default")]
    pub authority: Option<Authority>,
    /// Lets stock TLS clients in under these DNS names, with a certificate from a public CA. Such a
    /// certificate proves nothing about the policy or the platform.
    #[serde(default, skip_serializing_if = "is_default")]
    pub insecure_public_names: BTreeSet<String>,
}

/// The service that holds the keys of stores, and certifies isolates for stock clients.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Authority {
    /// The id of its root key, which `cloister authority init` prints.
    pub key: Digest,
}

/// Who may put and get a path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Access {
    /// Who puts it. In a directory with several writers, each fills a directory of its own name.
    #[serde(skip_serializing_if = "is_default")]
    pub writers: BTreeSet<Name>,
    /// Who may list and get it.
    #[serde(skip_serializing_if = "is_default")]
    pub readers: BTreeSet<Name>,
}

/// A program, and all that it may touch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Program {
    /// The SHA-256 of the Wasm module or component. `cloister policy pin` fills it in.
    pub digest: Digest,
    /// Who puts the module at /programs/NAME.
    pub provider: Name,
    /// Who may get the module. Without readers it is secret.
    #[serde(default, skip_serializing_if = "is_default")]
    pub readers: BTreeSet<Name>,
    /// Who may run it, unless it is a service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started_by: BTreeSet<Name>,
    /// Its arguments, after its name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Vec<String>,
    /// Its environment variables.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
    /// The inputs, and the outputs of other programs, that it may read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reads: BTreeSet<GuestPath>,
    /// Where it may write. What no one may read is scratch space, dropped when the run ends.
    #[serde(default, skip_serializing_if = "is_default")]
    pub writes: BTreeSet<GuestPath>,
    /// The file that is its standard input. Without one, input is empty.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stdin: Option<GuestPath>,
    /// The file that takes its standard output. Without one, output is dropped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stdout: Option<GuestPath>,
    /// The file that takes its standard error. Without one, errors are dropped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stderr: Option<GuestPath>,
    /// What it sees of clocks and file times.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clock: ClockAccess,
    /// Whether it may draw random bytes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub random: RandomAccess,
    /// How it is executed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub engine: Engine,
    /// How often it may run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub runs: Runs,
    /// Where it may connect to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub connect: BTreeSet<Destination>,
    /// The CAs, in PEM, that vouch for those destinations in place of the built-in ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub roots: BTreeSet<Certificate>,
    /// Makes it a service, which runs for as long as the isolate does.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "Listen::read")]
    pub listen: Option<Listen>,
    /// The native modules that it may use.
    #[serde(default, skip_serializing_if = "is_default")]
    pub modules: BTreeSet<Module>,
}

/// What a program sees of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClockAccess {
    /// `precise`: nanoseconds.
    #[default]
    Precise,
    /// A period such as `100ms`: clocks move in steps of it.
    Coarse(Period),
    /// `deny`: reading a clock fails.
    Deny,
}

/// Whether a program may draw random bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum RandomAccess {
    /// It gets them from the isolate's generator.
    #[default]
    Allow,
    /// Asking for them fails.
    Deny,
}

/// How a Wasm program is executed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    /// As machine code, compiled inside the isolate.
    #[default]
    Compiler,
    /// As bytecode: much slower, but no machine code is made from the program.
    Interpreter,
}

/// How often a program may run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Runs {
    /// Once in each round.
    #[default]
    Once,
    /// Without limit. Inputs that only such programs read can be replaced between runs.
    Many,
}

/// What a program or a principal may use up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The memory of one run. The default is 1GiB.
    #[serde(skip_serializing_if = "is_default_memory")]
    pub memory: Bytes,
    /// The files of one principal, or of one run. The default is 8GiB.
    #[serde(skip_serializing_if = "is_default_files")]
    pub files: Bytes,
    /// How long one run may take. Without it there is no limit, and programs run a little faster.
    #[serde(skip_serializing_if = "is_default")]
    pub time: Option<Period>,
    /// How many connections one principal may hold, and one program may make. The default is 256.
    #[serde(skip_serializing_if = "is_default_connections")]
    pub connections: NonZeroU32,
    /// How long a request to a service may go without a byte moving. The default is 30s.
    #[serde(skip_serializing_if = "is_default_request")]
    pub request: Period,
}

impl Program {
    /// All that it reads, its standard input included.
    pub fn read_paths(&self) -> impl Iterator<Item = &GuestPath> {
        self.reads.iter().chain(&self.stdin)
    }

    /// All that it writes, its standard output and error included.
    pub fn write_paths(&self) -> impl Iterator<Item = &GuestPath> {
        self.writes.iter().chain(&self.stdout).chain(&self.stderr)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: Bytes(1 << 30),
            files: Bytes(8 << 30),
            time: None,
            connections: const { NonZeroU32::new(256).unwrap() },
            request: "30s".parse().expect("it is a period"),
        }
    }
}

impl FromStr for ClockAccess {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        match text {
            "precise" => Ok(Self::Precise),
            "deny" => Ok(Self::Deny),
            step => step.parse().map(Self::Coarse).map_err(|_| {
                ValueError::new(text, "a clock: write `precise`, `deny` or a step such as `100ms`")
            }),
        }
    }
}

impl fmt::Display for ClockAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Precise => f.write_str("precise"),
            Self::Coarse(step) => step.fmt(f),
            Self::Deny => f.write_str("deny"),
        }
    }
}

string_value!(ClockAccess, ClockAccess::to_string, "^(precise$|deny$|[0-9])");

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn one_round() -> NonZeroU32 {
    NonZeroU32::MIN
}

fn is_one_round(rounds: &NonZeroU32) -> bool {
    *rounds == one_round()
}

fn is_default_memory(memory: &Bytes) -> bool {
    *memory == Limits::default().memory
}

fn is_default_files(files: &Bytes) -> bool {
    *files == Limits::default().files
}

fn is_default_connections(connections: &NonZeroU32) -> bool {
    *connections == Limits::default().connections
}

fn is_default_request(request: &Period) -> bool {
    *request == Limits::default().request
}

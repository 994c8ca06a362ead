//! An error as a user meets it: the cause, the next step and an exit code.

mod stores;

use std::{fmt::Display, io, path::Path, process::ExitCode};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use cloister_attest::Error as Evidence;
use cloister_channel::Error as Channel;
use cloister_client::Error as Client;
use cloister_host::StartError;
use cloister_wire::{ReceiptError, Refusal};

use crate::output;

const COMPARE_POLICIES: &str =
    "ask for the policy that they use, and compare the two with `cloister policy diff`";

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) code: Code,
    pub(crate) message: String,
    help: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    Other = 1,
    Usage = 2,
    Refused = 3,
    Denied = 4,
}

impl Failure {
    pub(crate) fn new(code: Code, message: impl Display) -> Self {
        Self { code, message: message.to_string(), help: None }
    }

    pub(crate) fn other(message: impl Display) -> Self {
        Self::new(Code::Other, message)
    }

    pub(crate) fn usage(message: impl Display) -> Self {
        Self::new(Code::Usage, message)
    }

    #[must_use]
    pub(crate) fn help(self, help: impl Display) -> Self {
        Self { help: Some(help.to_string()), ..self }
    }

    /// Shows the line of `path` that is at fault.
    pub(crate) fn in_policy(path: &Path, error: &cloister_policy::Error) -> Self {
        let (name, title) = (path.to_string_lossy(), error.to_string());
        let message = match error.excerpt() {
            Some((text, span)) => {
                let snippet = Snippet::source(text)
                    .path(&*name)
                    .annotation(AnnotationKind::Primary.span(span));
                Renderer::plain()
                    .render(&[Level::ERROR.no_name().primary_title(&title).element(snippet)])
            }
            None => format!("{name}: {title}"),
        };
        Self::usage(message).help(error.help().unwrap_or("docs/policy.md describes every key"))
    }

    pub(crate) fn report(&self) -> ExitCode {
        if !self.message.is_empty() {
            output::note(format_args!("error: {}", self.message));
        }
        if let Some(help) = &self.help {
            output::note(format_args!("help: {help}"));
        }
        ExitCode::from(self.code as u8)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // Whoever reads the output has seen enough, as `head` does.
            io::ErrorKind::BrokenPipe => Self::other(""),
            _ => Self::other(error),
        }
    }
}

impl From<Client> for Failure {
    fn from(error: Client) -> Self {
        let (code, help) = match &error {
            Client::Refused(refusal) => return refusal.into(),
            Client::Local { source, .. } if source.kind() == io::ErrorKind::BrokenPipe => {
                return Self::other("");
            }
            Client::Listen { .. } => {
                (Code::Usage, "give a free port on 127.0.0.1, or the path of a Unix socket")
            }
            Client::Unreachable { .. } => {
                (Code::Other, "check --isolate, and that the host has run `cloister serve`")
            }
            Client::Channel(Channel::Refused(Evidence::WrongPolicy { .. })) => {
                (Code::Refused, COMPARE_POLICIES)
            }
            Client::Channel(Channel::Handshake(_) | Channel::Exchange(_)) => (
                Code::Other,
                "nothing was sent; check that --isolate is where `cloister serve` listens",
            ),
            Client::Channel(_) => {
                (Code::Refused, "nothing was sent; check --isolate, and tell the other parties")
            }
            Client::Broken(_) => {
                (Code::Other, "no half file is left; see `cloister status`, and try again")
            }
            Client::GivenBefore { .. } => (
                Code::Denied,
                "a host can fake a crash to get a second run on changed inputs; if all parties agree to start over, pass --again",
            ),
            Client::WrongProgram { .. } => (
                Code::Denied,
                "put the build that was agreed, or agree on a policy changed with `cloister policy pin`",
            ),
            Client::Local { .. } => (Code::Other, "check the path and its permissions"),
            Client::Unsendable { .. } => (Code::Other, "nothing was sent"),
            Client::Unsaveable(_) => {
                (Code::Other, "get that file by itself, and give it another name")
            }
            Client::InTheWay(_) => (
                Code::Other,
                "nothing was saved; choose an empty directory, or pass --force to replace files",
            ),
            Client::IsDirectory(_) => {
                (Code::Usage, "name a file in it, or give LOCAL as a directory")
            }
            Client::NoHome => (Code::Other, "set CLOISTER_STATE to a directory that is kept"),
            Client::Mismatch { .. } => (
                Code::Refused,
                "check the file, and that the salts are yours, from `cloister receipt`",
            ),
        };
        Self::new(code, error).help(help)
    }
}

impl From<&Refusal> for Failure {
    fn from(refusal: &Refusal) -> Self {
        let help = match refusal {
            Refusal::UnknownKey { .. } => {
                "check --key, or have it added with `cloister policy add-principal`"
            }
            Refusal::Denied { .. } | Refusal::UnknownProgram { .. } | Refusal::FromWebPage => {
                "`cloister policy explain` says who may do what"
            }
            Refusal::AlreadyPut { .. } => {
                "put all the files of a directory in one go; a policy allows more puts with `rounds` or `runs = \"many\"`"
            }
            Refusal::AlreadyRan { .. } => {
                "its results are there for `cloister get` and `cloister receipt`"
            }
            Refusal::RanBefore { .. } => {
                "see `cloister ls`; another run needs a new policy that all have approved"
            }
            Refusal::NotReady { .. } => "try again when `cloister status` shows it as ready",
            Refusal::NotFound { .. } => {
                "outputs appear when a run ends, and a service's go when it starts afresh; see `cloister status` and `cloister ls`"
            }
            Refusal::Running { .. } | Refusal::NotRun { .. } | Refusal::RoundEnded { .. } => {
                "see `cloister status`"
            }
            Refusal::WrongDigest { .. } | Refusal::InvalidProgram { .. } => {
                "try it first with `cloister rehearse`"
            }
            Refusal::OverQuota { .. } => {
                "nothing was kept; put less, or agree on a larger `files` under [limits]"
            }
            Refusal::TooManyConnections { .. } => {
                "close some, or agree on more `connections` under [limits]"
            }
            Refusal::BadRequest { .. } | Refusal::UnknownRequest => {
                "check that you and the host run the same release"
            }
            Refusal::Elsewhere { .. } => "give --isolate the address of that one",
            Refusal::Unavailable { .. } => "try again, and tell the host if it goes on",
        };
        Self::new(if refusal.is_denial() { Code::Denied } else { Code::Other }, refusal).help(help)
    }
}

impl From<ReceiptError> for Failure {
    fn from(error: ReceiptError) -> Self {
        let help = match error {
            ReceiptError::WrongPolicy { .. } => COMPARE_POLICIES,
            ReceiptError::Version(_) => "upgrade Cloister",
            ReceiptError::FromTheFuture { .. } => "check --time",
            _ => {
                "do not rely on it; `cloister receipt` fetches a fresh copy while the isolate runs"
            }
        };
        Self::new(Code::Refused, error).help(help)
    }
}

impl From<StartError> for Failure {
    fn from(error: StartError) -> Self {
        let (code, help) = match error {
            StartError::Store(unopened) => return (*unopened).into(),
            StartError::NoState => (Code::Usage, "give --state a directory that is kept"),
            StartError::Isolate(_) | StartError::UnknownIsolate(_) => (
                Code::Usage,
                "--as and --peer take the names under [isolates], and --as must pick one",
            ),
            StartError::NoPeer { .. } => (Code::Usage, "give it as --peer NAME=HOST:PORT"),
            StartError::Address { .. } => {
                (Code::Usage, "write a host and a port, such as 127.0.0.1:7400")
            }
            StartError::Untrusted(_) => {
                (Code::Usage, "leave --platform out, or name one from [trust]")
            }
            StartError::Authority(_) => {
                (Code::Usage, "give --authority exactly when the policy has [authority]")
            }
            StartError::Collateral(_) => (
                Code::Other,
                "try again, or name a --mirror, or give --collateral files and --offline",
            ),
            StartError::NoPlatform(_) => (
                Code::Other,
                "run `cloister doctor`; `cloister rehearse` tries a policy without hardware",
            ),
            StartError::Failed(_) => (Code::Other, "check --listen, and run `cloister doctor`"),
        };
        Self::new(code, error).help(help)
    }
}

impl From<cloister_authority::Error> for Failure {
    fn from(error: cloister_authority::Error) -> Self {
        let help = match error {
            cloister_authority::Error::Running(_) => {
                "stop it first; two would each let an isolate have the same store"
            }
            cloister_authority::Error::Lost(_) => {
                "mount it, or run `cloister authority restore` into a new directory"
            }
            cloister_authority::Error::NotEmpty(_) => "give --state a new directory",
            _ => {
                "check --state; `cloister authority init` makes it, and `cloister authority rotate` a new working key"
            }
        };
        Self::other(error).help(help)
    }
}

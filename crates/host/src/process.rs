//! An isolate as a child process.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{SocketAddr, ToSocketAddrs},
    process::{Child, Command, ExitStatus, Stdio},
};

use cloister_policy::{Platform, Policy, Printable};
use cloister_wire::boot::{Boot, Booted};

/// A running isolate. It ends when this is dropped, or when this process dies.
#[derive(Debug)]
pub struct IsolateProcess {
    /// Where it listens.
    pub address: SocketAddr,
    /// What protects it.
    pub platform: Platform,
    /// Whether its memory is kept out of swap.
    pub memory_locked: bool,
    child: Child,
}

/// Why no isolate is running.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum StartError {
    #[error("`{}` is not an address to listen on: {source}", Printable(address))]
    Address { address: String, source: io::Error },

    #[error("the policy does not trust the platform {0}")]
    Untrusted(Platform),

    #[error("this machine has none of the platforms that the policy trusts")]
    NoPlatform,

    #[error("the isolate did not start: {0}")]
    Failed(String),
}

impl IsolateProcess {
    /// Runs `command`, which must call the isolate's entry point, and hands it the policy that
    /// `text` spells. Without `platform` it takes one that is both present and trusted.
    pub fn start(
        mut command: Command,
        policy: &Policy,
        text: &str,
        platform: Option<Platform>,
        listen: &str,
    ) -> Result<Self, StartError> {
        let platform = match platform {
            Some(platform) if !policy.trust.names(platform) => {
                return Err(StartError::Untrusted(platform));
            }
            Some(platform) => platform,
            None => (policy.trust.platforms())
                .find(|platform| cloister_platform::attester(*platform).is_ok())
                .ok_or(StartError::NoPlatform)?,
        };
        let resolved = listen
            .to_socket_addrs()
            .and_then(|mut all| all.next().ok_or(io::ErrorKind::NotFound.into()));
        let listen =
            resolved.map_err(|source| StartError::Address { address: listen.into(), source })?;

        // Nothing that the policy's digest does not cover may steer the isolate. Windows cannot
        // open a socket without this one variable.
        command.env_clear().envs(
            std::env::var_os("SystemRoot").filter(|_| cfg!(windows)).map(|it| ("SystemRoot", it)),
        );
        let failed = |error: io::Error| StartError::Failed(error.to_string());
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(failed)?;
        let mut process = Self { address: listen, platform, memory_locked: false, child };
        match process.boot(&Boot { policy: text.into(), platform, listen }).map_err(failed)? {
            Booted::Listening { address, memory_locked } => {
                (process.address, process.memory_locked) = (address, memory_locked);
                Ok(process)
            }
            Booted::Failed(reason) => Err(StartError::Failed(reason)),
        }
    }

    /// Blocks until the isolate dies, which it does not do of its own accord.
    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        // Waiting would close the pipe, and so tell the isolate to stop.
        let _lifeline = self.child.stdin.take();
        self.child.wait()
    }

    fn boot(&mut self, boot: &Boot) -> io::Result<Booted> {
        let (Some(input), Some(output)) = (&mut self.child.stdin, &mut self.child.stdout) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        input.write_all((serde_json::to_string(boot)? + "\n").as_bytes())?;
        let line = BufReader::new(output).lines().next().ok_or(io::ErrorKind::UnexpectedEof)??;
        Ok(serde_json::from_str(&line)?)
    }
}

impl Drop for IsolateProcess {
    fn drop(&mut self) {
        // Both fail only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

//! An isolate as a child process.

use std::{
    io::{self, BufRead, BufReader, Write},
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
};

use cloister_wire::boot::Notice;
use serde::Serialize;

/// It ends when this is dropped, or when this process dies.
#[derive(Debug)]
pub(crate) struct IsolateProcess {
    /// Disconnects when the isolate ends.
    pub(crate) notices: Receiver<Notice>,
    child: Child,
}

impl IsolateProcess {
    /// `command` must call the isolate's entry point.
    pub(crate) fn spawn(mut command: Command) -> io::Result<Self> {
        // Nothing that the policy's digest does not cover may steer the isolate. Windows cannot
        // open a socket without this one variable.
        command.env_clear().envs(
            std::env::var_os("SystemRoot").filter(|_| cfg!(windows)).map(|it| ("SystemRoot", it)),
        );
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (output, (heard, notices)) = (child.stdout.take(), mpsc::channel());
        thread::spawn(move || {
            let lines = output
                .into_iter()
                .flat_map(|output| BufReader::new(output).lines().map_while(Result::ok));
            lines
                .filter_map(|line| serde_json::from_str(&line).ok())
                .try_for_each(|notice| heard.send(notice).ok())
        });
        Ok(Self { notices, child })
    }

    /// An isolate that cannot hear it has ended, which its notices show.
    pub(crate) fn send(&mut self, message: &impl Serialize) {
        if let (Some(input), Ok(line)) = (&mut self.child.stdin, serde_json::to_string(message)) {
            let _ = input.write_all((line + "\n").as_bytes());
        }
    }

    pub(crate) fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait()
    }
}

impl Drop for IsolateProcess {
    fn drop(&mut self) {
        // Both fail only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

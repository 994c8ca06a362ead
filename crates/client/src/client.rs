//! The requests that a principal can make.

use std::{io, sync::Arc};

use cloister_attest::Verified;
use cloister_channel::{Connector, Identity, Roster};
use cloister_policy::{Digest, GuestPath, Name, Policy};
use cloister_wire::{Listing, Refusal, Route, Run, Status, Stored};
use http_body_util::{Channel, Either};
use hyper::{
    StatusCode,
    header::{CONTENT_LENGTH, EXPECT, HeaderValue},
};
use serde::de::DeserializeOwned;
use tokio::{runtime::Runtime, sync::Notify};

use crate::{
    Download, Error, Ledger, Progress, Upload,
    connection::{self, Connection},
};

/// A principal's link to an isolate whose evidence it has checked. Where it has to connect again,
/// it checks again.
pub struct Client {
    pub(crate) connection: Connection,
    pub(crate) runtime: Runtime,
    address: String,
    connector: Connector,
    policy: Policy,
    key: Digest,
    principal: Option<Name>,
}

impl Client {
    /// Connects to `address`, a host and a port, and requires evidence that it enforces `policy`.
    pub fn connect(address: &str, policy: Policy, identity: &Identity) -> Result<Self, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(Error::broken)?;
        let connector = Connector::new(identity);
        let connection = runtime.block_on(Connection::open(address, &connector, &policy))?;
        let principal = Roster::of(&policy)
            .identify(&identity.public(), connection.isolate.claims().at)
            .cloned();
        Ok(Self {
            connection,
            runtime,
            address: address.into(),
            connector,
            policy,
            key: identity.id(),
            principal,
        })
    }

    /// The isolate at the other end.
    pub fn isolate(&self) -> &Verified {
        &self.connection.isolate
    }

    /// The policy that it enforces.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// This principal's name in the policy, if it has one.
    pub fn principal(&self) -> Option<&Name> {
        self.principal.as_ref()
    }

    /// How far the computation has come.
    pub fn status(&mut self) -> Result<Status, Error> {
        self.call(&Route::Status)
    }

    /// The files at or under `path` that this principal put or may get.
    pub fn list(&mut self, path: &GuestPath, round: Option<u32>) -> Result<Listing, Error> {
        self.call(&Route::List { path: path.clone(), round })
    }

    /// Runs a program and waits for it to end.
    pub fn exec(&mut self, program: &Name) -> Result<Run, Error> {
        self.call(&Route::Exec { program: program.clone() })
    }

    /// The latest run of a program, whoever started it.
    pub fn run(&mut self, program: &Name, round: Option<u32>) -> Result<Run, Error> {
        self.call(&Route::Run { program: program.clone(), round })
    }

    /// Starts to get a file, or what this principal may read of a directory.
    pub fn get(&mut self, path: &GuestPath, round: Option<u32>) -> Result<Download<'_>, Error> {
        self.refresh()?;
        let request = connection::bodiless(&Route::Get { path: path.clone(), round });
        let response = self.runtime.block_on(self.connection.send(request))?;
        Ok(Download::new(self, path, response))
    }

    /// Where a put to `remote` belongs. A directory of the policy needs no trailing slash, and one
    /// that several writers share stands for this principal's own directory in it.
    pub fn destination(&self, remote: &GuestPath) -> GuestPath {
        let directory = remote.to_directory();
        let own = self.principal.as_ref().and_then(|name| directory.join(&format!("{name}/")).ok());
        let mut candidates = [Some(directory), own].into_iter().flatten();
        let inputs = self.policy.inputs();
        let mine = |path: &GuestPath| {
            inputs.get(path).is_some_and(|input| Some(&input.writer) == self.principal())
        };
        candidates.find(mine).unwrap_or_else(|| remote.clone())
    }

    /// Puts a file or a directory, whole or not at all. No byte of it is sent until the isolate has
    /// agreed to take it and `ledger` has recorded which instance that is.
    pub fn put(
        &mut self,
        mut upload: Upload,
        ledger: &Ledger,
        progress: &Progress<'_>,
    ) -> Result<Stored, Error> {
        self.check_complete(&upload)?;
        self.refresh()?;
        let (mut sender, body) = Channel::new(1);
        let mut request =
            connection::request(&Route::Put { path: upload.remote().clone() }, Either::Right(body));
        request.headers_mut().insert(EXPECT, HeaderValue::from_static("100-continue"));
        // A body that is known to be empty would be taken without asking, so it goes in chunks.
        if let Some(len) = upload.size().filter(|len| *len > 0) {
            request.headers_mut().insert(CONTENT_LENGTH, len.into());
        }
        let agreed = Arc::new(Notify::new());
        let notifier = agreed.clone();
        hyper::ext::on_informational(&mut request, move |response| {
            if response.status() == StatusCode::CONTINUE {
                notifier.notify_one();
            }
        });

        let instance = self.connection.isolate.subject().clone();
        let input = upload.remote().covering(self.policy.inputs()).map(|(input, _)| input);
        let result = self.runtime.block_on(async {
            let mut answer = std::pin::pin!(self.connection.call::<Stored>(request));
            let send = async {
                agreed.notified().await;
                ledger.claim(&self.policy, &instance, self.key, upload.remote())?;
                while let Some(chunk) = upload.next_chunk()? {
                    (progress.0)(chunk.len() as u64);
                    let sent = tokio::time::timeout(2 * connection::PATIENCE, sender.send_data(chunk)).await;
                    if sent.map_err(Error::broken)?.is_err() {
                        return Ok(false);
                    }
                }
                Ok(true)
            };
            let sent: Result<bool, Error> = tokio::select! {
                early = &mut answer => early.and(Err(Error::Broken("it answered too early".into()))),
                sent = send => sent,
            };
            // Dropping the sender ends the body cleanly, which only a whole upload may do.
            match sent {
                Ok(true) => drop(sender),
                _ => sender.abort(io::ErrorKind::Interrupted.into()),
            }
            match sent {
                Ok(_) => answer.await,
                Err(error) => Err(error),
            }
        });
        match result {
            Ok(stored) if input.is_some() => ledger.keep(&stored.opening).map(|()| stored),
            Err(Error::Refused(Refusal::WrongDigest { path, expected, actual })) => {
                Err(Error::WrongProgram { file: upload.local().into(), path, expected, actual })
            }
            other => other,
        }
    }

    /// There is one put and one run, and both would be wasted without a file that a program names.
    fn check_complete(&self, upload: &Upload) -> Result<(), Error> {
        let own = upload
            .remote()
            .covering(self.policy.inputs())
            .filter(|(_, input)| Some(&input.writer) == self.principal());
        let Some((root, input)) = own else {
            return Ok(());
        };
        for program in &input.consumers {
            let mut named = self.policy.programs[program]
                .read_paths()
                .filter(|path| root.covers(path) && *path != root);
            if let Some(path) = named.find(|path| !upload.holds(path)) {
                let reason = format!(
                    "{program} reads {path}, which is not in it; all of {root} goes in one put"
                );
                return Err(Error::Unsendable { path: upload.local().into(), reason });
            }
        }
        Ok(())
    }

    fn call<T: DeserializeOwned>(&mut self, route: &Route) -> Result<T, Error> {
        self.refresh()?;
        self.runtime.block_on(self.connection.call(connection::bodiless(route)))
    }

    fn refresh(&mut self) -> Result<(), Error> {
        if !self.connection.is_usable() {
            self.connection.close();
            self.connection = self.runtime.block_on(Connection::open(
                &self.address,
                &self.connector,
                &self.policy,
            ))?;
        }
        Ok(())
    }
}

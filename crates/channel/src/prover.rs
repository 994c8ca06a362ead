//! Gets evidence from the platform, one quote for all who are waiting.

use std::{io, sync::mpsc, thread};

use cloister_attest::{Attestation, Evidence, Purpose, Salt, Subject, merkle};
use cloister_platform::Attester;
use cloister_policy::Digest;
use tokio::sync::oneshot;

use crate::Error;

/// An isolate's means of proving what it is.
pub struct Prover {
    subject: Subject,
    requests: mpsc::Sender<(Digest, Reply)>,
}

type Reply = oneshot::Sender<Result<(merkle::Proof, Evidence), io::ErrorKind>>;

impl Prover {
    /// Gives `attester` a thread of its own, which ends when the prover is dropped.
    pub fn new(subject: Subject, mut attester: Box<dyn Attester>) -> io::Result<Self> {
        let (requests, waiting) = mpsc::channel::<(Digest, Reply)>();
        thread::Builder::new().name("attester".into()).spawn(move || {
            while let Ok(first) = waiting.recv() {
                let (leaves, replies): (Vec<_>, Vec<_>) =
                    [first].into_iter().chain(waiting.try_iter()).unzip();
                let (root, proofs) = merkle::build(&leaves);
                let evidence = attester.attest(&root.into()).map_err(|error| error.kind());
                for (reply, proof) in replies.into_iter().zip(proofs) {
                    // The peer may have hung up in the meantime.
                    let _ = reply.send(evidence.clone().map(|evidence| (proof, evidence)));
                }
            }
        })?;
        Ok(Self { subject, requests })
    }

    /// Fresh evidence that binds this isolate to `purpose`.
    pub async fn prove(&self, purpose: &Purpose) -> Result<Attestation, Error> {
        let gone = || Error::Attester(io::ErrorKind::BrokenPipe);
        let salt = Salt::random();
        let (reply, answer) = oneshot::channel();
        self.requests.send((self.subject.leaf(purpose, &salt), reply)).map_err(|_| gone())?;
        let (proof, evidence) = answer.await.map_err(|_| gone())?.map_err(Error::Attester)?;
        Ok(Attestation { subject: self.subject.clone(), salt, proof, evidence })
    }
}

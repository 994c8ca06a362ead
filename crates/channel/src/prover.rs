//! Gets evidence from the platform, one quote for all who are waiting.

use std::{io, sync::mpsc, thread};

use cloister_attest::{Attestation, Collateral, Evidence, Purpose, Salt, Subject, merkle};
use cloister_platform::Attester;
use cloister_policy::Digest;
use parking_lot::RwLock;
use tokio::sync::oneshot;

use crate::Error;

/// An isolate's means of proving what it is.
pub struct Prover {
    subject: Subject,
    collateral: RwLock<Collateral>,
    requests: mpsc::Sender<(Digest, Reply)>,
}

type Reply = oneshot::Sender<Result<(merkle::Proof, Evidence), String>>;

impl Prover {
    /// Gives `attester` a thread of its own, which ends when the prover is dropped.
    pub fn new(subject: Subject, mut attester: Box<dyn Attester>) -> io::Result<Self> {
        let (requests, waiting) = mpsc::channel::<(Digest, Reply)>();
        thread::Builder::new().name("attester".into()).spawn(move || {
            while let Ok(first) = waiting.recv() {
                let (leaves, replies): (Vec<_>, Vec<_>) =
                    [first].into_iter().chain(waiting.try_iter()).unzip();
                let (root, proofs) = merkle::build(&leaves);
                let evidence = attester.attest(&root.into()).map_err(|error| error.to_string());
                for (reply, proof) in replies.into_iter().zip(proofs) {
                    // The peer may have hung up in the meantime.
                    let _ = reply.send(evidence.clone().map(|evidence| (proof, evidence)));
                }
            }
        })?;
        Ok(Self { subject, collateral: RwLock::default(), requests })
    }

    /// Who the isolate is.
    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    /// Fresh evidence that binds this isolate to `purpose`, with its collateral.
    pub async fn prove(&self, purpose: &Purpose) -> Result<Attestation, Error> {
        let salt = Salt::random();
        let (proof, mut evidence) = self.quote(self.subject.leaf(purpose, &salt)).await?;
        evidence.collateral.merge(&self.collateral.read());
        Ok(Attestation { subject: self.subject.clone(), salt, proof, evidence })
    }

    /// Evidence that binds nothing, as the platform gives it.
    pub async fn sample(&self) -> Result<Evidence, Error> {
        Ok(self.quote(merkle::leaf(&[])).await?.1)
    }

    /// Sends `collateral` with all evidence from now on.
    pub fn set_collateral(&self, collateral: Collateral) {
        *self.collateral.write() = collateral;
    }

    async fn quote(&self, leaf: Digest) -> Result<(merkle::Proof, Evidence), Error> {
        let gone = || Error::Attester("its thread has ended".into());
        let (reply, answer) = oneshot::channel();
        self.requests.send((leaf, reply)).map_err(|_| gone())?;
        answer.await.map_err(|_| gone())?.map_err(Error::Attester)
    }
}

//! The signed consent of principals to what only they may decide about a store.

use std::collections::{BTreeMap, BTreeSet};

use cloister_policy::{
    Credential, Digest, GuestPath, Hasher, Hex, Name, Policy, Principal, canonical_json,
};
use cloister_wire::Head;
use serde::{Deserialize, Serialize};

use crate::{Identity, KeyError, PeerKey, identity};

/// Bounds the signatures that a stranger can have checked.
const MAX_SIGNED: usize = 4096;

/// What one principal writes, and mails to the host.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    version: u32,
    consent: Consent,
    /// The signer's SubjectPublicKeyInfo.
    signer: Hex,
    signature: Hex,
    /// For a successor, the canonical form of the old policy, so that the host need not keep it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    old_policy: Option<String>,
}

/// What is agreed to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Consent {
    /// The policy `new` takes over the stores and the name of `old`.
    Successor { old: Digest, new: Digest },
    /// A store of `policy` goes on from `root`. The key holder must have `instead_of`.
    Root { policy: Digest, store: GuestPath, root: Head, instead_of: Head },
}

/// The approvals that a host presents. Nothing in them is known to be true.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Approvals(Vec<Approval>);

/// A policy that another has been allowed to take over from. Only [`Approvals::predecessor`] makes one.
#[derive(Debug)]
pub struct Predecessor(Policy);

/// Why approvals do not suffice.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ApprovalError {
    #[error("an approval has version {0}, which this release cannot read")]
    Version(u32),
    #[error("there are more than {MAX_SIGNED} approvals")]
    TooMany,
    #[error("an approval was altered after it was signed")]
    Altered,
    #[error("the approvals contradict each other")]
    Ambiguous,
    #[error("{0}")]
    Obstacle(String),
    #[error(
        "{needed} more of {} must approve, as principals of the {whose} {policy}",
        Name::list(missing)
    )]
    Missing { whose: &'static str, policy: Digest, needed: usize, missing: Vec<Name> },
}

impl Approval {
    const VERSION: u32 = 1;

    /// Consents to `new` taking over from `old`.
    pub fn of_successor(identity: &Identity, old: &Policy, new: &Policy) -> Result<Self, KeyError> {
        let consent = Consent::Successor { old: old.digest(), new: new.digest() };
        Ok(Self { old_policy: Some(old.canonical_form()), ..Self::sign(identity, consent)? })
    }

    /// Signs `consent`.
    pub fn sign(identity: &Identity, consent: Consent) -> Result<Self, KeyError> {
        let signer = Hex(identity.public().public_key().ok_or(KeyError::NoCertificate)?);
        let signature = Hex(identity.sign(consent.signed_form().as_ref())?);
        Ok(Self { version: Self::VERSION, consent, signer, signature, old_policy: None })
    }

    /// The principals of `policy` that `key` can approve for: by their own key, their CA's, or their
    /// recovery key.
    pub fn speakers(policy: &Policy, key: Digest) -> impl Iterator<Item = &Name> {
        let principals = policy.principals.iter();
        principals
            .filter(move |(_, principal)| keys_of(principal).any(|id| id == key))
            .map(|(name, _)| name)
    }

    /// What it claims to agree to.
    pub fn consent(&self) -> &Consent {
        &self.consent
    }
}

impl Approvals {
    /// Keeps one copy of each old policy.
    pub fn new(mut approvals: Vec<Approval>) -> Self {
        let mut seen = BTreeSet::new();
        approvals
            .iter_mut()
            .for_each(|it| drop(it.old_policy.take_if(|text| !seen.insert(Digest::of(text)))));
        Self(approvals)
    }

    /// Whether any of them is for a successor.
    pub fn name_a_successor(&self) -> bool {
        self.0.iter().any(|approval| matches!(approval.consent, Consent::Successor { .. }))
    }

    /// The policy that `new` takes over from, if the approvals name one.
    ///
    /// The principals of `new` must agree too. Otherwise anyone could write a policy of their own,
    /// fill its store, and approve it into a computation that they have no part in.
    pub fn predecessor(&self, new: &Policy) -> Result<Option<Predecessor>, ApprovalError> {
        let Some(consent @ Consent::Successor { old, .. }) = self.only(
            |consent| matches!(consent, Consent::Successor { new: it, .. } if *it == new.digest()),
        )?
        else {
            return Ok(None);
        };
        let mut texts = self.0.iter().filter_map(|approval| approval.old_policy.as_deref());
        let old = texts.find(|text| Policy::digest_of(text) == *old);
        let old = old
            .and_then(|text| Policy::from_canonical_form(text).ok())
            .ok_or(ApprovalError::Altered)?;
        if let Some(obstacle) = new.obstacle_to_succeeding(&old) {
            return Err(ApprovalError::Obstacle(obstacle));
        }
        let signers = self.signers(consent)?;
        quorum(&old, &signers, "old policy").and_then(|()| quorum(new, &signers, "new policy"))?;
        Ok(Some(Predecessor(old)))
    }

    /// The root that `store` is to go on from instead of `current`, if the approvals name one that is
    /// not among the `spent`, and the digest that it is spent under.
    pub fn root(
        &self,
        policy: &Policy,
        store: &GuestPath,
        current: Head,
        spent: &[Digest],
    ) -> Result<Option<(Head, Digest)>, ApprovalError> {
        let applies = |consent: &Consent| {
            matches!(consent, Consent::Root { policy: digest, store: path, instead_of, .. }
                if (*digest, path, *instead_of) == (policy.digest(), store, current))
                && !spent.contains(&consent.signed_form())
        };
        let Some(consent @ Consent::Root { root, .. }) = self.only(applies)? else {
            return Ok(None);
        };
        quorum(policy, &self.signers(consent)?, "policy")
            .map(|()| Some((*root, consent.signed_form())))
    }

    fn only(&self, applies: impl Fn(&Consent) -> bool) -> Result<Option<&Consent>, ApprovalError> {
        if self.0.len() > MAX_SIGNED {
            return Err(ApprovalError::TooMany);
        }
        if let Some(later) = self.0.iter().find(|approval| approval.version != Approval::VERSION) {
            return Err(ApprovalError::Version(later.version));
        }
        let mut consents = self.0.iter().map(Approval::consent).filter(|consent| applies(consent));
        let first = consents.next();
        consents.all(|other| Some(other) == first).then_some(first).ok_or(ApprovalError::Ambiguous)
    }

    fn signers(&self, consent: &Consent) -> Result<BTreeSet<Digest>, ApprovalError> {
        let signed = consent.signed_form();
        let approvals = self.0.iter().filter(|approval| approval.consent == *consent);
        let verified = approvals.map(|Approval { signer, signature, .. }| {
            identity::verify(signer, signed.as_ref(), signature).then(|| Digest::of(&**signer))
        });
        verified.collect::<Option<_>>().ok_or(ApprovalError::Altered)
    }
}

impl Predecessor {
    /// The old policy.
    pub fn policy(&self) -> &Policy {
        &self.0
    }
}

impl Consent {
    /// Too short to be anything that the same key signs in TLS.
    fn signed_form(&self) -> Digest {
        Hasher::labelled("cloister approval v1").field(canonical_json(self)).finish()
    }
}

fn keys_of(principal: &Principal) -> impl Iterator<Item = Digest> {
    let own = match &principal.credential {
        Credential::Key(id) => Some(*id),
        Credential::Ca(ca) => PeerKey::new(vec![ca.0.clone().into()]).ok().map(|key| key.id()),
    };
    own.into_iter().chain(principal.recovery)
}

/// Without principals, nobody can approve.
fn quorum(
    policy: &Policy,
    signers: &BTreeSet<Digest>,
    whose: &'static str,
) -> Result<(), ApprovalError> {
    let (agreed, missing): (BTreeMap<_, _>, BTreeMap<_, _>) = policy
        .principals
        .iter()
        .partition(|(_, principal)| keys_of(principal).any(|key| signers.contains(&key)));
    let threshold =
        policy.insecure_threshold.map_or(policy.principals.len().max(1), |it| it.get() as usize);
    match threshold.saturating_sub(agreed.len()) {
        0 => Ok(()),
        needed => Err(ApprovalError::Missing {
            whose,
            policy: policy.digest(),
            needed,
            missing: missing.into_keys().cloned().collect(),
        }),
    }
}

//! Certificate chains as platform vendors issue them, which libraries for the web's PKI refuse.
//!
//! It is the part of RFC 5280 section 6 that they need. A certificate with a critical extension
//! outside that part is refused.

pub(crate) mod der;
mod key;

use std::{cell::Cell, cmp::Reverse, collections::BTreeSet};

use cloister_policy::{Anchor, Hex};
pub use key::forget_signatures;
pub(crate) use key::{AMD, AWS, Hash, INTEL, Key, Scheme};
use x509_parser::{
    oid_registry as oid,
    prelude::{
        AlgorithmIdentifier, CertificateRevocationList, FromDer, Validity, X509Certificate,
        X509Name,
    },
    signature_algorithm::SignatureAlgorithm,
    time::ASN1Time,
};

use crate::{Malformed, Timestamp, appraisal::Verifier};

/// More than any platform needs.
const MAX_CERTIFICATES: usize = 16;
const MAX_CRLS: usize = 8;
/// Enough to try each root of a policy once. It bounds what a stranger's evidence can cost.
const MAX_SIGNATURES: u32 = 300;

/// The certificates and CRLs that came with some evidence, and the keys that are trusted.
pub(crate) struct Pool<'a> {
    pub(crate) certificates: Vec<X509Certificate<'a>>,
    crls: Vec<CertificateRevocationList<'a>>,
    anchors: Vec<(Key, Option<Validity>)>,
    signatures: Cell<u32>,
}

/// Which issuers must have a CRL among the collateral. Any that is there is checked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Crls {
    NotIssued,
    Optional,
    OfTheRoot,
    OfEveryIssuer,
}

/// Certificates from a leaf upwards, each with the key that signed it.
type Path<'p, 'a> = Vec<(&'p X509Certificate<'a>, Key)>;

/// The user's anchors, or else the policy's, or else those that are built in.
pub(crate) fn anchors(
    v: &Verifier<'_>,
    policy: Option<&BTreeSet<Anchor>>,
    built_in: &[Anchor],
) -> Vec<Anchor> {
    match (v.anchors, policy) {
        ([], Some(policy)) if !policy.is_empty() => policy.iter().cloned().collect(),
        ([], _) => built_in.to_vec(),
        (own, _) => own.to_vec(),
    }
}

/// The first of `anchors` whose own key `fits`. Where that is a certificate, it must be current.
pub(crate) fn find_pinned<'p>(
    v: &mut Verifier<'_>,
    anchors: impl IntoIterator<Item = &'p Anchor>,
    fits: impl Fn(&Key) -> bool,
) -> Result<Option<Key>, Malformed> {
    for anchor in anchors {
        let key = Key::of_anchor(anchor)?;
        if fits(&key) {
            if let Some(Validity { not_before, not_after }) = validity(anchor) {
                v.current("certificate validity", timestamp(not_before), timestamp(not_after));
            }
            return Ok(Some(key));
        }
    }
    Ok(None)
}

pub(crate) fn common_name<'n>(name: &'n X509Name<'_>) -> &'n str {
    name.iter_common_name().next().and_then(|name| name.as_str().ok()).unwrap_or_default()
}

impl<'a> Pool<'a> {
    pub(crate) fn new(
        certificates: impl IntoIterator<Item = &'a Hex>,
        crls: &'a [Hex],
        anchors: &[Anchor],
    ) -> Result<Self, Malformed> {
        let certificates: Vec<_> = certificates.into_iter().collect();
        if certificates.len() > MAX_CERTIFICATES || crls.len() > MAX_CRLS {
            return Err(Malformed("there are more than 16 certificates or 8 CRLs"));
        }
        let certificate = |der: &'a Hex| match X509Certificate::from_der(der) {
            Ok(([], it))
                if der::is_framed(der, it.tbs_certificate.as_ref(), &it.signature_value.data) =>
            {
                Ok(it)
            }
            _ => Err(Malformed("a certificate is damaged")),
        };
        let crl = |der: &'a Hex| match CertificateRevocationList::from_der(der) {
            Ok(([], it))
                if der::is_framed(der, it.tbs_cert_list.as_ref(), &it.signature_value.data) =>
            {
                Ok(it)
            }
            _ => Err(Malformed("a CRL is damaged")),
        };
        Ok(Self {
            certificates: certificates.into_iter().map(certificate).collect::<Result<_, _>>()?,
            crls: crls.iter().map(crl).collect::<Result<_, _>>()?,
            anchors: anchors
                .iter()
                .map(|anchor| Ok((Key::of_anchor(anchor)?, validity(anchor))))
                .collect::<Result<_, _>>()?,
            signatures: Cell::new(0),
        })
    }

    /// The certificates that are not those of a CA.
    pub(crate) fn leaves(&self) -> impl Iterator<Item = &X509Certificate<'a>> + Clone {
        self.newest_first().filter(|certificate| !certificate.is_ca())
    }

    /// An old certificate for the same key may have come along with its successor.
    fn newest_first(&self) -> impl Iterator<Item = &X509Certificate<'a>> + Clone {
        let mut all: Vec<_> = self.certificates.iter().collect();
        all.sort_by_key(|certificate| Reverse(certificate.validity().not_after));
        all.into_iter()
    }

    /// Checks that `leaf` may sign, and leads to an anchor through certificates that are current and
    /// not revoked. Returns how many certificates that takes, or 0.
    pub(crate) fn check_chain(
        &self,
        v: &mut Verifier<'_>,
        leaf: &X509Certificate<'a>,
        crls: Crls,
    ) -> usize {
        let expected = "a chain to a trusted root";
        let may_sign = leaf
            .key_usage()
            .is_ok_and(|usage| usage.is_none_or(|usage| usage.value.digital_signature()));
        let path = match self.path(leaf) {
            Ok(path) if may_sign && !leaf.is_ca() => path,
            other => {
                let fault = other
                    .err()
                    .unwrap_or_else(|| format!("`{}` is not for signing", leaf.subject()));
                v.check("certificate chain", false, expected, fault);
                return 0;
            }
        };
        let issuers = path.iter().map(|(certificate, _)| common_name(certificate.issuer()));
        let names: Vec<_> = [common_name(leaf.subject())]
            .into_iter()
            .chain(issuers)
            .filter(|name| !name.is_empty())
            .collect();
        v.check("certificate chain", true, expected, names.join(" < "));

        let roots =
            self.anchors.iter().filter(|(key, _)| path.last().is_some_and(|(_, top)| top == key));
        let root =
            roots.filter_map(|(_, period)| period.as_ref()).max_by_key(|period| period.not_after);
        let periods = path.iter().map(|(certificate, _)| certificate.validity()).chain(root);
        let from = periods
            .clone()
            .map(|period| period.not_before)
            .max()
            .unwrap_or(leaf.validity().not_before);
        let until =
            periods.map(|period| period.not_after).min().unwrap_or(leaf.validity().not_after);
        v.current("certificate validity", timestamp(from), timestamp(until));

        for (index, (certificate, issuer)) in
            path.iter().enumerate().filter(|_| crls != Crls::NotIssued)
        {
            let is_top = index + 1 == path.len();
            self.check_revocation(
                v,
                certificate,
                issuer,
                crls == Crls::OfEveryIssuer || (crls == Crls::OfTheRoot && is_top),
            );
        }
        path.len()
    }

    /// The names of any certificates that no anchor vouches for, whatever their dates.
    pub(crate) fn strays(&self) -> Vec<String> {
        self.certificates.iter().filter_map(|certificate| self.path(certificate).err()).collect()
    }

    fn path<'p>(&'p self, leaf: &'p X509Certificate<'a>) -> Result<Path<'p, 'a>, String> {
        let (mut path, mut current) = (Path::new(), leaf);
        while path.len() < 6 {
            let (scheme, message, signature) = signed_parts(current)?;
            let may_issue = |issuer: &&X509Certificate<'a>| {
                let constraints =
                    issuer.basic_constraints().ok().flatten().map(|extension| extension.value);
                issuer.subject().as_raw() == current.issuer().as_raw()
                    && issuer.subject().as_raw() != issuer.issuer().as_raw()
                    && constraints.is_some_and(|it| {
                        it.ca
                            && it.path_len_constraint.is_none_or(|most| path.len() <= most as usize)
                    })
                    && issuer
                        .key_usage()
                        .is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()))
            };
            let issuers = self.newest_first().filter(may_issue);
            let issuers = issuers
                .filter_map(|issuer| Some((Some(issuer), Key::of(issuer.public_key()).ok()?)));
            let candidates: Vec<_> =
                issuers.chain(self.anchors.iter().map(|(key, _)| (None, key.clone()))).collect();
            let signer = (candidates
                .iter()
                .find(|(_, key)| key.is_known_to_endorse(scheme, message, signature)))
            .or_else(|| {
                candidates
                    .iter()
                    .take_while(|_| {
                        self.signatures.replace(self.signatures.get() + 1) < MAX_SIGNATURES
                    })
                    .find(|(_, key)| key.endorses(scheme, message, signature))
            });
            let Some((issuer, key)) = signer else {
                return Err(format!(
                    "no trusted key signed `{}` as `{}`",
                    common_name(current.subject()),
                    current.issuer()
                ));
            };
            path.push((current, key.clone()));
            match issuer {
                Some(issuer) if self.anchors.iter().all(|(anchor, _)| anchor != key) => {
                    current = issuer
                }
                _ => return Ok(path),
            }
        }
        Err("the chain is too long".into())
    }

    fn check_revocation(
        &self,
        v: &mut Verifier<'_>,
        certificate: &X509Certificate<'a>,
        issuer: &Key,
        required: bool,
    ) {
        let issuer_name = common_name(certificate.issuer());
        let expected = format!("not revoked by {issuer_name}");
        let mut lists = self
            .crls
            .iter()
            .filter(|crl| crl.issuer().as_raw() == certificate.issuer().as_raw())
            .peekable();
        if lists.peek().is_none() {
            return match required {
                true => v.check("revocation", false, expected, "its CRL is missing"),
                false => v.skip("revocation", expected, "no CRL was given"),
            };
        }
        let (mut periods, mut revoked) = (Vec::new(), false);
        for crl in lists {
            let signed_by_issuer = |scheme| {
                issuer.endorses(scheme, crl.tbs_cert_list.as_ref(), &crl.signature_value.data)
            };
            match crl
                .next_update()
                .filter(|_| scheme(&crl.tbs_cert_list.signature).is_some_and(signed_by_issuer))
            {
                Some(next_update) => {
                    periods.push((timestamp(crl.last_update()), timestamp(next_update)))
                }
                None => {
                    return v.check(
                        "revocation",
                        false,
                        expected,
                        "its CRL is not validly signed and dated",
                    );
                }
            }
            revoked |= crl
                .iter_revoked_certificates()
                .any(|entry| entry.user_certificate == certificate.serial);
        }
        // Every list can revoke, and one has to be current.
        let at = v.claims.at;
        if let Some((from, until)) =
            periods.into_iter().max_by_key(|(from, until)| (*from <= at && at <= *until, *until))
        {
            v.current("CRL validity", from, until);
        }
        v.check("revocation", !revoked, expected, if revoked { "revoked" } else { "not revoked" });
    }
}

/// Refuses what cannot be judged: a weak algorithm, or a critical extension that is not understood.
fn signed_parts<'c>(
    certificate: &'c X509Certificate<'_>,
) -> Result<(Scheme, &'c [u8], &'c [u8]), String> {
    const UNDERSTOOD: [oid::Oid<'static>; 4] = [
        oid::OID_X509_EXT_BASIC_CONSTRAINTS,
        oid::OID_X509_EXT_KEY_USAGE,
        oid::OID_X509_EXT_EXTENDED_KEY_USAGE,
        oid::OID_X509_EXT_SUBJECT_ALT_NAME,
    ];
    let name = common_name(certificate.subject());
    if let Some(extension) =
        certificate.extensions().iter().find(|it| it.critical && !UNDERSTOOD.contains(&it.oid))
    {
        return Err(format!("`{name}` has the critical extension {}", extension.oid));
    }
    let scheme = scheme(&certificate.signature).ok_or_else(|| {
        format!("`{name}` is signed with SHA-1, or an algorithm that is not known")
    })?;
    Ok((scheme, certificate.tbs_certificate.as_ref(), &certificate.signature_value.data))
}

fn scheme(inner: &AlgorithmIdentifier<'_>) -> Option<Scheme> {
    let known = [
        (oid::OID_SIG_ECDSA_WITH_SHA256, Scheme::EcdsaDer(Hash::Sha256)),
        (oid::OID_SIG_ECDSA_WITH_SHA384, Scheme::EcdsaDer(Hash::Sha384)),
        (oid::OID_SIG_ECDSA_WITH_SHA512, Scheme::EcdsaDer(Hash::Sha512)),
        (oid::OID_PKCS1_SHA256WITHRSA, Scheme::Pkcs1(Hash::Sha256)),
        (oid::OID_PKCS1_SHA384WITHRSA, Scheme::Pkcs1(Hash::Sha384)),
        (oid::OID_PKCS1_SHA512WITHRSA, Scheme::Pkcs1(Hash::Sha512)),
        (oid::OID_NIST_HASH_SHA256, Scheme::Pss(Hash::Sha256)),
        (oid::OID_NIST_HASH_SHA384, Scheme::Pss(Hash::Sha384)),
    ];
    let algorithm = match SignatureAlgorithm::try_from(inner) {
        Ok(SignatureAlgorithm::RSASSA_PSS(parameters)) => {
            parameters.hash_algorithm_oid().to_owned()
        }
        _ => inner.algorithm.to_owned(),
    };
    known.into_iter().find(|(oid, _)| *oid == algorithm).map(|(_, scheme)| scheme)
}

fn validity(anchor: &Anchor) -> Option<Validity> {
    match anchor {
        Anchor::Certificate(der) => {
            Some(X509Certificate::from_der(&der.0).ok()?.1.validity().clone())
        }
        Anchor::PublicKey(_) => None,
    }
}

fn timestamp(time: ASN1Time) -> Timestamp {
    Timestamp::from_unix(time.timestamp().try_into().unwrap_or(0))
}

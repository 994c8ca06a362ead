//! Certificate chains as platform vendors issue them, which libraries for the web's PKI refuse.
//!
//! It is the part of RFC 5280 section 6 that they need. A certificate with a critical extension
//! outside that part is refused.

mod key;

use std::collections::BTreeSet;

use cloister_policy::{Anchor, Hex};
pub use key::forget_signatures;
pub(crate) use key::{AMD, AWS, Hash, INTEL, Key, Scheme};
use x509_parser::{
    oid_registry as oid,
    prelude::{AlgorithmIdentifier, CertificateRevocationList, FromDer, X509Certificate, X509Name},
    signature_algorithm::SignatureAlgorithm,
    time::ASN1Time,
};

use crate::{Malformed, Timestamp, appraisal::Verifier};

/// More than any platform needs. They bound the signatures that one piece of evidence can cost.
const MAX_CERTIFICATES: usize = 16;
const MAX_CRLS: usize = 8;

/// The certificates and CRLs that came with some evidence, and the keys that are trusted.
pub(crate) struct Pool<'a> {
    pub(crate) certificates: Vec<X509Certificate<'a>>,
    crls: Vec<CertificateRevocationList<'a>>,
    anchors: Vec<Key>,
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
    let choices =
        [v.anchors.to_vec(), policy.into_iter().flatten().cloned().collect(), built_in.to_vec()];
    choices.into_iter().find(|anchors| !anchors.is_empty()).unwrap_or_default()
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
                if is_framed(der, it.tbs_certificate.as_ref(), &it.signature_value.data) =>
            {
                Ok(it)
            }
            _ => Err(Malformed("a certificate is damaged")),
        };
        let crl = |der: &'a Hex| match CertificateRevocationList::from_der(der) {
            Ok(([], it)) if is_framed(der, it.tbs_cert_list.as_ref(), &it.signature_value.data) => {
                Ok(it)
            }
            _ => Err(Malformed("a CRL is damaged")),
        };
        Ok(Self {
            certificates: certificates.into_iter().map(certificate).collect::<Result<_, _>>()?,
            crls: crls.iter().map(crl).collect::<Result<_, _>>()?,
            anchors: anchors.iter().map(Key::of_anchor).collect::<Result<_, _>>()?,
        })
    }

    /// The certificates that are not those of a CA.
    pub(crate) fn leaves(&self) -> impl Iterator<Item = &X509Certificate<'a>> + Clone {
        self.certificates.iter().filter(|certificate| !certificate.is_ca())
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

        let periods = path.iter().map(|(certificate, _)| certificate.validity());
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
            let issuers = self.certificates.iter().filter(may_issue);
            let issuers = issuers
                .filter_map(|issuer| Some((Some(issuer), Key::of(issuer.public_key()).ok()?)));
            let candidates: Vec<_> =
                issuers.chain(self.anchors.iter().map(|key| (None, key.clone()))).collect();
            let signer = (candidates
                .iter()
                .find(|(_, key)| key.is_known_to_endorse(scheme, message, signature)))
            .or_else(|| {
                candidates.iter().find(|(_, key)| key.endorses(scheme, message, signature))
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
                Some(issuer) if !self.anchors.contains(key) => current = issuer,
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
        for crl in lists {
            let scheme = scheme(&crl.tbs_cert_list.signature);
            let genuine = scheme.is_some_and(|scheme| {
                issuer.endorses(scheme, crl.tbs_cert_list.as_ref(), &crl.signature_value.data)
            });
            let (true, Some(next_update)) = (genuine, crl.next_update()) else {
                v.check("revocation", false, &expected, "its CRL is not validly signed and dated");
                continue;
            };
            v.current("CRL validity", timestamp(crl.last_update()), timestamp(next_update));
            let revoked = crl
                .iter_revoked_certificates()
                .any(|entry| entry.user_certificate == certificate.serial);
            v.check(
                "revocation",
                !revoked,
                &expected,
                if revoked { "revoked" } else { "not revoked" },
            );
        }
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

/// Whether `der` is exactly the signed part, a copy of its algorithm and the signature. The parser
/// lets much of that framing vary, and no signature covers it.
fn is_framed(der: &[u8], signed: &[u8], signature: &[u8]) -> bool {
    let header = |tag: u8, len: usize| match u8::try_from(len) {
        Ok(short @ ..128) => vec![tag, short],
        _ => {
            let digits = &len.to_be_bytes()[len.leading_zeros() as usize / 8..];
            [&[tag, 0x80 | digits.len() as u8], digits].concat()
        }
    };
    let content = (2..6).find_map(|len| {
        der.strip_prefix(&header(0x30, der.len().checked_sub(len)?)[..])
            .filter(|rest| rest.len() + len == der.len())
    });
    let bit_string = [&header(0x03, signature.len() + 1), &[0][..], signature].concat();
    let algorithm =
        content.and_then(|content| content.strip_prefix(signed)?.strip_suffix(&bit_string[..]));
    algorithm.is_some_and(|algorithm| {
        !algorithm.is_empty() && signed.windows(algorithm.len()).take(64).any(|it| it == algorithm)
    })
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

fn timestamp(time: ASN1Time) -> Timestamp {
    Timestamp::from_unix(time.timestamp().try_into().unwrap_or(0))
}

//! The root key, which signs only working keys and so can be kept offline, and the working key,
//! which signs certificates.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use cloister_attest::{Salt, Timestamp};
use cloister_channel::{Acceptor, Identity, PeerKey};
use cloister_policy::{Digest, Hex};
use cloister_wire::{AUTHORITY_NAME, Grant};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SubjectPublicKeyInfo,
};
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::{
    Error,
    custody::Secret,
    files::{read, write},
};

const DAY: u64 = 24 * 60 * 60;
const ROOT_LIFETIME: Duration = Duration::from_secs(20 * 365 * DAY);
/// How long a working key lasts, unless its operator says otherwise.
pub const WORKING_LIFETIME: Duration = Duration::from_secs(30 * DAY);
/// How far behind a client's clock may be.
const SKEW: u64 = 5 * 60;

pub(crate) const ROOT_KEY: &str = "root.key";
const ROOT_CERTIFICATE: &str = "root.crt";
/// The key and its certificate in one file, so that they are replaced in one step.
pub(crate) const WORKING: &str = "working.pem";

/// The directory that an authority keeps its keys and its audit log in.
#[derive(Clone, Debug)]
pub struct State(pub PathBuf);

pub(crate) struct WorkingKey {
    pub(crate) root: Digest,
    pub(crate) id: Digest,
    pub(crate) from: Timestamp,
    pub(crate) until: Timestamp,
    /// Answers as the authority, with a chain up to the root.
    pub(crate) acceptor: Acceptor,
    issuer: Issuer<'static, KeyPair>,
    certificate: Vec<u8>,
}

impl State {
    /// Makes a root key and a first working key, and returns the root's id. It replaces nothing.
    pub fn init(&self, now: Timestamp) -> Result<Digest, Error> {
        fs::create_dir_all(&self.0).map_err(Error::at(&self.0))?;
        let key = KeyPair::generate()?;
        let certificate = ca("root", &key, 1, now, ROOT_LIFETIME).self_signed(&key)?;
        // The certificate comes first, since a root key that is kept elsewhere leaves only that here.
        self.write_root_certificate(&certificate.pem())?;
        write(&self.0.join(ROOT_KEY), key.serialize_pem(), false)?;
        Secret::of(self)?;
        self.rotate(None, now, WORKING_LIFETIME)?;
        Ok(id_of(&key))
    }

    /// The file that stock clients are given to trust.
    pub fn root_certificate(&self) -> PathBuf {
        self.0.join(ROOT_CERTIFICATE)
    }

    /// Whether the root key is here, so that the working key can be renewed unattended.
    pub fn has_root_key(&self) -> bool {
        self.0.join(ROOT_KEY).exists()
    }

    /// Replaces the working key, and returns the new one's id. What the old one signed stays valid.
    pub fn rotate(
        &self,
        root_key: Option<&Path>,
        now: Timestamp,
        lifetime: Duration,
    ) -> Result<Digest, Error> {
        let path = root_key.map_or_else(|| self.0.join(ROOT_KEY), Path::to_owned);
        let root_key =
            KeyPair::from_pem(&read(&path)?).map_err(|_| Error::Damaged(path.clone()))?;
        let (root, root_id) = self.root()?;
        if id_of(&root_key) != root_id {
            return Err(Error::Foreign(path));
        }
        let key = KeyPair::generate()?;
        let issuer = Issuer::from_ca_cert_der(&root.into(), root_key)?;
        let certificate = ca("working key", &key, 0, now, lifetime).signed_by(&key, &issuer)?;
        write(&self.0.join(WORKING), key.serialize_pem() + &certificate.pem(), true)?;
        Ok(id_of(&key))
    }

    pub(crate) fn write_root_certificate(&self, pem: &str) -> Result<(), Error> {
        write(&self.root_certificate(), pem, false)?;
        #[cfg(unix)]
        fs::set_permissions(
            self.root_certificate(),
            std::os::unix::fs::PermissionsExt::from_mode(0o644),
        )
        .map_err(Error::at(&self.0))?;
        Ok(())
    }

    /// The text of the working key's file, which tells whether it has been replaced.
    pub(crate) fn working_text(&self) -> Result<String, Error> {
        read(&self.0.join(WORKING))
    }

    pub(crate) fn working_key(&self, text: &str) -> Result<WorkingKey, Error> {
        let ((root, root_id), path) = (self.root()?, self.0.join(WORKING));
        let damaged = || Error::Damaged(path.clone());
        let [key, certificate] = <[_; 2]>::try_from(pem::parse_many(text).map_err(|_| damaged())?)
            .map_err(|_| damaged())?;
        let (key, certificate) = (
            KeyPair::try_from(key.contents()).map_err(|_| damaged())?,
            certificate.into_contents(),
        );
        let validity =
            X509Certificate::from_der(&certificate).map_err(|_| damaged())?.1.validity.clone();
        let [from, until] = [validity.not_before, validity.not_after]
            .map(|time| Timestamp::from_unix(time.timestamp().max(0) as u64));
        let (id, issuer) =
            (id_of(&key), Issuer::from_ca_cert_der(&certificate.as_slice().into(), key)?);

        let tls_key = KeyPair::generate()?;
        let own = server(&[AUTHORITY_NAME.into()], "Cloister authority", from, until)?
            .signed_by(&tls_key, &issuer)?;
        let identity = Identity::from_pem(&tls_key.serialize_pem(), Some(&own.pem()));
        let identity = identity
            .and_then(|it| it.with_chain([own.der().to_vec(), certificate.clone(), root]))
            .map_err(|_| damaged())?;
        if !identity.public().is_certified(root_id, AUTHORITY_NAME, until) {
            return Err(Error::Foreign(path));
        }
        Ok(WorkingKey {
            root: root_id,
            id,
            from,
            until,
            acceptor: Acceptor::new(&identity),
            issuer,
            certificate,
        })
    }

    fn root(&self) -> Result<(Vec<u8>, Digest), Error> {
        let path = self.root_certificate();
        let text = read(&path)?;
        let root = pem::parse(&text).ok().zip(PeerKey::from_pem(&text).ok());
        root.map(|(block, key)| (block.into_contents(), key.id())).ok_or(Error::Damaged(path))
    }
}

impl WorkingKey {
    /// A certificate for `names` and the SubjectPublicKeyInfo `key`, and its serial number.
    pub(crate) fn certify(
        &self,
        key: &[u8],
        names: &[String],
        now: Timestamp,
        lifetime: Duration,
    ) -> Result<(Grant, Hex), Error> {
        if !(self.from..self.until).contains(&now) {
            return Err(Error::Expired(now));
        }
        let until = after(now, lifetime).min(self.until);
        let params = server(names, "Cloister isolate", backdated(now), until)?;
        let serial =
            Hex(params.serial_number.iter().flat_map(rcgen::SerialNumber::to_bytes).collect());
        let certificate = params.signed_by(&SubjectPublicKeyInfo::from_der(key)?, &self.issuer)?;
        let chain = vec![certificate.der().as_ref().into(), Hex(self.certificate.clone())];
        Ok((Grant { chain, time: now, until }, serial))
    }

    /// Whether half of its life is over.
    pub(crate) fn is_due(&self, now: Timestamp) -> bool {
        now.unix() > (self.from.unix() + SKEW).midpoint(self.until.unix())
    }
}

fn ca(
    role: &str,
    key: &KeyPair,
    below: u8,
    now: Timestamp,
    lifetime: Duration,
) -> CertificateParams {
    let name = format!("Cloister authority {role} {}", Hex::from(&id_of(key).0[..8]));
    let mut params = dated(&name, backdated(now), after(now, lifetime));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(below));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn server(
    dns_names: &[String],
    common_name: &str,
    from: Timestamp,
    until: Timestamp,
) -> Result<CertificateParams, Error> {
    let mut params = dated(common_name, from, until);
    params.subject_alt_names = dns_names
        .iter()
        .map(|name| name.as_str().try_into().map(rcgen::SanType::DnsName))
        .collect::<Result<_, _>>()?;
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    Ok(params)
}

fn dated(common_name: &str, from: Timestamp, until: Timestamp) -> CertificateParams {
    let mut params = CertificateParams::default();
    [params.not_before, params.not_after] = [from, until]
        .map(|time| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(time.unix()));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.serial_number = Some([&[1], &Salt::random().0[..16]].concat().into());
    params.use_authority_key_identifier_extension = true;
    params
}

fn after(now: Timestamp, lifetime: Duration) -> Timestamp {
    Timestamp::from_unix(now.unix().saturating_add(lifetime.as_secs()))
}

fn backdated(now: Timestamp) -> Timestamp {
    Timestamp::from_unix(now.unix().saturating_sub(SKEW))
}

fn id_of(key: &KeyPair) -> Digest {
    Digest::of(key.subject_public_key_info())
}

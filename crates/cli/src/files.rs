//! The user's own files: policies, keys and what commands write.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    path::Path,
};

use cloister_channel::{Identity, Roster};
use cloister_policy::{Certificate, MAX_TEXT_LEN, Policy};
use serde::de::DeserializeOwned;

use crate::{args::Common, failure::Failure};

const MAX_KEY_LEN: u64 = 1 << 20;
const MAX_EVIDENCE_LEN: u64 = 16 << 20;
const MAX_RECORD_LEN: u64 = 1 << 30;
/// As much as a 32-bit module can be.
const MAX_PROGRAM_LEN: u64 = 1 << 32;

/// Who may read a new file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    Anyone,
    OwnerAlone,
}

pub(crate) fn policy_text(path: &Path) -> Result<String, Failure> {
    if !path.exists() {
        let failure = Failure::usage(format_args!("there is no policy at {}", path.display()));
        return Err(failure.help("name it with --policy, or start one with `cloister init`"));
    }
    text(path, MAX_TEXT_LEN as u64)
}

pub(crate) fn policy_and_text(path: &Path) -> Result<(Policy, String), Failure> {
    let text = policy_text(path)?;
    Ok((Policy::parse(&text).map_err(|error| Failure::in_policy(path, &error))?, text))
}

pub(crate) fn policy(path: &Path) -> Result<Policy, Failure> {
    Ok(policy_and_text(path)?.0)
}

pub(crate) fn pem(path: &Path) -> Result<String, Failure> {
    text(path, MAX_KEY_LEN)
}

pub(crate) fn certificates(path: &Path) -> Result<Vec<Certificate>, Failure> {
    const END: &str = "-----END CERTIFICATE-----";
    let found: Result<Vec<_>, _> = pem(path)?
        .split_inclusive(END)
        .filter(|part| part.ends_with(END))
        .map(str::parse)
        .collect();
    found.ok().filter(|all| !all.is_empty()).ok_or_else(|| {
        Failure::usage(format_args!("{} does not hold only certificates", path.display()))
            .help("give the CA's certificate, in PEM")
    })
}

pub(crate) fn key(path: &Path, certificate: Option<&Path>) -> Result<Identity, Failure> {
    Identity::from_pem(&pem(path)?, certificate.map(pem).transpose()?.as_deref()).map_err(|error| {
        let with = certificate.map(|path| format!(" with {}", path.display())).unwrap_or_default();
        Failure::usage(format_args!("{}{with} cannot be used: {error}", path.display()))
            .help("give the .key file that `cloister keygen` wrote")
    })
}

pub(crate) fn key_path(common: &Common) -> Result<&Path, Failure> {
    let missing =
        || Failure::usage("no key was given").help("pass --key NAME.key, or set CLOISTER_KEY");
    common.key.as_deref().ok_or_else(missing)
}

/// The user's key. The certificate beside it matters only if the policy does not name the key.
pub(crate) fn identity(common: &Common, policy: &Policy) -> Result<Identity, Failure> {
    let path = key_path(common)?;
    let identity = key(path, common.certificate.as_deref())?;
    let beside = path.with_extension("crt");
    let is_named = Roster::of(policy)
        .identify(&identity.public(), std::time::SystemTime::now().into())
        .is_some();
    match common.certificate.is_none() && !is_named && beside.exists() {
        true => key(path, Some(&beside)),
        false => Ok(identity),
    }
}

pub(crate) fn evidence(path: &Path) -> Result<Vec<u8>, Failure> {
    bytes(path, MAX_EVIDENCE_LEN)
}

pub(crate) fn program(path: &Path) -> Result<Vec<u8>, Failure> {
    bytes(path, MAX_PROGRAM_LEN)
}

/// `invalid` words the failure of a file that is there but is not a `T`.
pub(crate) fn json<T: DeserializeOwned>(
    path: &Path,
    invalid: impl FnOnce(serde_json::Error) -> Failure,
) -> Result<T, Failure> {
    serde_json::from_str(text(path, MAX_RECORD_LEN)?.trim_start_matches('\u{feff}'))
        .map_err(invalid)
}

/// Never replaces a file.
pub(crate) fn create(path: &Path, content: &str, audience: Audience) -> Result<(), Failure> {
    let created =
        staged(path, content, audience).and_then(|file| Ok(file.persist_noclobber(path)?));
    created.map(drop).map_err(|error| unwritable(path, &error))
}

/// Replaces a file in one step, through any link, and keeps its permissions.
pub(crate) fn replace(path: &Path, content: &str, audience: Audience) -> Result<(), Failure> {
    let real = path.canonicalize().unwrap_or_else(|_| path.into());
    let replaced = match real.metadata() {
        // A pipe or a device is written, not replaced.
        Ok(old) if !old.is_file() => fs::write(&real, content),
        old => staged(&real, content, audience).and_then(|file| {
            if let (Ok(old), Audience::Anyone) = (old, audience) {
                file.as_file().set_permissions(old.permissions())?;
            }
            Ok(file.persist(&real).map(drop)?)
        }),
    };
    replaced.map_err(|error| unwritable(path, &error))
}

/// Fails now if [`replace`] would fail later, when something would be lost.
pub(crate) fn check_writable(path: &Path) -> Result<(), Failure> {
    match path.metadata() {
        Ok(old) if old.is_dir() => Err(ErrorKind::IsADirectory.into()),
        Ok(old) if !old.is_file() => Ok(()),
        _ => staged(path, "", Audience::OwnerAlone).map(drop),
    }
    .map_err(|error| unwritable(path, &error))
}

pub(crate) fn check_absent(path: &Path) -> Result<(), Failure> {
    match path.symlink_metadata() {
        Ok(_) => Err(unwritable(path, &ErrorKind::AlreadyExists.into())),
        Err(_) => Ok(()),
    }
}

#[cfg_attr(not(unix), expect(unused_variables, unused_mut))]
fn staged(path: &Path, content: &str, audience: Audience) -> io::Result<tempfile::NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    if audience == Audience::Anyone {
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    }
    let mut file = builder.tempfile_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(content.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn unwritable(path: &Path, error: &io::Error) -> Failure {
    match error.kind() {
        ErrorKind::AlreadyExists => {
            Failure::other(format_args!("{} already exists, and is left as it is", path.display()))
                .help("choose another name, or move it away")
        }
        kind => Failure::other(format_args!("cannot write {}: {kind}", path.display()))
            .help("check that its directory exists and that you may write there"),
    }
}

fn text(path: &Path, limit: u64) -> Result<String, Failure> {
    String::from_utf8(bytes(path, limit)?).map_err(|_| {
        Failure::usage(format_args!("{} is not UTF-8 text", path.display()))
            .help("save it as UTF-8")
    })
}

fn bytes(path: &Path, limit: u64) -> Result<Vec<u8>, Failure> {
    let unusable = |why: &dyn std::fmt::Display| {
        Failure::usage(format_args!("cannot read {}: {why}", path.display()))
            .help("check that this is the file you mean")
    };
    let file = File::open(path).map_err(|error| unusable(&error))?;
    let len = file.metadata().map_or(0, |metadata| metadata.len());
    let mut bytes = Vec::with_capacity(len.min(limit) as usize + 1);
    if len <= limit {
        file.take(limit + 1).read_to_end(&mut bytes).map_err(|error| unusable(&error))?;
    }
    match len.max(bytes.len() as u64) > limit {
        true => Err(unusable(&format_args!(
            "it is over the limit of {}",
            cloister_policy::Bytes(limit)
        ))),
        false => Ok(bytes),
    }
}

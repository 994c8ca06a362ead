//! Fetches collateral from version 4 of Intel's Provisioning Certification Service and version 1 of
//! AMD's Key Distribution Service, or from a mirror of them.
//!
//! Both limit how often they may be asked, so every answer is kept on disk and is used again while it
//! is fresh, or whenever no better one can be had.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use cloister_attest::{Collateral, Evidence, Finding, Signed, Timestamp, Wanted};
use cloister_policy::{Digest, Hex};
use serde::Deserialize;
use serde_json::value::RawValue;
use ureq::{Agent, http::Response, tls::TlsConfig};

const INTEL: &str = "https://api.trustedservices.intel.com";
const INTEL_ROOT_CRL: &str = "https://certificates.trustedservices.intel.com/IntelSGXRootCA.der";
const AMD: &str = "https://kdsintf.amd.com";

/// Certificates do not change, and AMD's service is at its strictest about them.
const CERTIFICATE_AGE: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const DOUBTFUL_AGE: Duration = Duration::from_secs(10 * 60);
const ATTEMPTS: u32 = 4;
const USUAL_WAIT: u64 = 10;
const LONGEST_WAIT: u64 = 60;
const MAX_ANSWER_LEN: u64 = 256 << 10;

/// Where collateral comes from, and where it is kept.
#[derive(Clone, Debug)]
pub struct Fetcher {
    /// A directory for the answers.
    pub cache: PathBuf,
    /// A server with the vendors' paths, such as Intel's PCCS, to ask in their place.
    pub mirror: Option<String>,
    /// How old a revocation list or a TCB verdict may get before it is fetched again.
    pub max_age: Duration,
}

/// What an answer holds.
#[derive(Clone, Copy)]
enum Kind {
    Certificates,
    Crl,
    TcbInfo,
    QeIdentity,
}

#[derive(Deserialize)]
struct IntelAnswer<'a> {
    /// Kept as it was sent, since the signature covers those bytes.
    #[serde(borrow, rename = "tcbInfo", alias = "enclaveIdentity")]
    body: &'a RawValue,
    signature: Hex,
}

impl Fetcher {
    /// What `sample` needs and does not have. With `in_doubt`, what was kept has proved
    /// expired or unsound, and is fetched again sooner. `warn` hears when an old answer has to do.
    pub fn fetch(
        &self,
        sample: &Evidence,
        in_doubt: bool,
        warn: &dyn Fn(&str),
    ) -> Result<Collateral, String> {
        let all = |items: &[(String, Kind)]| {
            items.iter().try_fold(Collateral::default(), |mut all, (url, kind)| {
                all.merge(&self.item(url, *kind, in_doubt, warn)?);
                Ok::<_, String>(all)
            })
        };
        let base = |vendor| self.mirror.as_deref().unwrap_or(vendor).trim_end_matches('/');
        match sample.wanted().map_err(|fault| fault.to_string())? {
            None => Ok(Collateral::default()),
            Some(Wanted::Intel { tee, fmspc, ca }) => {
                let api = |tee: &str, path: &str| {
                    format!("{}/{tee}/certification/v4/{path}", base(INTEL))
                };
                let root_crl = if self.mirror.is_some() {
                    api("sgx", "rootcacrl")
                } else {
                    INTEL_ROOT_CRL.into()
                };
                all(&[
                    (api(tee, &format!("tcb?fmspc={fmspc}")), Kind::TcbInfo),
                    (api(tee, "qe/identity"), Kind::QeIdentity),
                    (api("sgx", &format!("pckcrl?ca={ca}&encoding=der")), Kind::Crl),
                    (root_crl, Kind::Crl),
                ])
            }
            Some(Wanted::Amd { products, key, vcek }) => {
                let mut result = Err(String::new());
                for product in products {
                    let api = |path: &str| format!("{}/{key}/v1/{product}/{path}", base(AMD));
                    let certificates = vcek
                        .iter()
                        .map(String::as_str)
                        .chain(["cert_chain"])
                        .map(|path| (api(path), Kind::Certificates));
                    result =
                        all(&certificates.chain([(api("crl"), Kind::Crl)]).collect::<Vec<_>>());
                    if result.as_ref().is_ok_and(|collateral| fits(sample, collateral)) {
                        break;
                    }
                }
                result
            }
        }
    }

    fn item(
        &self,
        url: &str,
        kind: Kind,
        in_doubt: bool,
        warn: &dyn Fn(&str),
    ) -> Result<Collateral, String> {
        let path = self.cache.join(format!("{}.json", Hex::from(Digest::of(url).as_ref())));
        let kept = fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let age = path
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        let max_age =
            if matches!(kind, Kind::Certificates) { CERTIFICATE_AGE } else { self.max_age };
        let max_age = if in_doubt { max_age.min(DOUBTFUL_AGE) } else { max_age };
        let kept = match kept {
            Some(fresh) if age.is_some_and(|age| age < max_age) => return Ok(fresh),
            kept => kept,
        };

        // With an answer in hand there is no need to wait out a rate limit.
        let fetched = download(url, if kept.is_some() { 1 } else { ATTEMPTS })
            .and_then(|response| read(response, kind));
        match (fetched, kept) {
            (Ok(fresh), _) => {
                self.keep(&path, &fresh).unwrap_or_else(|error| {
                    warn(&format!("collateral cannot be kept in {}: {error}", self.cache.display()))
                });
                Ok(fresh)
            }
            (Err(reason), Some(old)) => {
                warn(&format!("{url} could not be renewed, so the last answer is used: {reason}"));
                Ok(old)
            }
            (Err(reason), None) => Err(format!("{url}: {reason}")),
        }
    }

    fn keep(&self, path: &Path, item: &Collateral) -> std::io::Result<()> {
        fs::create_dir_all(&self.cache)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.cache)?;
        file.write_all(&serde_json::to_vec(item)?)?;
        Ok(file.persist(path).map(drop)?)
    }
}

/// Whether `collateral` has the key that signed `sample`.
fn fits(sample: &Evidence, collateral: &Collateral) -> bool {
    let mut evidence = sample.clone();
    evidence.collateral.merge(collateral);
    let appraisal = evidence.inspect(None, &[], Timestamp::from_unix(0));
    appraisal
        .checks()
        .iter()
        .find(|check| check.name == "signature")
        .is_some_and(|check| check.result == Finding::Pass)
}

fn download(url: &str, attempts: u32) -> Result<Response<ureq::Body>, String> {
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ));
    let config = Agent::config_builder()
        .http_status_as_error(false)
        .timeout_global(Some(Duration::from_secs(30)));
    let agent: Agent = config.tls_config(tls.build()).build().into();
    let mut attempt = 1;
    loop {
        let response = agent.get(url).call().map_err(|error| error.to_string())?;
        let wait = header(&response, &["retry-after"])
            .and_then(|seconds| seconds.parse().ok())
            .unwrap_or(USUAL_WAIT);
        match response.status().as_u16() {
            200 => return Ok(response),
            429 | 503 if attempt < attempts && wait <= LONGEST_WAIT => {
                thread::sleep(Duration::from_secs(wait))
            }
            _ => return Err(format!("it answered {}", response.status())),
        }
        attempt += 1;
    }
}

/// Refuses what does not parse, so that an error page never replaces a good answer.
fn read(mut response: Response<ureq::Body>, kind: Kind) -> Result<Collateral, String> {
    let body = response
        .body_mut()
        .with_config()
        .limit(MAX_ANSWER_LEN)
        .read_to_vec()
        .map_err(|error| error.to_string())?;
    let mut item = Collateral::default();
    let signed = |item: &mut Collateral, chain_headers: &[&str]| {
        let chain = header(&response, chain_headers).ok_or("its issuer chain is missing")?;
        item.add_file(&percent_encoding::percent_decode_str(chain).collect::<Vec<_>>())
            .map_err(|fault| fault.to_string())?;
        let answer: IntelAnswer<'_> =
            serde_json::from_slice(&body).map_err(|error| error.to_string())?;
        Ok::<_, String>(Some(Signed {
            json: answer.body.get().into(),
            signature: answer.signature,
        }))
    };
    match kind {
        Kind::TcbInfo => {
            item.tcb_info =
                signed(&mut item, &["tcb-info-issuer-chain", "sgx-tcb-info-issuer-chain"])?
        }
        Kind::QeIdentity => {
            item.qe_identity = signed(&mut item, &["sgx-enclave-identity-issuer-chain"])?
        }
        Kind::Certificates | Kind::Crl => {
            // PCCS sends the root's CRL as hex digits.
            item.add_file(&hex::decode(body.trim_ascii()).unwrap_or_else(|_| body.clone()))
                .map_err(|fault| fault.to_string())?;
        }
    }
    match kind {
        Kind::Certificates if item.certificates.is_empty() => Err("it is not a certificate".into()),
        Kind::Crl if item.crls.is_empty() => Err("it is not a CRL".into()),
        _ => Ok(item),
    }
}

fn header<'a>(response: &'a Response<ureq::Body>, names: &[&str]) -> Option<&'a str> {
    names.iter().find_map(|name| response.headers().get(*name)?.to_str().ok())
}

//! Quotes and a sealing secret from a TPM 2.0, by the commands in part 3 of its library specification.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use cloister_attest::{Evidence, Malformed, Reader, ReportData};
use cloister_policy::{Hex, Measurement, Platform, Trust};

use crate::{Attester, at, unexpected};

pub(crate) const DEVICE: &str = "/dev/tpmrm0";

/// Where Azure keeps the attestation key, and the report that vouches for it.
const USUAL_KEY: u32 = 0x8100_0003;
const HCL_REPORT_INDEX: u32 = 0x0140_0001;

const OWNER: u32 = 0x4000_0001;
const NULL: u32 = 0x4000_0007;
const PASSWORD: u32 = 0x4000_0009;
const CC_CREATE_PRIMARY: u32 = 0x131;
const CC_NV_READ: u32 = 0x14e;
const CC_HMAC: u32 = 0x155;
const CC_QUOTE: u32 = 0x158;
const CC_FLUSH_CONTEXT: u32 = 0x165;
const CC_NV_READ_PUBLIC: u32 = 0x169;
const CC_START_AUTH_SESSION: u32 = 0x176;
const CC_PCR_READ: u32 = 0x17e;
const CC_POLICY_PCR: u32 = 0x17f;
const CC_POLICY_GET_DIGEST: u32 = 0x189;
const SHA256: [u8; 2] = [0, 0x0b];
const NO_ALGORITHM: [u8; 2] = [0, 0x10];
const EMPTY: [u8; 2] = [0, 0];
/// `TPM_RC_YIELDED`, `TPM_RC_TESTING` and `TPM_RC_RETRY`.
const TRY_AGAIN: [u32; 3] = [0x908, 0x90a, 0x922];

/// The PCRs of the boot, in groups that one read returns. Linux keeps extending PCR 10.
const PCRS: [&[u32]; 2] = [&[0, 1, 2, 3, 4, 5, 6, 7], &[8, 9, 11, 12, 13, 14, 15]];

pub(crate) struct Tpm {
    path: PathBuf,
    key: u32,
    hcl_report: Option<Hex>,
    pcrs: BTreeMap<u32, Hex>,
}

trait Link: Read + Write {}
impl<T: Read + Write> Link for T {}

/// Held for one attestation, since an emulator serves one client at a time.
struct Connection(Box<dyn Link>);

impl Tpm {
    pub(crate) fn open(path: Option<PathBuf>, key: Option<u32>) -> io::Result<Self> {
        let path = path.unwrap_or_else(|| DEVICE.into());
        let mut tpm = Connection::open(&path)?;
        let (pcrs, hcl_report) = (tpm.pcrs()?, tpm.nv_index(HCL_REPORT_INDEX).ok().map(Hex));
        Ok(Self { path, key: key.unwrap_or(USUAL_KEY), hcl_report, pcrs })
    }
}

impl Attester for Tpm {
    fn attest(&mut self, data: &ReportData) -> io::Result<Evidence> {
        let mut tpm = Connection::open(&self.path)?;
        for _ in 0..3 {
            let quoted = tpm.quote(self.key, data.for_platform(Platform::Tpm));
            let (report, signature) = quoted.map_err(|error| {
                unexpected(format!(
                    "{error}; {:#x} must be a signing key with a scheme and no password",
                    self.key
                ))
            })?;
            // PCRs only move on, so values that are the same before and after are those quoted.
            if std::mem::replace(&mut self.pcrs, tpm.pcrs()?) == self.pcrs {
                let mut evidence = Evidence::new(Platform::Tpm, report);
                evidence.signature = Some(Hex(signature));
                evidence.pcrs.insert("sha256".into(), self.pcrs.clone());
                evidence.collateral.vtpm_report = self.hcl_report.clone();
                return Ok(evidence);
            }
        }
        Err(unexpected("the PCRs keep changing"))
    }

    fn sealing_secret(&mut self, trust: &Trust) -> io::Result<Vec<u8>> {
        let named = trust.tpm.iter().flat_map(|tpm| &tpm.measurements).flat_map(|measurement| {
            match measurement {
                Measurement::Registers(pcrs) => {
                    pcrs.keys().filter_map(|name| name.strip_prefix("pcr")?.parse().ok()).collect()
                }
                Measurement::Single(_) => Vec::new(),
            }
        });
        Connection::open(&self.path)?.secret(&named.collect::<Vec<_>>())
    }
}

impl Connection {
    fn open(path: &Path) -> io::Result<Self> {
        #[cfg(unix)]
        if path
            .metadata()
            .is_ok_and(|it| std::os::unix::fs::FileTypeExt::is_socket(&it.file_type()))
        {
            return Ok(Self(Box::new(
                std::os::unix::net::UnixStream::connect(path).map_err(at(path))?,
            )));
        }
        Ok(Self(Box::new(File::options().read(true).write(true).open(path).map_err(at(path))?)))
    }

    /// The `TPMS_ATTEST` and the `TPMT_SIGNATURE`.
    fn quote(&mut self, key: u32, nonce: &[u8]) -> io::Result<(Vec<u8>, Vec<u8>)> {
        let parameters = [&sized(nonce), &NO_ALGORITHM[..], &selection(&PCRS.concat())];
        self.command(CC_QUOTE, &[key], &parameters.concat(), |mut answer| {
            Ok((answer.sized_be()?.into(), answer.0.into()))
        })
    }

    /// An HMAC under a key that the TPM derives from its owner's seed and from a template. The
    /// template holds the present values of `pcrs`, and lets the key be used only while they last.
    fn secret(&mut self, pcrs: &[u32]) -> io::Result<Vec<u8>> {
        let policy_session = [1];
        let start = [
            &NULL.to_be_bytes()[..],
            &NULL.to_be_bytes(),
            &sized(&[0; 16]),
            &EMPTY,
            &policy_session,
            &NO_ALGORITHM,
            &SHA256,
        ];
        let session = self
            .command(CC_START_AUTH_SESSION, &[], &start.concat(), |mut answer| answer.u32_be())?;
        self.using(session, |tpm| {
            tpm.command(
                CC_POLICY_PCR,
                &[],
                &[&session.to_be_bytes()[..], &EMPTY, &selection(pcrs)].concat(),
                |_| Ok(()),
            )?;
            let policy =
                tpm.command(CC_POLICY_GET_DIGEST, &[], &session.to_be_bytes(), |mut answer| {
                    answer.sized_be().map(sized)
                })?;
            // fixedTPM, fixedParent, sensitiveDataOrigin, adminWithPolicy, noDA and sign. Without
            // userWithAuth, no password stands in for the policy.
            let (keyed_hash, attributes, hmac) = ([0, 8], 0x0004_04b2_u32.to_be_bytes(), [0, 5]);
            let template =
                [&keyed_hash[..], &SHA256, &attributes, &policy, &hmac, &SHA256, &EMPTY].concat();
            let create = [&sized(&[0; 4])[..], &sized(&template), &EMPTY, &[0; 4]].concat();
            let key = Reader(&tpm.send(CC_CREATE_PRIMARY, &[OWNER], PASSWORD, &create)?)
                .u32_be()
                .map_err(unexpected)?;
            tpm.using(key, |tpm| {
                let answer = tpm.send(
                    CC_HMAC,
                    &[key],
                    session,
                    &[&sized(b"cloister sealing secret v1")[..], &SHA256].concat(),
                )?;
                let mut answer = Reader(&answer);
                Ok(answer.u32_be().and_then(|_len| answer.sized_be()).map_err(unexpected)?.into())
            })
        })
    }

    /// A TPM has room for only a few handles.
    fn using<T>(
        &mut self,
        handle: u32,
        work: impl FnOnce(&mut Self) -> io::Result<T>,
    ) -> io::Result<T> {
        let result = work(self);
        let flushed = self.command(CC_FLUSH_CONTEXT, &[], &handle.to_be_bytes(), |_| Ok(()));
        result.and_then(|value| flushed.map(|()| value))
    }

    fn pcrs(&mut self) -> io::Result<BTreeMap<u32, Hex>> {
        let mut values = BTreeMap::new();
        for group in PCRS {
            let asked = selection(group);
            self.command(CC_PCR_READ, &[], &asked, |mut answer| {
                let (_updates, given, _count) =
                    (answer.u32_be()?, answer.bytes(asked.len())?, answer.u32_be());
                if given != asked {
                    return Err(Malformed("the TPM has no SHA-256 bank of PCRs"));
                }
                group.iter().try_for_each(|index| {
                    answer.sized_be().map(|value| drop(values.insert(*index, value.into())))
                })
            })?;
        }
        Ok(values)
    }

    fn nv_index(&mut self, index: u32) -> io::Result<Vec<u8>> {
        let size = self.command(CC_NV_READ_PUBLIC, &[], &index.to_be_bytes(), |mut answer| {
            let mut public = Reader(answer.sized_be()?);
            let (_index_hash_and_attributes, _policy) = (public.bytes(10)?, public.sized_be()?);
            public.u16_be()
        })?;
        let mut content = Vec::new();
        for offset in (0..size).step_by(512) {
            let range = [(size - offset).min(512).to_be_bytes(), offset.to_be_bytes()].concat();
            self.command(CC_NV_READ, &[OWNER, index], &range, |mut answer| {
                answer.sized_be().map(|data| content.extend(data))
            })?;
        }
        Ok(content)
    }

    /// With `handles`, the command is authorized by the first of them.
    fn command<T>(
        &mut self,
        code: u32,
        handles: &[u32],
        parameters: &[u8],
        read: impl FnOnce(Reader<'_>) -> Result<T, Malformed>,
    ) -> io::Result<T> {
        let answer = self.send(code, handles, PASSWORD, parameters)?;
        let mut answer = Reader(&answer);
        match handles {
            [] => read(answer),
            _ => answer.u32_be().and_then(|len| read(Reader(answer.bytes(len as usize)?))),
        }
        .map_err(unexpected)
    }

    /// Returns all of a successful answer after its header. `session` is kept open, and has no secret.
    fn send(
        &mut self,
        code: u32,
        handles: &[u32],
        session: u32,
        parameters: &[u8],
    ) -> io::Result<Vec<u8>> {
        let area =
            [&9_u32.to_be_bytes()[..], &session.to_be_bytes(), &EMPTY, &[1], &EMPTY].concat();
        let (tag, area): (u16, &[u8]) =
            if handles.is_empty() { (0x8001, &[]) } else { (0x8002, &area) };
        let words: Vec<_> =
            [code].iter().chain(handles).flat_map(|word| word.to_be_bytes()).collect();
        let body = [&words, area, parameters].concat();
        let command =
            [&tag.to_be_bytes()[..], &(6 + body.len() as u32).to_be_bytes(), &body].concat();

        let mut attempts = 0;
        loop {
            let response = self.exchange(&command)?;
            let mut answer = Reader(&response[6..]);
            match answer.u32_be().map_err(unexpected)? {
                0 => return Ok(answer.0.into()),
                busy if TRY_AGAIN.contains(&busy) && attempts < 50 => {
                    thread::sleep(Duration::from_millis(attempts))
                }
                error => {
                    return Err(unexpected(format!(
                        "the TPM answered command {code:#x} with error {error:#x}"
                    )));
                }
            }
            attempts += 1;
        }
    }

    /// A device gives a response in one read, and a socket may not.
    fn exchange(&mut self, command: &[u8]) -> io::Result<Vec<u8>> {
        self.0.write_all(command)?;
        let (mut response, mut len) = (vec![0; 4096], 0);
        while len < 10
            || len
                < u32::from_be_bytes([response[2], response[3], response[4], response[5]]) as usize
        {
            match self.0.read(&mut response[len..])? {
                0 => return Err(unexpected("the TPM's answer is cut short")),
                more => len += more,
            }
        }
        response.truncate(len);
        Ok(response)
    }
}

/// A `TPM2B`.
fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

/// A `TPML_PCR_SELECTION` of one bank, SHA-256.
fn selection(pcrs: &[u32]) -> Vec<u8> {
    let bitmap = pcrs.iter().fold(0u32, |bitmap, index| bitmap | 1 << index).to_le_bytes();
    [&[0, 0, 0, 1, 0, 0x0b, 3], &bitmap[..3]].concat()
}

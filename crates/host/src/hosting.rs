//! Starts an isolate, and keeps it supplied with collateral and certificates.

use std::{
    collections::BTreeMap,
    fs, io,
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
    process::{Command, ExitStatus},
    sync::mpsc::RecvTimeoutError,
    time::{Duration, Instant, SystemTime},
};

use cloister_attest::{Collateral, Evidence, Timestamp};
use cloister_channel::Approvals;
use cloister_platform::Device;
use cloister_policy::{KeySource, Name, Platform, Policy, Printable};
use cloister_wire::boot::{Boot, Notice, Opened, Order, Unopened};

use crate::{Fetcher, process::IsolateProcess, state};

/// Collateral is renewed daily, so any that is this near its end has not been for some time.
const EXPIRY_WARNING: Duration = Duration::from_secs(3 * 24 * 60 * 60);
const LONGEST_BETWEEN_CHECKS: Duration = Duration::from_secs(60 * 60);
const ANSWER_DEADLINE: Duration = Duration::from_secs(60);

/// What the host decides. None of it changes what the isolate enforces.
#[derive(Debug, Default)]
pub struct Options {
    /// The host and port to listen on.
    pub listen: String,
    /// By default, the first that is both present and trusted.
    pub platform: Option<Platform>,
    /// Where that platform is, if not in its usual place.
    pub device: Device,
    /// Files of certificates and other collateral, which are read again at each renewal.
    pub collateral: Vec<PathBuf>,
    /// Fetches the rest, unless the host is offline.
    pub fetcher: Option<Fetcher>,
    /// The host and port of the policy's authority.
    pub authority: Option<String>,
    /// Which of the policy's isolates it is, if there are several.
    pub isolate: Option<Name>,
    /// The host and port of each of the others whose services it calls.
    pub peers: BTreeMap<Name, String>,
    /// The directory of the policy's stores.
    pub state: Option<PathBuf>,
    /// What the principals have approved.
    pub approvals: Approvals,
    /// The host and port of the running isolate that holds the keys of platform-sealed stores.
    pub predecessor: Option<String>,
    /// Where to write the request for a public certificate.
    pub certificate_request: Option<PathBuf>,
    /// Where that certificate's chain will appear.
    pub public_certificate: Option<PathBuf>,
}

/// A running isolate. It ends when this is dropped, or when this process dies.
#[derive(Debug)]
pub struct Hosting {
    /// Where it listens.
    pub address: SocketAddr,
    /// What protects it.
    pub platform: Platform,
    /// Whether its memory is kept out of swap.
    pub memory_locked: bool,
    /// When its certificate from the authority ends, if it has one.
    pub certified_until: Option<Timestamp>,
    /// What it found in its stores.
    pub opened: Opened,
    process: IsolateProcess,
    policy: Policy,
    options: Options,
    public_chain: String,
    warn: fn(&str),
    /// So that a retry which fails the same way is not reported again.
    last_trouble: String,
}

/// Why no isolate is running.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum StartError {
    #[error("`{}` is not an address to listen on: {source}", Printable(address))]
    Address { address: String, source: io::Error },

    #[error("the policy does not trust the platform {0}")]
    Untrusted(Platform),

    #[error("this machine has none of the platforms that the policy trusts{0}")]
    NoPlatform(String),

    #[error("the policy names {}", if *.0 { "an authority, and its address was not given" } else { "no authority" })]
    Authority(bool),

    #[error("the policy's isolates are {}", Name::list(.0))]
    Isolate(Vec<Name>),

    #[error("the policy has no isolate `{0}`")]
    UnknownIsolate(Name),

    #[error("{program} calls {service} in the isolate {isolate}, whose address was not given")]
    NoPeer { program: Name, service: Name, isolate: String },

    #[error("there is no collateral for its evidence: {0}")]
    Collateral(String),

    #[error("the policy has stores, and no directory was given for them")]
    NoState,

    #[error("{}", .0.reason)]
    Store(Box<Unopened>),

    #[error("the isolate did not start: {0}")]
    Failed(String),
}

impl Hosting {
    /// Runs `command`, which must call the isolate's entry point, and hands it the policy that `text`
    /// spells. It returns when clients can verify the isolate, or `warn` has been told why not.
    pub fn start(
        command: Command,
        policy: &Policy,
        text: &str,
        options: Options,
        warn: fn(&str),
    ) -> Result<Self, StartError> {
        let platform = choose_platform(policy, &options)?;
        if policy.authority.is_some() != options.authority.is_some() {
            return Err(StartError::Authority(policy.authority.is_some()));
        }
        check_isolates(policy, &options)?;
        let resolved = options
            .listen
            .to_socket_addrs()
            .and_then(|mut all| all.next().ok_or(io::ErrorKind::NotFound.into()));
        let listen = resolved
            .map_err(|source| StartError::Address { address: options.listen.clone(), source })?;

        let boot = boot(policy, text, platform, listen, &options)?;
        let mut process = IsolateProcess::spawn(command).map_err(failed)?;
        process.send(&boot);
        let mut hosting = Self {
            address: listen,
            platform,
            memory_locked: false,
            certified_until: None,
            opened: Opened::default(),
            process,
            policy: policy.clone(),
            options,
            public_chain: String::new(),
            warn,
            last_trouble: String::new(),
        };
        if let Notice::Listening { address, memory_locked } = hosting.answer()? {
            (hosting.address, hosting.memory_locked) = (address, memory_locked);
        }
        if let Some(path) = hosting.options.certificate_request.clone()
            && let Notice::CertificateRequest(request) = hosting.ask(&Order::CertificateRequest)?
        {
            fs::write(&path, request)
                .map_err(|error| failed(format_args!("{}: {error}", path.display())))?;
        }
        hosting.equip()?;
        hosting.open_stores()?;
        if policy.authority.is_some() {
            let first_try =
                hosting.process.notices.recv_timeout(ANSWER_DEADLINE).map_err(failed)?;
            hosting.take_note(first_try);
        }
        Ok(hosting)
    }

    /// Renews what expires, until the isolate dies, which it does not do of its own accord.
    pub fn supervise(&mut self) -> io::Result<ExitStatus> {
        let fetcher = self.options.fetcher.as_ref();
        let period = fetcher
            .map_or(LONGEST_BETWEEN_CHECKS, |fetcher| fetcher.max_age.min(LONGEST_BETWEEN_CHECKS));
        let mut equipped = Instant::now();
        loop {
            match self.process.notices.recv_timeout(Duration::from_millis(500)) {
                Ok(notice) => drop(self.take_note(notice)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.process.wait(),
            }
            if let Some(chain) = self
                .options
                .public_certificate
                .as_ref()
                .and_then(|path| fs::read_to_string(path).ok())
                && chain != self.public_chain
            {
                self.process.send(&Order::PublicCertificate(chain.clone()));
                self.public_chain = chain;
            }
            if equipped.elapsed() >= period {
                self.equip().unwrap_or_else(|error| (self.warn)(&error.to_string()));
                equipped = Instant::now();
            }
        }
    }

    /// It has no deadline, since kept programs may have to be compiled.
    fn open_stores(&mut self) -> Result<(), StartError> {
        let approvals = serde_json::to_value(&self.options.approvals).map_err(failed)?;
        self.process
            .send(&Order::Start { approvals, has_predecessor: self.options.predecessor.is_some() });
        loop {
            let notice = self.process.notices.recv().map_err(|_| failed("it ended"))?;
            match self.take_note(notice) {
                Some(Notice::Opened(opened)) => break self.opened = opened,
                Some(Notice::Unopened(unopened)) => return Err(StartError::Store(unopened.into())),
                _ => {}
            }
        }
        Ok(())
    }

    /// Asks for a sample each time, since a firmware update changes what collateral is needed.
    fn equip(&mut self) -> Result<(), StartError> {
        let Notice::Sample(mut sample) = self.ask(&Order::Sample)? else {
            return Err(failed("it gave no evidence"));
        };
        let mut collateral = Collateral::default();
        for path in &self.options.collateral {
            let added = fs::read(path)
                .map_err(|it| it.to_string())
                .and_then(|file| collateral.add_file(&file).map_err(|it| it.to_string()));
            added.map_err(|reason| {
                StartError::Collateral(format!("{}: {reason}", path.display()))
            })?;
        }
        sample.collateral.merge(&collateral);
        let fetched = self.fetch(&sample)?;
        collateral.merge(&fetched);
        sample.collateral.merge(&fetched);
        self.ask(&Order::Collateral(collateral))?;
        self.check_as_a_client(&sample);
        Ok(())
    }

    fn fetch(&self, sample: &Evidence) -> Result<Collateral, StartError> {
        let Some(fetcher) = &self.options.fetcher else {
            return Ok(Collateral::default());
        };
        let holds_with = |more: &Collateral, ahead: Duration| {
            let mut evidence = sample.clone();
            evidence.collateral.merge(more);
            evidence.appraise(&self.policy.trust, (SystemTime::now() + ahead).into()).is_ok()
        };
        match fetcher.fetch(sample, false, &self.warn) {
            Ok(fetched) if holds_with(&fetched, EXPIRY_WARNING) => Ok(fetched),
            Ok(fetched) => Ok(fetcher.fetch(sample, true, &|_| ()).unwrap_or(fetched)),
            Err(reason) if holds_with(&Collateral::default(), Duration::ZERO) => {
                (self.warn)(&format!("only the collateral at hand is used: {reason}"));
                Ok(Collateral::default())
            }
            Err(reason) => Err(StartError::Collateral(reason)),
        }
    }

    fn check_as_a_client(&self, sample: &Evidence) {
        let now = SystemTime::now();
        match sample.appraise(&self.policy.trust, now.into()).map(|claims| claims.valid_until) {
            Err(refusal) => (self.warn)(&format!("clients will refuse this isolate: {refusal}")),
            // A Nitro enclave's own certificate lasts hours, and is renewed for it.
            Ok(Some(until))
                if self.platform != Platform::Nitro && until < (now + EXPIRY_WARNING).into() =>
            {
                (self.warn)(&format!(
                    "its collateral expires at {until}, and clients will then refuse this isolate"
                ));
            }
            Ok(_) => {}
        }
    }

    fn ask(&mut self, order: &Order) -> Result<Notice, StartError> {
        self.process.send(order);
        self.answer()
    }

    fn answer(&mut self) -> Result<Notice, StartError> {
        loop {
            let notice = self
                .process
                .notices
                .recv_timeout(ANSWER_DEADLINE)
                .map_err(|_| failed("it does not answer"))?;
            match self.take_note(notice) {
                Some(Notice::Failed(reason)) => return Err(StartError::Failed(reason)),
                Some(answer) => return Ok(answer),
                None => {}
            }
        }
    }

    /// Deals with what the isolate says unasked, and returns anything else.
    fn take_note(&mut self, notice: Notice) -> Option<Notice> {
        match notice {
            Notice::Certified(until) => {
                (self.certified_until, self.last_trouble) = (Some(until), String::new())
            }
            Notice::Trouble(trouble) if trouble == self.last_trouble => {}
            Notice::Trouble(trouble) => {
                (self.warn)(&trouble);
                self.last_trouble = trouble;
            }
            answer => return Some(answer),
        }
        None
    }
}

fn boot(
    policy: &Policy,
    text: &str,
    platform: Platform,
    listen: SocketAddr,
    options: &Options,
) -> Result<Boot, StartError> {
    let state = || options.state.as_deref().ok_or(StartError::NoState);
    let name = options.isolate.as_ref().map_or("", Name::as_str);
    let stores = policy
        .stores
        .keys()
        .filter(|store| policy.isolate_of_store(store) == name)
        .map(|store| Ok((store.clone(), state::store_file(state()?, store))));
    let Device { path: mut device, tpm_key } = options.device.clone();
    if platform == Platform::InsecureDev
        && policy.stores_in(name, KeySource::Platform).next().is_some()
    {
        let state = state()?;
        device = Some(
            state::insecure_secret(state)
                .map_err(|error| failed(format_args!("{}: {error}", state.display())))?,
        );
    }
    let (authority, predecessor) = (options.authority.clone(), options.predecessor.clone());
    Ok(Boot {
        policy: text.into(),
        platform,
        device,
        tpm_key,
        listen,
        authority,
        predecessor,
        isolate: options.isolate.clone(),
        peers: options.peers.clone(),
        stores: stores.collect::<Result<_, _>>()?,
    })
}

fn check_isolates(policy: &Policy, options: &Options) -> Result<(), StartError> {
    let mut named = options.isolate.iter().chain(options.peers.keys());
    if let Some(unknown) = named.find(|name| !policy.isolates.contains_key(*name)) {
        return Err(StartError::UnknownIsolate(unknown.clone()));
    } else if options.isolate.is_none() && !policy.isolates.is_empty() {
        return Err(StartError::Isolate(policy.isolates.keys().cloned().collect()));
    }
    let here = options.isolate.as_ref().map_or("", Name::as_str);
    for (program, rules) in
        policy.programs.iter().filter(|(name, _)| policy.isolate_of(name) == here)
    {
        let mut homes = rules.services().map(|service| (service, policy.isolate_of(service)));
        if let Some((service, isolate)) =
            homes.find(|(_, there)| *there != here && !options.peers.contains_key(*there))
        {
            return Err(StartError::NoPeer {
                program: program.clone(),
                service: service.clone(),
                isolate: isolate.into(),
            });
        }
    }
    Ok(())
}

/// A platform that is present but does not work is an error, and never a reason to try a weaker one.
fn choose_platform(policy: &Policy, options: &Options) -> Result<Platform, StartError> {
    let trusted: Vec<_> = policy.trust.platforms().collect();
    match (options.platform, trusted.as_slice()) {
        (Some(platform), _) if !trusted.contains(&platform) => Err(StartError::Untrusted(platform)),
        (Some(platform), _) => Ok(platform),
        (None, &[only]) if options.device.path.is_some() => Ok(only),
        (None, _) => {
            let mut reasons = String::new();
            for platform in trusted {
                match cloister_platform::presence(platform) {
                    Ok(()) => return Ok(platform),
                    Err(reason) => reasons += &format!("\n  {platform}: {reason}"),
                }
            }
            Err(StartError::NoPlatform(reasons))
        }
    }
}

fn failed(reason: impl ToString) -> StartError {
    StartError::Failed(reason.to_string())
}

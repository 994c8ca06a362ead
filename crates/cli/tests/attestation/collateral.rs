//! Fetching, keeping and renewing collateral, against a local server with the vendors' paths.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use cloister_attest::{Collateral, Signed};
use cloister_host::Fetcher;
use cloister_policy::{Hex, Platform};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    cases::cases,
    compute, devices,
    forge::{Machine, pem},
    relay_policy,
    world::{World, eventually},
};

/// For each path, the answers to give in turn. The last is repeated.
type Answers = BTreeMap<String, Vec<Vec<u8>>>;

#[derive(Clone)]
struct Mirror {
    url: String,
    answers: Arc<Mutex<Answers>>,
    asked: Arc<Mutex<Vec<String>>>,
}

fn answer(status: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    [
        format!(
            "HTTP/1.1 {status}\r\n{headers}content-length: {}\r\nconnection: close\r\n\r\n",
            body.len()
        )
        .as_bytes(),
        body,
    ]
    .concat()
}

fn ok(body: &[u8]) -> Vec<Vec<u8>> {
    vec![answer("200 OK", "", body)]
}

impl Mirror {
    fn start(answers: Answers) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mirror = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            answers: Arc::new(answers.into()),
            asked: Arc::default(),
        };
        let serving = mirror.clone();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head: Vec<_> = BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
                serving.asked.lock().unwrap().push(path.into());
                let _ = stream.write_all(&match serving.answers.lock().unwrap().get_mut(path) {
                    Some(answers) if answers.len() > 1 => answers.remove(0),
                    Some(last) => last[0].clone(),
                    None => answer("404 Not Found", "", b""),
                });
            }
        });
        mirror
    }

    fn requests(&self) -> usize {
        self.asked.lock().unwrap().len()
    }
}

fn intel_answers(
    tee: &str,
    fmspc: &str,
    ca: &str,
    collateral: &Collateral,
    [pck_crl, root_crl]: [&Hex; 2],
) -> Answers {
    let chain: String = collateral.certificates.iter().map(|der| pem(der)).collect();
    let signed = |header: &str, key: &str, signed: &Option<Signed>| {
        let Signed { json, signature } = signed.as_ref().unwrap();
        let header = format!("{header}: {}\r\n", utf8_percent_encode(&chain, NON_ALPHANUMERIC));
        vec![answer(
            "200 OK",
            &header,
            format!(r#"{{"{key}":{json},"signature":"{signature}"}}"#).as_bytes(),
        )]
    };
    Answers::from([
        (
            format!("/{tee}/certification/v4/tcb?fmspc={fmspc}"),
            signed("TCB-Info-Issuer-Chain", "tcbInfo", &collateral.tcb_info),
        ),
        (
            format!("/{tee}/certification/v4/qe/identity"),
            signed("SGX-Enclave-Identity-Issuer-Chain", "enclaveIdentity", &collateral.qe_identity),
        ),
        (format!("/sgx/certification/v4/pckcrl?ca={ca}&encoding=der"), ok(pck_crl)),
        ("/sgx/certification/v4/rootcacrl".into(), ok(root_crl.to_string().as_bytes())),
    ])
}

const AMD_CRL: &str = "/vcek/v1/Genoa/crl";

fn amd_answers(Collateral { certificates, crls, .. }: &Collateral) -> Answers {
    Answers::from([
        (
            format!("/vcek/v1/Genoa/{}?blSPL=3&teeSPL=0&snpSPL=8&ucodeSPL=115", "c1".repeat(64)),
            ok(&certificates[0]),
        ),
        (
            "/vcek/v1/Genoa/cert_chain".into(),
            ok((pem(&certificates[1]) + &pem(&certificates[2])).as_bytes()),
        ),
        (AMD_CRL.into(), ok(&crls[0])),
    ])
}

fn installed(platform: Platform, fault: &'static str) -> (World, Arc<Machine>) {
    let machine = Arc::new(Machine::new(platform, fault));
    let world = World::with_policy(&relay_policy(&machine.table));
    devices::install(&world, platform, machine.clone(), &[], 0);
    (world, machine)
}

#[test]
fn intels_collateral_is_fetched_once_and_outlasts_an_outage() {
    let (mut world, machine) = installed(Platform::Tdx, "");
    let crls = [0, 1].map(|index| &machine.collateral.crls[index]);
    let mirror =
        Mirror::start(intel_answers("tdx", "abababababab", "platform", &machine.collateral, crls));
    let flags = format!("--device device --state kept --mirror {}", mirror.url);
    for _ in 0..2 {
        world.serve_with(&flags);
        world.by("acme", "status").ok();
        assert_eq!(mirror.requests(), 4);
    }

    mirror
        .answers
        .lock()
        .unwrap()
        .values_mut()
        .for_each(|answers| *answers = ok(b"<html>Sign in</html>"));
    thread::sleep(Duration::from_millis(1100));
    world.serve_with(&format!("{flags} --refresh 1s"));
    assert!(world.read("serve.log").contains("could not be renewed, so the last answer is used"));
    compute(&mut world);
    world
        .run(&format!(
            "serve --listen 127.0.0.1:0 --device device --state empty --mirror {}",
            mirror.url
        ))
        .fails(1, "there is no collateral");
}

#[test]
fn a_rate_limit_is_waited_out_and_an_old_report_finds_its_product() {
    let (mut world, machine) = installed(Platform::Snp, "version 2");
    let mut answers = amd_answers(&machine.collateral);
    // The service answers for any chip id, with a key that this chip does not have.
    let other = amd_answers(&Machine::new(Platform::Snp, "").collateral);
    answers
        .extend(other.into_iter().map(|(path, answers)| (path.replace("Genoa", "Milan"), answers)));
    answers
        .get_mut(AMD_CRL)
        .unwrap()
        .insert(0, answer("429 Too Many Requests", "Retry-After: 1\r\n", b""));
    let mirror = Mirror::start(answers);
    world.serve_with(&format!("--device device --mirror {}", mirror.url));
    assert_eq!(mirror.asked.lock().unwrap().iter().filter(|path| *path == AMD_CRL).count(), 2);
    compute(&mut world);
}

#[test]
fn collateral_is_renewed_while_serving_and_the_host_is_warned_of_its_end() {
    let (mut world, machine) = installed(Platform::Snp, "expires soon");
    let mirror = Mirror::start(amd_answers(&machine.collateral));
    world.serve_with(&format!("--device device --refresh 1s --mirror {}", mirror.url));
    assert!(world.read("serve.log").contains("its collateral expires at"));
    world.by("acme", "status").ok();

    let stranger = Machine::new(Platform::Snp, "");
    mirror.answers.lock().unwrap().insert(AMD_CRL.into(), ok(&stranger.collateral.crls[0]));
    eventually(|| world.by("acme", "status").code == Some(3));
    mirror.answers.lock().unwrap().insert(AMD_CRL.into(), ok(&machine.collateral.crls[0]));
    eventually(|| world.by("acme", "status").code == Some(0));
    assert_eq!(
        mirror.asked.lock().unwrap().iter().filter(|path| path.contains("blSPL")).count(),
        1,
        "the VCEK is asked for once"
    );
}

#[test]
fn real_collateral_survives_the_way_through_a_mirror() {
    for case in cases().iter().filter(|case| {
        ["sgx/v3-config-needed", "tdx/v4-up-to-date", "snp/turin-vcek"].contains(&case.text("id"))
    }) {
        let (whole, _, at) = case.load();
        let (collateral, fmspc) =
            (&whole.collateral, case.about["expected"]["fmspc"].as_str().unwrap_or_default());
        let answers = match whole.platform {
            Platform::Snp => {
                let vcek = "/vcek/v1/Turin/3b42092f69c656d3?fmcSPL=0&blSPL=1&teeSPL=0&snpSPL=2&ucodeSPL=71";
                let unrelated_crl = ok(&Machine::new(Platform::Snp, "").collateral.crls[0]);
                let [ask, leaf] = [0, 1].map(|index| ok(&collateral.certificates[index]));
                Answers::from([
                    (vcek.into(), leaf),
                    ("/vcek/v1/Turin/cert_chain".into(), ask),
                    ("/vcek/v1/Turin/crl".into(), unrelated_crl),
                ])
            }
            intel => {
                let ca = if intel == Platform::Sgx { "processor" } else { "platform" };
                intel_answers(
                    intel.name(),
                    fmspc,
                    ca,
                    collateral,
                    [&collateral.crls[1], &collateral.crls[0]],
                )
            }
        };
        let (world, mut bare) = (World::empty(), whole.clone());
        bare.collateral = Collateral::default();
        let fetcher = Fetcher {
            cache: world.path("cache"),
            mirror: Some(Mirror::start(answers).url),
            max_age: Duration::ZERO,
        };
        bare.collateral = fetcher.fetch(&bare, false, &|warning| panic!("{warning}")).unwrap();
        assert_eq!(bare.inspect(None, &[], at).checks(), whole.inspect(None, &[], at).checks());
    }
}

#[test]
fn files_at_hand_do_when_the_service_does_not() {
    let (mut world, machine) = installed(Platform::Sgx, "");
    let mirror = format!("--mirror {}", Mirror::start(Answers::new()).url);
    world.serve_with(&devices::offline_flags(&world, &machine).replace("--offline", &mirror));
    assert!(world.read("serve.log").contains("only the collateral at hand is used"));
    world.by("acme", "status").ok();
}

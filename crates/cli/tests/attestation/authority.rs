//! The authority, with curl and Python as the stock clients.

use std::{fs, time::SystemTime};

use cloister_authority::{Authority, Settings, State};
use cloister_policy::Platform;

use crate::{
    devices,
    forge::days_from_now,
    relay_policy,
    world::{Daemon, Ran, World, eventually, finish, guest},
};

/// Puts acme's input, and then gets it as globex over one connection that is kept for `seconds`.
const PYTHON: &str = r#"
import http.client, socket, ssl, sys, time
name, address, seconds = sys.argv[1:]

def connect(who):
    context = ssl.create_default_context(cafile="authority/root.crt")
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.load_cert_chain(who + ".crt", who + ".key")
    connection = http.client.HTTPConnection(name)
    connection.sock = context.wrap_socket(socket.create_connection(address.split(":")), server_hostname=name)
    return connection

def ask(connection, *request):
    connection.request(*request)
    response = connection.getresponse()
    assert response.status == 200, response.read()
    return response.read().decode()

ask(connect("acme"), "PUT", "/v1/files/in", b"from Python")
kept = connect("globex")
first = kept.sock.getpeercert()["serialNumber"]
ask(kept, "POST", "/v1/runs/p")
time.sleep(int(seconds))
print(ask(kept, "GET", "/v1/files/out"), "renewed" if connect("acme").sock.getpeercert()["serialNumber"] != first else "")
"#;

/// Starts an authority in `world`, and returns it with the table that pins it.
fn authority(world: &World, flags: &str) -> (Daemon, String) {
    let table =
        format!("[authority]\nkey = '{}'\n", world.run("authority init").ok().stdout.trim());
    (world.daemon(&format!("authority serve --listen 127.0.0.1:0 {flags}"), "authority.log"), table)
}

fn certified(flags: &str) -> (World, Daemon) {
    let mut world = World::empty();
    let (authority, table) = authority(&world, flags);
    world.agree(&relay_policy(&table));
    world.serve_with(&format!("--authority {}", authority.address));
    (world, authority)
}

fn curl(world: &World, who: &str, name: &str, root: &str, line: &str) -> Ran {
    let line = format!(
        "-sS --fail-with-body --noproxy * --cacert {root} --key {who}.key --cert {who}.crt --connect-to ::{} {line}",
        world.address
    );
    finish(
        world
            .tool("curl")
            .args(line.replace("URL", &format!("https://{name}/v1")).split_whitespace()),
    )
}

fn stock(world: &World, who: &str, line: &str) -> Ran {
    curl(world, who, world.run("policy name").ok().stdout.trim(), "authority/root.crt", line)
}

#[test]
fn curl_does_the_main_job_with_the_root_the_name_and_a_key() {
    let (world, _authority) = certified("");
    world.write("input", "from curl");
    stock(&world, "analyst", &format!("-T {} URL/files/programs/p", guest("probe.wasm").display()))
        .ok();
    stock(&world, "acme", "-T input URL/files/in").ok();
    stock(&world, "acme", "-X POST URL/runs/p").ok();
    assert_eq!(stock(&world, "globex", "URL/files/out").ok().stdout, "from curl");

    stock(&world, "acme", "URL/files/out").fails(22, "403");
    stock(&world, "outsider", "URL/status").fails(22, "403");
    stock(&world, "globex", "-H Sec-Fetch-Site:cross-site URL/files/out")
        .fails(22, "403")
        .prints("from_web_page");
    world.by("globex", "get /out").ok();
    world.run("policy explain").ok().prints("it can pose as the isolate");
}

#[test]
fn certificates_and_working_keys_are_renewed_under_an_open_connection() {
    let (world, _authority) = certified("--lifetime 4s");
    world.by("analyst", &format!("put {} /programs/p", guest("probe.wasm").display())).ok();
    fs::rename(world.path("authority/root.key"), world.path("offline.key")).unwrap();
    world
        .run("authority rotate --root-key acme.key")
        .fails(1, "does not belong to this authority's root");
    let working =
        world.run("authority rotate --root-key offline.key --json").json()["working_key"].clone();

    let mut python = world.tool("/usr/bin/python3");
    finish(python.args(["-c", PYTHON, &world.policy().dns_name(), &world.address, "6"]))
        .ok()
        .prints("from Python renewed");
    let status = world.run("authority status --json").json();
    assert_eq!((&status["working_key"], &status["root_key_present"]), (&working, &false.into()));
    assert!(
        status["certified"].as_u64() >= Some(3)
            && world.read("authority/audit.log").contains(working.as_str().unwrap())
    );
}

#[test]
fn an_isolate_under_another_policy_cannot_get_the_name() {
    let (mut world, authority) = certified("");
    let name = world.policy().dns_name();
    world.write(
        "cloister.toml",
        world.read("cloister.toml").replace("readers = ['globex']", "readers = ['acme']"),
    );
    world.serve_with(&format!("--authority {}", authority.address));
    stock(&world, "acme", "URL/status").ok();
    curl(&world, "acme", &name, "authority/root.crt", "URL/status")
        .fails(60, "no alternative certificate subject name");
}

#[test]
fn only_sound_evidence_under_an_allowed_policy_is_certified() {
    let home = World::empty();
    let (authority, table) = authority(&home, "--admin 127.0.0.1:0");
    let flags = format!("--authority {}", authority.address);
    let log_of = |fault, table: &str| {
        devices::serving(Platform::Tdx, fault, table, &flags).read("serve.log")
    };
    assert!(log_of("", &table).contains("certified as"));
    assert!(log_of("debug", &table).contains(
        "no certificate from the authority: it refuses: the tdx evidence is refused\n  debug"
    ));
    assert!(
        log_of("", &format!("[authority]\nkey = 'sha256:{:064}'\n", 1))
            .contains("does not pin this authority")
    );

    let admin = home.read("authority.log").trim().replace("health and metrics on ", "http://");
    let fetch = |path: &str| {
        finish(home.tool("curl").args(["-sSf", "--noproxy", "*", &format!("{admin}{path}")]))
    };
    fetch("/metrics")
        .ok()
        .prints("cloister_authority_certificates_total{platform=\"tdx\"} 1")
        .prints("refusals_total ");
    fetch("/health").ok();
    home.run("authority status").ok().prints("1 certified");
    home.write("authority/working.pem", "damaged");
    eventually(|| fetch("/health").stderr.contains("503"));

    let (world, _strict) = certified(&format!("--allow sha256:{:064}", 1));
    assert!(world.read("serve.log").contains("its operator has not allowed the policy"));
    stock(&world, "acme", "URL/status").fails(60, "self-signed");
    world.by("acme", "status").ok();
}

#[test]
fn an_isolate_waits_for_its_authority_and_takes_nothing_from_an_impostor() {
    let mut world = World::empty();
    let (authority, table) = authority(&world, "");
    let address = authority.address.clone();
    drop(authority);
    world.agree(&relay_policy(&table));
    world.run("serve --listen 127.0.0.1:0").fails(2, "its address was not given");
    world.serve_with(&format!("--authority {address}"));
    assert!(world.read("serve.log").contains("no certificate from the authority"));

    // It says yes to everyone, with a chain that ends in the real root but that the root did not sign.
    let impostor = r#"
import json, socket, ssl, sys
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("impostor.pem", "outsider.key")
host, port = sys.argv[1].split(":")
with context.wrap_socket(socket.create_server((host, int(port))).accept()[0], server_side=True) as peer:
    reader = peer.makefile("rb")
    reader.read(int.from_bytes(reader.read(4), "big"))
    yes = b'{"version":1,"wants_evidence":false}'
    peer.sendall(len(yes).to_bytes(4, "big") + yes + b'{"chain":[],"time":"2099-01-01T00:00:00Z","until":"2099-01-02T00:00:00Z"}')
    try:
        peer.unwrap()
    except OSError:
        pass
"#;
    world.write("impostor.pem", world.read("outsider.crt") + &world.read("authority/root.crt"));
    finish(world.tool("/usr/bin/python3").args(["-c", impostor, &address])).ok();
    eventually(|| world.read("serve.log").contains("it is not the authority that the policy pins"));

    let _back = world.daemon(&format!("authority serve --listen {address}"), "authority.log");
    eventually(|| stock(&world, "acme", "URL/status").code == Some(0));
}

#[test]
fn a_working_key_is_renewed_at_half_its_life() {
    let world = World::empty();
    let (state, now) = (State(world.path("authority")), SystemTime::now().into());
    state.init(now).unwrap();
    world.run("authority init").fails(1, "already exists");
    let authority = Authority::open(
        state.clone(),
        Settings { allowed: [].into(), lifetime: std::time::Duration::from_secs(60) },
    )
    .unwrap();
    let key_after = |days| {
        (authority.maintain(days_from_now(days)).unwrap(), state.status(now).unwrap().working_key).1
    };
    let first = key_after(0);
    assert_eq!(key_after(14), first);
    assert_ne!(key_after(16), first);
}

#[test]
fn a_public_ca_certifies_a_key_that_stays_inside() {
    let mut world =
        World::with_policy(&relay_policy("insecure_public_names = ['isolate.example.com']"));
    world.serve_with("--csr request.pem --public-cert chain.pem");
    assert!(!world.read("request.pem").contains("PRIVATE"));
    let openssl = |line: &str| finish(world.tool("openssl").args(line.split_whitespace())).ok();
    openssl("req -x509 -newkey rsa:2048 -nodes -subj /CN=ca -keyout ca.key -out ca.crt");

    world.write("chain.pem", world.read("ca.crt"));
    eventually(|| world.read("serve.log").contains("the certificate is for another key"));
    openssl(
        "x509 -req -in request.pem -copy_extensions copy -subj /CN=isolate -CA ca.crt -CAkey ca.key -out chain.pem",
    );
    eventually(|| {
        curl(&world, "acme", "isolate.example.com", "ca.crt", "URL/status").code == Some(0)
    });
    world.by("acme", "status").ok();
    world.run("policy explain").ok().prints("has checked no policy");
}

#[test]
fn without_either_no_request_moves_before_evidence() {
    let mut world = World::with_policy(&relay_policy(""));
    world.serve();
    let ran = curl(&world, "acme", "localhost", "acme.crt", "-k URL/status");
    assert!(ran.code != Some(0) && ran.stdout.is_empty());
}

//! The TPM attester against swtpm, cross-checked with tpm2-tools in both directions.

use std::fs;

use cloister_attest::ReportData;
use cloister_platform::Device;
use cloister_policy::{Hex, Platform};

use crate::{
    compute, relay_policy,
    world::{Daemon, Ran, World, eventually, finish},
};

const KEY: u32 = 0x8101_0002;
const SERVE: &str = "--device tpm.sock --tpm-key 0x81010002";

fn tool(world: &World, line: &str) -> Ran {
    let mut words = line.split_whitespace();
    let tcti = format!("swtpm:path={}", world.path("tpm.sock").display());
    finish(world.tool(words.next().unwrap()).args(words).env("TPM2TOOLS_TCTI", tcti)).ok()
}

/// A TPM that has "booted" something, with an attestation key whose public half is `ak.pem`.
fn provision(world: &World, key_type: &str) -> Daemon {
    let arguments = "socket --tpm2 --tpmstate dir=. --server type=unixio,path=tpm.sock --ctrl type=unixio,path=tpm.sock.ctrl --flags not-need-init,startup-clear";
    let tpm = Daemon {
        address: String::new(),
        process: world
            .tool("swtpm")
            .args(arguments.split(' '))
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap(),
    };
    eventually(|| world.path("tpm.sock").exists() && world.path("tpm.sock.ctrl").exists());
    for line in [
        "tpm2_createek -G ecc -c ek.ctx",
        &format!("tpm2_createak -C ek.ctx -c ak.ctx {key_type} -f pem -u ak.pem"),
        &format!("tpm2_evictcontrol -c ak.ctx {KEY:#x}"),
        &format!("tpm2_pcrextend 4:sha256={}", "44".repeat(32)),
    ] {
        tool(world, line);
        tool(world, "tpm2_flushcontext -t");
    }
    tpm
}

/// Has tpm2-tools quote, and returns the table that `verify evidence` then suggests.
fn table_from_a_stock_quote(world: &World, scheme: &str) -> String {
    tool(
        world,
        &format!(
            "tpm2_quote -c {KEY:#x} -l sha256:all -q c0ffee -m stock.attest -s stock.sig {scheme}"
        ),
    );
    tool(world, "tpm2_pcrread sha256 -o pcrs.bin");
    let values = fs::read(world.path("pcrs.bin")).unwrap();
    let pcrs: std::collections::BTreeMap<_, _> =
        values.chunks(32).map(Hex::from).enumerate().collect();
    world.write("pcrs.json", serde_json::json!({"sha256": pcrs}).to_string());
    let verify =
        "verify evidence tpm stock.attest --signature stock.sig --pcrs pcrs.json --no-policy";
    world.run(verify).fails(3, "signature");
    let report =
        world.run(&format!("{verify} --root ak.pem")).ok().prints("report data  c0ffee").stdout;
    format!("[trust.tpm]{}", report.split_once("[trust.tpm]").unwrap().1)
}

#[test]
fn each_kind_of_quote_is_the_same_to_tpm2_tools_and_to_cloister() {
    for (key_type, scheme) in [
        ("-G rsa -g sha256 -s rsassa", "-g sha256"),
        ("-G ecc -g sha256 -s ecdsa", "-g sha256"),
        ("-G ecc384 -g sha384 -s ecdsa", "-g sha384"),
        ("-G ecc384 -g sha256 -s ecdsa", "-g sha256"),
    ] {
        let world = World::empty();
        let _tpm = provision(&world, key_type);
        table_from_a_stock_quote(&world, scheme);

        let device = Device { path: Some(world.path("tpm.sock")), tpm_key: Some(KEY) };
        let evidence = cloister_platform::attester(Platform::Tpm, &device)
            .unwrap()
            .attest(&ReportData([0xab; 64]))
            .unwrap();
        world.write("ours.attest", &*evidence.report);
        world.write("ours.sig", &*evidence.signature.unwrap());
        tool(
            &world,
            &format!(
                "tpm2_checkquote -u ak.pem -m ours.attest -s ours.sig {scheme} -q {}",
                "ab".repeat(32)
            ),
        );
        assert_eq!(
            *evidence.pcrs["sha256"][&4],
            fs::read(world.path("pcrs.bin")).unwrap()[4 * 32..5 * 32]
        );
    }
}

#[test]
fn a_quote_with_rsa_pss_is_accepted() {
    let world = World::empty();
    let _tpm = provision(&world, "-G rsa -g sha256 -s rsapss");
    assert!(table_from_a_stock_quote(&world, "--scheme rsapss").contains("pcr4"));
}

#[test]
fn the_main_job_runs_with_a_certified_key_until_a_pcr_changes() {
    let mut world = World::empty();
    let _tpm = provision(&world, "-G ecc -g sha256 -s ecdsa");
    tool(
        &world,
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=ca -keyout ca.key -out ca.crt",
    );
    tool(
        &world,
        "openssl x509 -new -subj /CN=ak -force_pubkey ak.pem -CA ca.crt -CAkey ca.key -out ak.crt",
    );
    let pinned = table_from_a_stock_quote(&world, "");
    world.agree(&relay_policy(&pinned));
    world.serve_with(SERVE);
    world.by("acme", "status").ok();

    world.agree(&relay_policy(&pinned.replace(&world.read("ak.pem"), &world.read("ca.crt"))));

    world.serve_with(SERVE);
    world.by("acme", "status").fails(3, "that a trusted CA certifies");
    world.serve_with(&format!("{SERVE} --cert ak.crt"));
    compute(&mut world);

    world.serve_with(&format!("{SERVE} --cert ak.crt"));
    tool(&world, &format!("tpm2_pcrextend 9:sha256={}", "99".repeat(32)));
    world.by("acme", "status").fails(3, "expected  pcr9 0000");
    world
        .run("serve --listen 127.0.0.1:0 --device tpm.sock")
        .fails(1, "0x81000003 must be a signing key");
}

#[test]
fn a_paravisors_report_is_read_from_where_azure_keeps_it() {
    let world = World::empty();
    let _tpm = provision(&world, "-G ecc -g sha256 -s ecdsa");
    let report = [&b"HCLA"[..], &crate::world::noise(2000)].concat();
    world.write("report", &report);
    tool(&world, "tpm2_nvdefine 0x01400001 -C o -s 2004 -a ownerread|ownerwrite");
    tool(&world, "tpm2_nvwrite 0x01400001 -C o -i report");

    let device = Device { path: Some(world.path("tpm.sock")), tpm_key: Some(KEY) };
    let evidence = cloister_platform::attester(Platform::Tpm, &device)
        .unwrap()
        .attest(&ReportData([0; 64]))
        .unwrap();
    assert_eq!(evidence.collateral.vtpm_report, Some(Hex(report)));
}

#[test]
fn a_sealed_store_opens_only_under_the_same_tpm_and_pcrs() {
    let mut world = World::empty();
    let _tpm = provision(&world, "-G ecc -g sha256 -s ecdsa");
    world.agree(&relay_policy(&(table_from_a_stock_quote(&world, "") + crate::SEALED)));
    let serve = format!("{SERVE} --state host");
    crate::restarts_with_its_program(&mut world, &serve);

    assert_eq!(tool(&world, "tpm2_getcap handles-transient").stdout, "");
    world.stop();
    tool(&world, &format!("tpm2_pcrextend 16:sha256={}", "16".repeat(32)));
    world.serve_with(&serve);
    world.stop();
    tool(&world, &format!("tpm2_pcrextend 9:sha256={}", "99".repeat(32)));
    world.run(&format!("serve --listen 127.0.0.1:0 {serve}")).fails(3, "under another key");
}

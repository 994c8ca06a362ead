//! The attesters, against stand-ins for their documented interfaces.

use std::{fs, path::Path, sync::Arc, thread};

use aws_nitro_enclaves_nsm_api::api::{ErrorCode, Request, Response};
use cloister_attest::ReportData;
use cloister_platform::{Attester, Device, Nitro};
use cloister_policy::Platform;
use rustix::fs::{CWD, Mode, mkfifoat};

use crate::{
    compute,
    forge::{Machine, days_from_now, pem},
    relay_policy,
    world::World,
};

/// Lays out a configfs-tsm report entry, or Gramine's directory, as `device` in `world`. Pipes stand
/// for the files whose content is made when they are read. `rivals` is how many of the first reports
/// another writer gets in the way of.
pub(crate) fn install(
    world: &World,
    platform: Platform,
    machine: Arc<Machine>,
    auxblob: &[u8],
    rivals: u64,
) {
    let (input, output, provider) = match platform {
        Platform::Sgx => ("user_report_data", "quote", ""),
        Platform::Snp => ("inblob", "outblob", "sev_guest\n"),
        Platform::Tdx => ("inblob", "outblob", "tdx_guest\n"),
        _ => ("inblob", "outblob", "arm_cca_guest\n"),
    };
    for (name, content) in [
        ("attestation_type", "dcap"),
        ("provider", provider),
        ("generation", "0\n"),
        ("privlevel", ""),
        ("privlevel_floor", "0\n"),
    ] {
        world.write(&format!("device/{name}"), content);
    }
    world.write("device/auxblob", auxblob);
    let [input, output, generation] =
        [input, output, "generation"].map(|name| world.path("device").join(name));
    [&input, &output].iter().for_each(|pipe| mkfifoat(CWD, *pipe, Mode::RWXU).unwrap());
    thread::spawn(move || {
        for count in 1u64.. {
            let Ok(Ok(mut data)) = fs::read(&input).map(<[u8; 64]>::try_from) else { return };
            data[0] ^= u8::from(count <= rivals);
            let _ = fs::write(&generation, format!("{}\n", count + count.min(rivals)));
            let _ = fs::write(&output, &*machine.quote(&ReportData(data)).report);
        }
    });
}

/// Saves the machine's collateral, and returns the flags that give it to `serve`.
pub(crate) fn offline_flags(world: &World, machine: &Machine) -> String {
    let collateral = &machine.collateral;
    let chain: String = collateral.certificates.iter().map(|der| pem(der)).collect();
    let files = match (&collateral.tcb_info, &collateral.qe_identity) {
        (Some(info), Some(identity)) => vec![
            serde_json::json!({
                "pck_crl": collateral.crls[0], "root_ca_crl": collateral.crls[1], "pck_crl_issuer_chain": chain,
                "tcb_info": info.json, "tcb_info_signature": info.signature, "tcb_info_issuer_chain": chain,
                "qe_identity": identity.json, "qe_identity_signature": identity.signature, "qe_identity_issuer_chain": chain,
            })
            .to_string()
            .into_bytes(),
        ],
        _ => collateral.certificates.iter().chain(&collateral.crls).map(|der| der.to_vec()).collect(),
    };
    let flag = |(index, file): (usize, &Vec<u8>)| {
        (
            world.write(&format!("collateral/{index}"), file),
            format!(" --collateral collateral/{index}"),
        )
            .1
    };
    format!("--device device --offline{}", files.iter().enumerate().map(flag).collect::<String>())
}

/// An isolate on a stand-in for `platform`, under `relay_policy`.
pub(crate) fn serving(platform: Platform, fault: &'static str, more: &str, flags: &str) -> World {
    let machine = Arc::new(Machine::new(platform, fault));
    let mut world = World::with_policy(&relay_policy(&format!("{more}\n{}", machine.table)));
    install(&world, platform, machine.clone(), &[], 0);
    world.serve_with(&format!("{} {flags}", offline_flags(&world, &machine)));
    world
}

#[test]
fn the_main_job_runs_on_each_platform_with_a_file_interface() {
    for platform in [Platform::Sgx, Platform::Tdx, Platform::Snp, Platform::Cca] {
        let mut world = serving(platform, "", "", "");
        assert!(!world.read("serve.log").contains("refuse"), "{}", world.read("serve.log"));
        compute(&mut world);
        let later = world.run(&format!("verify receipt receipt --time {}", days_from_now(40)));
        assert_eq!(
            later.code,
            Some(if platform == Platform::Cca { 0 } else { 3 }),
            "collateral expires"
        );
    }
}

#[test]
fn clients_refuse_bad_evidence_and_the_host_is_told() {
    for (fault, check) in [
        ("debug", "debug\n    expected  false\n    actual    true"),
        ("other code", "measurement"),
        ("no CRL", "its CRL is missing"),
    ] {
        let world = serving(Platform::Snp, fault, "", "");
        world.put("acme", "secret", "/in").fails(3, check);
        assert!(world.read("serve.log").contains("clients will refuse this isolate"));
    }
}

#[test]
fn tsm_passes_on_the_hypervisors_certificates_and_outlasts_a_rival() {
    let (world, machine) = (World::empty(), Arc::new(Machine::new(Platform::Snp, "")));
    let items: Vec<&[u8]> = machine
        .collateral
        .certificates
        .iter()
        .map(|der| &der[..])
        .chain([&b"no certificate"[..]])
        .collect();
    let (mut table, mut offset) = (Vec::new(), 24 * (items.len() as u32 + 1));
    for item in &items {
        table.extend(
            [&[0x63; 16][..], &offset.to_le_bytes(), &(item.len() as u32).to_le_bytes()].concat(),
        );
        offset += item.len() as u32;
    }
    install(
        &world,
        Platform::Snp,
        machine.clone(),
        &[table, vec![0; 24], items.concat()].concat(),
        2,
    );

    let device = Device { path: Some(world.path("device")), tpm_key: None };
    let evidence = cloister_platform::attester(Platform::Snp, &device)
        .unwrap()
        .attest(&ReportData([4; 64]))
        .unwrap();
    let claims = evidence
        .appraise(&machine.trust("insecure_skip_revocation = true"), days_from_now(0))
        .unwrap();
    assert_eq!(
        (&claims.report_data[..], world.read("device/privlevel")),
        (&[4; 64][..], "0".into())
    );

    let mistaken = cloister_platform::attester(Platform::Tdx, &device).err().unwrap();
    assert_eq!(mistaken.to_string(), "reports here come from sev_guest, and tdx needs tdx_guest");
}

#[test]
fn nitro_asks_its_module_for_a_document_over_the_report_data() {
    let machine = Machine::new(Platform::Nitro, "");
    let trust = machine.trust("");
    let mut attester = Nitro(move |request| match request {
        Request::Attestation { user_data: Some(data), nonce: None, public_key: None } => {
            Response::Attestation {
                document: machine.quote(&ReportData(data[..].try_into().unwrap())).report.0,
            }
        }
        _ => Response::Error(ErrorCode::InvalidArgument),
    });
    let claims =
        attester.attest(&ReportData([4; 64])).unwrap().appraise(&trust, days_from_now(0)).unwrap();
    assert_eq!(*claims.report_data, [4; 64]);
    assert!(
        Nitro(|_| Response::Error(ErrorCode::InternalError)).attest(&ReportData([4; 64])).is_err()
    );
}

#[test]
fn serve_never_falls_back() {
    let world = World::with_policy(
        &[Platform::Snp, Platform::Cca].map(|platform| Machine::new(platform, "").table).concat(),
    );
    world
        .run("serve --listen 127.0.0.1:0 --platform insecure_dev")
        .fails(2, "does not trust the platform insecure_dev");
    world
        .run("serve --listen 127.0.0.1:0 --platform snp --device absent/entry")
        .fails(1, "absent/entry");
    if !Path::new("/dev/sev-guest").exists() {
        world.run("serve --listen 127.0.0.1:0").fails(1, "snp: there is no /dev/sev-guest");
    }
}

#[test]
fn a_store_is_sealed_to_the_key_that_gramine_gives() {
    let machine = Arc::new(Machine::new(Platform::Sgx, ""));
    let mut world =
        World::with_policy(&relay_policy(&format!("{}{}", machine.table, crate::SEALED)));
    install(&world, Platform::Sgx, machine.clone(), &[], 0);
    world.write("device/keys/_sgx_mrenclave", [1; 16]);
    let flags = format!("{} --state host", offline_flags(&world, &machine));
    crate::restarts_with_its_program(&mut world, &flags);
    world.stop();
    world.write("device/keys/_sgx_mrenclave", [2; 16]);
    world.run(&format!("serve --listen 127.0.0.1:0 {flags}")).fails(3, "under another key");
}

use ciborium::{Value, cbor};
use cloister_attest::{Collateral, Evidence, ReportData};
use cloister_policy::{Digest, Hasher, Platform};
use coset::{
    CborSerializable, CoseSign1, CoseSign1Builder, HeaderBuilder, TaggedCborSerializable,
    iana::Algorithm,
};
use rcgen::PublicKeyData;

use super::{Fault, Machine, P384, Party, hex};

pub(super) fn nitro(fault: Fault) -> Machine {
    let root = Party::root("test.nitro-enclaves", &P384);
    let zone = root.issue("zone", !fault.is("issuer is no CA"), |_| ());
    let enclave = zone.issue("enclave", false, |params| fault.age(params));
    let pins = format!("{{ pcr0 = '{0}', pcr1 = '{0}', pcr2 = '{0}' }}", hex(0x11, 48));
    let table = format!(
        "[trust.nitro]\nmeasurements = [{pins}]\ninsecure_roots = {}\n",
        root.as_roots(fault)
    );
    let quote = move |data: &ReportData| {
        let pcr = |index| {
            bytes(
                &[fault.pick(
                    "debug",
                    0,
                    if index == 2 { fault.pick("other code", 0x12, 0x11) } else { 0x11 },
                ); 48],
            )
        };
        let document = cbor!({
            "module_id" => "i-0", "digest" => "SHA384", "timestamp" => 1,
            "pcrs" => Value::Map((0..16).map(|index| (index.into(), pcr(index))).collect()),
            "certificate" => bytes(&enclave.der), "cabundle" => [bytes(&root.der), bytes(&zone.der)],
            "public_key" => null, "user_data" => bytes(&data.0), "nonce" => null,
        });
        Evidence::new(
            Platform::Nitro,
            signed(document.unwrap(), fault.pick("other signer", &zone, &enclave))
                .to_vec()
                .unwrap(),
        )
    };
    Machine { table, collateral: Collateral::default(), quote: Box::new(quote) }
}

pub(super) fn cca(fault: Fault) -> Machine {
    let (platform_key, realm_key) = (Party::root("CPAK", &P384), Party::root("RAK", &P384));
    let firmware = cloister_policy::Hex::from(
        Hasher::labelled("cloister cca firmware").field([0xcf]).field([0x44; 32]).finish().as_ref(),
    );
    let pins = format!(
        "{{ rim = '{0}', rem0 = '{0}', rem1 = '{0}', rem2 = '{0}', rem3 = '{0}', firmware = '{firmware}' }}",
        hex(0x11, 32)
    );
    let table =
        format!("[trust.cca]\nmeasurements = [{pins}]\nroots = {}\n", platform_key.as_roots(fault));
    let quote = move |data: &ReportData| {
        let point = realm_key.key.der_bytes();
        let key = encode(
            &cbor!({1 => 2, -1 => 2, -2 => bytes(&point[1..49]), -3 => bytes(&point[49..])})
                .unwrap(),
        );
        let realm = cbor!({
            265 => "tag:arm.com,2023:realm#1.0.0", 10 => bytes(&data.0), 44235 => bytes(&[0; 64]), 44236 => "sha-256",
            44237 => bytes(&key), 44240 => "sha-256", 44238 => bytes(&[fault.pick("other code", 0x12, 0x11); 32]),
            44239 => vec![bytes(&[0x11; 32]); 4],
        });
        let platform = cbor!({
            265 => fault.pick("unknown profile", "tag:example.com,2027:cca", "tag:arm.com,2023:cca_platform#1.0.0"),
            10 => bytes(&Digest::of(fault.pick("other realm key", &[][..], &key)).0), 256 => bytes(&[0xc1; 33]),
            2395 => fault.pick("debug", 0x5000, fault.pick("not provisioned", 0x2000, 0x3000)), 2396 => bytes(&[0; 32]),
            2399 => [{2 => bytes(&[fault.pick("other monitor", 0x45, 0x44); 32])}], 2401 => bytes(&[0xcf]),
        });
        let token = |claims: Result<Value, _>, key| {
            bytes(&signed(claims.unwrap(), key).to_tagged_vec().unwrap())
        };
        let tokens = cbor!({44234 => token(platform, &platform_key), 44241 => token(realm, fault.pick("other signer", &platform_key, &realm_key))});
        Evidence::new(Platform::Cca, encode(&Value::Tag(399, Box::new(tokens.unwrap()))))
    };
    Machine { table, collateral: Collateral::default(), quote: Box::new(quote) }
}

fn signed(claims: Value, by: &Party) -> CoseSign1 {
    let unsigned =
        CoseSign1Builder::new().protected(HeaderBuilder::new().algorithm(Algorithm::ES384).build());
    unsigned.payload(encode(&claims)).create_signature(&[], |message| by.sign(message)).build()
}

fn bytes(bytes: &[u8]) -> Value {
    Value::Bytes(bytes.into())
}

fn encode(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).unwrap();
    bytes
}

//! Arm CCA, from the token format of the Realm Management Monitor specification (DEN0137, A7.2).
//!
//! The platform's key signs a token whose challenge is the hash of the realm's key, and the realm's
//! key signs a token about the realm.

use ciborium::Value;
use cloister_policy::{CcaTrust, Hasher, Hex};

use crate::{
    Malformed,
    appraisal::Verifier,
    cose::{self, Map, Token},
    pki::{self, Hash, Key},
};

const COLLECTION: u64 = 399;
const PLATFORM_TOKEN: u32 = 44234;
const REALM_TOKEN: u32 = 44241;

const CHALLENGE: u32 = 10;
const INSTANCE_ID: u32 = 256;
const PROFILE: u32 = 265;
const LIFECYCLE: u32 = 2395;
const IMPLEMENTATION_ID: u32 = 2396;
const SOFTWARE: u32 = 2399;
const SOFTWARE_MEASUREMENT: u32 = 2;
const CONFIGURATION: u32 = 2401;
const PERSONALIZATION: u32 = 44235;
const REALM_KEY: u32 = 44237;
const INITIAL_MEASUREMENT: u32 = 44238;
const EXTENSIBLE_MEASUREMENTS: u32 = 44239;
const REALM_KEY_HASH: u32 = 44240;

const PLATFORM_PROFILES: [&str; 2] =
    ["http://arm.com/CCA-SSD/1.0.0", "tag:arm.com,2023:cca_platform#1.0.0"];
const REALM_PROFILE: &str = "tag:arm.com,2023:realm#1.0.0";

pub(crate) fn verify(
    v: &mut Verifier<'_>,
    token: &[u8],
    trust: Option<&CcaTrust>,
) -> Result<(), Malformed> {
    let Value::Tag(COLLECTION, collection) = cose::decode(token)? else {
        return Err(Malformed("it is not a CCA token collection"));
    };
    let collection = Map::new(*collection)?;
    let (platform, realm) = (
        Token::parse(collection.bytes(PLATFORM_TOKEN)?)?,
        Token::parse(collection.bytes(REALM_TOKEN)?)?,
    );
    read_realm(v, &realm.claims)?;
    read_platform(v, &platform.claims)?;

    // The first profile has no name for realm tokens, and gives the key as a bare point.
    let encoded = realm.claims.bytes(REALM_KEY)?;
    let point = match realm.claims.text(PROFILE) {
        Err(_) => encoded.to_vec(),
        Ok(REALM_PROFILE) => {
            let key = Map::new(cose::decode(encoded)?)?;
            [&[4], key.bytes(-2)?, key.bytes(-3)?].concat()
        }
        Ok(_) => return Err(Malformed("its realm profile is not known")),
    };
    let hash = match realm.claims.text(REALM_KEY_HASH)? {
        "sha-256" => Hash::Sha256,
        "sha-384" => Hash::Sha384,
        "sha-512" => Hash::Sha512,
        _ => return Err(Malformed("its realm key is not hashed with SHA-2")),
    };
    v.signature("signature", realm.is_signed_by(&Key::from_point(point)?), "the realm's key");
    v.equal("realm key", Hex(hash.of(encoded)), platform.claims.bytes(CHALLENGE)?.into());

    let anchors = pki::anchors(v, trust.map(|trust| &trust.roots), &[]);
    let signer = pki::find_pinned(v, &anchors, |key| platform.is_signed_by(key))?;
    match anchors.is_empty() {
        true => v.check(
            "platform signature",
            false,
            "made by a trusted key",
            "none is given, by the policy or as a root",
        ),
        false => v.signature("platform signature", signer.is_some(), "a trusted key"),
    }
    v.pins(trust.map(|trust| (&trust.measurements, &trust.hardware_ids)));
    Ok(())
}

fn read_realm(v: &mut Verifier<'_>, claims: &Map) -> Result<(), Malformed> {
    v.claims.measurement = claims.bytes(INITIAL_MEASUREMENT)?.into();
    v.claims.report_data = claims.bytes(CHALLENGE)?.into();
    v.claims.registers.insert("rim".into(), v.claims.measurement.clone());
    for (index, value) in claims.array(EXTENSIBLE_MEASUREMENTS)?.iter().enumerate() {
        v.claims.registers.insert(format!("rem{index}"), cose::bytes(value)?.into());
    }
    v.detail("personalization", Hex::from(claims.bytes(PERSONALIZATION)?));
    v.detail("realm_profile", claims.text(PROFILE).unwrap_or_default());
    Ok(())
}

fn read_platform(v: &mut Verifier<'_>, claims: &Map) -> Result<(), Malformed> {
    let (profile, lifecycle) = (claims.text(PROFILE)?, claims.number(LIFECYCLE)?);
    v.claims.hardware_id = claims.bytes(INSTANCE_ID)?.into();
    v.detail("platform_profile", profile);
    v.detail("implementation_id", Hex::from(claims.bytes(IMPLEMENTATION_ID)?));
    v.detail("lifecycle", format!("{lifecycle:#x}"));
    v.check(
        "profile",
        PLATFORM_PROFILES.contains(&profile),
        PLATFORM_PROFILES.join(" or "),
        profile,
    );
    v.debug(matches!(lifecycle >> 8, 0x40 | 0x50));
    v.check(
        "lifecycle",
        lifecycle >> 8 == 0x30,
        "secured, 0x3000 to 0x30ff",
        format_args!("{lifecycle:#x}"),
    );

    // The monitor is firmware too, and no one signs a verdict on it, so a policy pins all of it.
    let mut firmware =
        Hasher::labelled("cloister cca firmware").field(claims.bytes(CONFIGURATION)?);
    for component in claims.array(SOFTWARE)? {
        firmware = firmware.field(Map::new(component.clone())?.bytes(SOFTWARE_MEASUREMENT)?);
    }
    v.claims.registers.insert("firmware".into(), firmware.finish().as_ref().into());
    Ok(())
}

//! A principal that is a CA, with certificates that OpenSSL makes.

use crate::world::{World, finish};

#[test]
fn a_fleet_is_whoever_its_ca_certifies() {
    let mut world = World::with_policy("[files]\n'/in' = { writers = ['fleet'] }");
    let openssl = |line: &str| finish(world.tool("openssl").args(line.split_whitespace())).ok();
    for ca in ["ca", "other-ca"] {
        openssl(&format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca -keyout {ca}.key -out {ca}.crt"
        ));
    }
    for (device, ca, usage) in [
        ("device", "ca", "clientAuth"),
        ("stranger", "other-ca", "clientAuth"),
        ("server", "ca", "serverAuth"),
    ] {
        openssl(&format!(
            "req -x509 -newkey rsa:2048 -nodes -subj /CN={device} -keyout {device}.key -out {device}.crt -CA {ca}.crt -CAkey {ca}.key \
             -addext basicConstraints=CA:FALSE -addext extendedKeyUsage={usage}"
        ));
    }
    world.run("policy add-principal fleet ca.crt --ca").ok();
    let digest = world.policy().digest();
    world.write("cloister.toml", world.read("cloister.toml").replace('\n', "\r\n  "));
    assert_eq!(world.policy().digest(), digest);

    world.serve();
    for outsider in ["stranger", "server", "ca"] {
        world.put(outsider, "x", "/in").fails(4, "no principal with this key");
    }
    world.put("device", "x", "/in").ok();
    world.run("policy add-principal oops ca.key --ca").fails(2, "exactly one valid certificate");
}

#[test]
fn a_key_id_is_the_digest_of_its_public_key() {
    let world = World::empty();
    let id = world.run("keygen a").ok().stdout;
    let public =
        finish(world.tool("openssl").args(["pkey", "-in", "a.key", "-pubout", "-outform", "der"]))
            .ok()
            .bytes;
    assert_eq!(id.trim(), cloister_policy::Digest::of(public).to_string());
}

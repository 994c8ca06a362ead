//! Native modules, against published vectors and OpenSSL.

use cloister_policy::{Digest, Hex};

use crate::{
    calling::{greeter, request},
    site::shell,
    world::{Ran, World, guest, noise},
};

/// Sends each of `requests` on one open file.
fn call_with(world: &World, flags: &str, function: &str, requests: &[&[u8]]) -> Ran {
    let names: String = (0..requests.len()).map(|index| format!(" request{index}")).collect();
    names.split_whitespace().zip(requests).for_each(|(name, request)| world.write(name, request));
    world.run(&format!(
        "run --dir . {flags} {} call {function}{names}",
        guest("caller.wasm").display()
    ))
}

fn call(world: &World, function: &str, arguments: &[&[u8]]) -> Ran {
    call_with(
        world,
        &format!("--module {}", function.split_once('/').unwrap().0),
        function,
        &[&request(arguments)],
    )
}

fn hex(ran: Ran) -> String {
    Hex(ran.ok().bytes).to_string()
}

#[test]
fn hashes_agree_with_openssl_and_take_any_amount() {
    let (world, data) = (World::empty(), noise(40 << 20));
    for name in ["sha256", "sha384", "sha512"] {
        let ours = call_with(
            &world,
            "--module hash -W max-memory-size=8MiB",
            &format!("hash/{name}"),
            &[&data, b"next"],
        )
        .ok()
        .bytes;
        assert_eq!(
            ours,
            shell(&world, &format!("openssl dgst -{name} -binary request0 request1")).bytes
        );
    }
    // RFC 4231, test case 2.
    let tag = hex(call(&world, "hash/hmac-sha256", &[b"Jefe", b"what do ya want for nothing?"]));
    assert_eq!(tag, "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
}

#[test]
fn aes_gcm_seals_as_specified_and_opens_nothing_that_was_changed() {
    let (world, zeros) = (World::empty(), [0; 32]);
    // Test cases 2 and 14 of McGrew and Viega's specification of GCM.
    let seal = |key| hex(call(&world, "aes-gcm/seal", &[key, &zeros[..12], b"", &zeros[..16]]));
    assert_eq!(
        seal(&zeros[..16]),
        "0388dace60b6a392f328c2b971b2fe78ab6e47d42cec13bdf53a67b21257bddf"
    );
    assert_eq!(seal(&zeros), "cea7403d4d606b6e074ec5d3baf39d18d0d1c8a799996bf0265b98b5d48ab919");

    let (text, nonce) = (noise(3 << 20), &zeros[..12]);
    let sealed = call(&world, "aes-gcm/seal", &[&zeros, nonce, b"header", &text]).ok().bytes;
    assert!(call(&world, "aes-gcm/open", &[&zeros, nonce, b"header", &sealed]).ok().bytes == text);
    assert!(
        call(&world, "aes-gcm/open", &[&zeros, nonce, b"other", &sealed])
            .fails(1, "the tag is wrong")
            .bytes
            .is_empty()
    );
    call(&world, "aes-gcm/seal", &[b"short", nonce, b"", b""]).fails(1, "a key has 16 or 32 bytes");
    call(&world, "aes-gcm/seal", &[b"unframed"]).fails(1, "behind its length");
}

#[test]
fn signatures_verify_here_and_in_openssl() {
    let world = World::empty();
    for kind in ["p256", "ed25519"] {
        let ask = |function: &str, arguments: &[&[u8]]| {
            call(&world, &format!("signatures/{kind}-{function}"), arguments)
        };
        let key = ask("generate", &[b""]).ok().bytes;
        let (public, signature) =
            (ask("public", &[&key]).ok().bytes, ask("sign", &[&key, b"words"]).ok().bytes);
        ask("verify", &[&public, &signature, b"words"]).ok().prints("ok");
        ask("verify", &[&public, &signature, b"other"]).fails(1, "the signature is wrong");
        [("key", &*key), ("signature", &signature), ("message", b"words")]
            .into_iter()
            .for_each(|(name, bytes)| world.write(name, bytes));
        assert!(
            shell(&world, "openssl pkey -inform der -in key -pubout -outform der")
                .bytes
                .ends_with(&public)
        );
    }
    shell(
        &world,
        "openssl pkeyutl -verify -rawin -keyform der -inkey key -sigfile signature -in message",
    );
}

#[test]
fn a_module_needs_a_grant_and_counts_against_the_memory() {
    let world = World::empty();
    call_with(&world, "--module hash", "aes-gcm/seal", &[b""]).fails(1, "No such file");
    let large = request(&[&[0; 32], &[0; 12], b"", &noise(20 << 20)]);
    call_with(&world, "--module aes-gcm -W max-memory-size=16MiB", "aes-gcm/seal", &[&large])
        .fails(1, "memory limit");
    world.run("run --module sha x.wasm").fails(2, "aes-gcm");
}

#[test]
fn a_component_needs_no_sdk_for_a_module() {
    let code = "with open('/dev/cloister/hash/sha256', 'r+b', buffering=0) as it: it.write(b'abc'); print('sha256:' + it.read().hex())";
    World::empty().python("--module hash", code).ok().prints(&Digest::of("abc").to_string());
}

#[test]
fn a_statement_binds_its_data_to_the_program_and_the_policy() {
    let program = |name| greeter(name, "reads = ['/ask']\nmodules = ['attestation']");
    let world = World::providing(&format!(
        "[files]\n'/ask'.writers = ['acme']\n{}{}",
        program("one"),
        program("two")
    ));
    let ask = |service: &str, function: &str, request: &[u8]| {
        world.write("ask", request);
        world.by("acme", "put ask /ask").ok();
        let answer =
            world.door("acme", service).say(&format!("call attestation/{function} /ask\n"));
        answer.lines().nth(2).unwrap().trim_end_matches("call: ok").to_owned()
    };
    let statement = ask("one", "sign", b"my \x1b[2Jwords");
    world.write("statement", &statement);
    let shown =
        world.run("verify statement statement").ok().prints("program   one").prints("words").stdout;
    assert!(!shown.contains('\x1b'));
    assert!(
        ask("two", "verify", &request(&[b"", statement.as_bytes()])).contains(r#""program":"one""#)
    );

    let other_policy = world.read("cloister.toml").replace("'test'", "'other'");
    assert!(
        ask("two", "verify", &request(&[other_policy.as_bytes(), statement.as_bytes()]))
            .starts_with("call: ")
    );
    for (true_part, lie) in [(r#""one""#, r#""two""#), (r#""data":"6d"#, r#""data":"6e"#)] {
        let altered = statement.replace(true_part, lie);
        world.write("altered", &altered);
        world.run("verify statement altered").fails(3, "signature is wrong");
        assert!(ask("two", "verify", &request(&[b"", altered.as_bytes()])).starts_with("call: "));
    }
    world.write("other.toml", other_policy);
    world.run("-p other.toml verify statement statement").fails(3, "policy");
    world.run("verify receipt statement").fails(3, "not a receipt");
}

#[cfg(not(feature = "onnx"))]
#[test]
fn a_build_without_onnx_says_so() {
    let world = World::with_policy(&greeter("line", "modules = ['onnx']"));
    world.run("serve --listen 127.0.0.1:0").fails(1, "--features onnx");
    world.run("run --module onnx x.wasm").fails(2, "--features onnx");
}

#[cfg(feature = "onnx")]
mod onnx {
    use super::*;

    /// One length-delimited field of a protocol buffer.
    fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
        let (content, mut bytes) = (parts.concat(), vec![number << 3 | 2]);
        let mut len = content.len();
        while len >= 0x80 {
            bytes.push(len as u8 | 0x80);
            len >>= 7;
        }
        [bytes, vec![len as u8], content].concat()
    }

    /// A graph of one operator, from the matrices `a` and `b` to `y`. The numbers are onnx.proto's.
    fn model_of(element_type: u8, operator: &str) -> Vec<u8> {
        let node = field(
            1,
            &[
                &field(1, &[b"a"]),
                &field(1, &[b"b"]),
                &field(2, &[b"y"]),
                &field(4, &[operator.as_bytes()]),
            ],
        );
        let value = |number, name: &[u8]| {
            field(number, &[&field(1, &[name]), &field(2, &[&field(1, &[&[8, element_type]])])])
        };
        [
            vec![8, 8],
            field(7, &[&node, &value(11, b"a"), &value(11, b"b"), &value(12, b"y")]),
            field(8, &[&[16, 13]]),
        ]
        .concat()
    }

    fn matrix(rows: u64, elements: &[f32]) -> Vec<u8> {
        let shape = [rows, elements.len() as u64 / rows].map(u64::to_le_bytes);
        [&[1, 0, 0, 0, 2, 0, 0, 0], shape.as_flattened()]
            .concat()
            .into_iter()
            .chain(elements.iter().flat_map(|it| it.to_le_bytes()))
            .collect()
    }

    #[test]
    fn a_model_runs_on_inputs_of_changing_shapes_within_the_memory() {
        let world = World::empty();
        let run = |requests: &[&[u8]]| {
            call_with(&world, "--module onnx -W max-memory-size=64MiB", "onnx/run", requests)
        };
        let product = model_of(1, "MatMul");
        let inputs = [
            [matrix(2, &[1., 2., 3., 4.]), matrix(2, &[5., 6.])].concat(),
            [matrix(1, &[2.]), matrix(1, &[3., 4.])].concat(),
        ];
        assert_eq!(
            run(&[&product, &inputs[0], &inputs[1]]).ok().bytes,
            [b"ok".to_vec(), matrix(2, &[17., 39.]), matrix(1, &[6., 8.])].concat()
        );

        let long = vec![1.; 100_000];
        run(&[&product, &[matrix(100_000, &long), matrix(1, &long)].concat()])
            .fails(1, "memory limit");
        run(&[&product, &inputs[0][..30]]).fails(1, "cut short");
        run(&[&model_of(1, "Nonsense"), &inputs[0]]).fails(1, "Nonsense");
        run(&[&noise(1000)]).fails(1, "Invalid argument");
    }

    #[test]
    fn a_model_that_makes_tract_panic_tells_the_host_nothing() {
        let program = greeter("line", "reads = ['/in/']\nmodules = ['onnx']")
            .replace("listen.socket", "started_by");
        let program = program.replace("'serve'", "'call', 'onnx/run', '/in/model', '/in/zeros'")
            + "stderr = '/log'";
        let world = World::providing(&format!(
            "[files]\n'/in/'.writers = ['acme']\n'/log'.readers = ['acme']\n{program}"
        ));
        let (before, zero) = (world.read("serve.log"), [&[6], &matrix(1, &[0.])[1..]].concat());
        world.write("in/model", model_of(6, "Div"));
        world.write("in/zeros", zero.repeat(2));
        world.by("acme", "put in /in/").ok();
        world.by("acme", "exec line").fails(1, "code 1");
        world.by("acme", "get /log").ok().prints("the model is malformed");
        assert_eq!(world.read("serve.log"), before);
    }
}

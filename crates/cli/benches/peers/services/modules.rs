//! The same work through a native module, and inside Wasm.

use std::fs;

use crate::{
    calling::request,
    table::{Row, medians},
    world::{World, finish, guest, noise, repository},
};

pub(super) fn aes_gcm() -> Vec<Row> {
    let row = |(name, len): (&str, usize)| {
        let request = request(&[&noise(32), &noise(12), b"", &noise(len)]);
        let [ours, inside] =
            rates("aes-gcm/seal", b"", &request, (64 << 20) / len, |ours, inside| {
                assert!(ours == inside)
            });
        let speed = |rate: f64| rate * len as f64 / f64::from(1 << 20);
        Row::new(format!("AES-256-GCM, messages of {name}"), speed(ours), "MiB/s")
            .beside("RustCrypto in Wasm", speed(inside))
            .speedup_of(10.0)
    };
    [("1 KiB", 1 << 10), ("16 KiB", 16 << 10), ("16 MiB", 16 << 20)].map(row).into()
}

pub(super) fn onnx() -> Vec<Row> {
    let model = fs::read(repository().join("target/tools/model.onnx")).unwrap();
    let row = |tokens: u64| {
        // The tokens, the mask and the segments, as 64-bit integers.
        let tensor = |element: fn(u64) -> u64| {
            [7 | 2 << 32, 1, tokens]
                .into_iter()
                .chain((0..tokens).map(element))
                .flat_map(u64::to_le_bytes)
        };
        let inputs: Vec<_> =
            [|index| 2000 + 37 * index, |_| 1, |_| 0].into_iter().flat_map(tensor).collect();
        let [ours, inside] =
            rates("onnx/run", &model, &inputs, 1024 / tokens as usize, |ours, inside| {
                let numbers = |bytes: &[u8]| {
                    bytes.as_chunks().0.iter().map(|it| f32::from_le_bytes(*it)).collect::<Vec<_>>()
                };
                let (ours, inside) = (numbers(&ours[32..]), numbers(inside));
                assert!(
                    ours.len() == inside.len()
                        && ours.iter().zip(inside).all(|(one, other)| (one - other).abs() < 1e-3)
                );
            });
        Row::new(format!("ONNX, all-MiniLM-L6-v2 on {tokens} tokens"), ours, "inferences/s")
            .beside("tract in Wasm", inside)
            .speedup_of(3.0)
    };
    [16, 128].map(row).into()
}

/// Calls a second, through the module and inside. `compare` is given the result of each.
fn rates(
    function: &str,
    model: &[u8],
    input: &[u8],
    count: usize,
    compare: fn(&[u8], &[u8]),
) -> [f64; 2] {
    let world = World::empty();
    world.write("model", model);
    world.write("input", input);
    world.write("both", [&(count as u32).to_le_bytes(), &*request(&[model, input])].concat());
    let (module, files) = (
        function.split_once('/').unwrap().0,
        if model.is_empty() { "input" } else { "model input" },
    );
    medians(3, || {
        let ours = world
            .run(&format!(
                "run --dir . --module {module} {} repeat {count} {function} {files}",
                guest("caller.wasm").display()
            ))
            .ok();
        let both = fs::File::open(world.path("both")).unwrap();
        let inside =
            finish(world.command(&format!("run {}", guest("inside.wasm").display())).stdin(both))
                .ok();
        compare(&ours.bytes, &inside.bytes);
        [ours, inside].map(|ran| count as f64 / ran.stderr.trim().parse::<f64>().unwrap())
    })
}

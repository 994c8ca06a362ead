//! Does in Wasm what `caller.wasm repeat` has a module do, and prints the same.
//!
//! Its input is a count, a model behind its length, and a request. Without a model, the request is
//! for `aes-gcm/seal`. There is no WASI target here, so it calls preview 1 itself.

use aes_gcm::{Aes256Gcm, KeyInit, aead::AeadInPlace};
use tract_onnx::prelude::*;

#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    fn fd_read(fd: u32, vector: &[usize; 2], count: usize, len: &mut usize) -> u32;
    fn fd_write(fd: u32, vector: &[usize; 2], count: usize, len: &mut usize) -> u32;
    fn random_get(bytes: *mut u8, len: usize) -> u32;
    safe fn clock_time_get(clock: u32, precision: u64, time: &mut u64) -> u32;
}

#[unsafe(no_mangle)]
extern "C" fn _start() {
    let input = read_input();
    let rest = &mut &input[..];
    let (count, model) = (word(rest), sized(rest));
    if model.is_empty() { seal(count, rest) } else { infer(count, model, rest) }
}

fn seal(count: usize, request: &mut &[u8]) {
    let (key, nonce, associated) = (sized(request), sized(request), sized(request));
    repeat(count, || {
        let mut text = request.to_vec();
        Aes256Gcm::new(key.into()).encrypt_in_place(nonce.into(), associated, &mut text).unwrap();
        text
    });
}

/// Every input is a matrix of 64-bit integers.
fn infer(count: usize, mut model: &[u8], request: &mut &[u8]) {
    let mut model =
        tract_onnx::onnx().with_ignore_output_shapes(true).model_for_read(&mut model).unwrap();
    let mut inputs = TVec::<TValue>::new();
    while !request.is_empty() {
        let [_, _, rows, _, columns, _] = [(); 6].map(|()| word(request));
        let mut tensor = Tensor::zero::<i64>(&[rows, columns]).unwrap();
        tensor.as_bytes_mut().copy_from_slice(request.split_off(..rows * columns * 8).unwrap());
        model.set_input_fact(inputs.len(), i64::fact([rows, columns]).into()).unwrap();
        inputs.push(tensor.into());
    }
    let plan = model.into_optimized().unwrap().into_runnable().unwrap();
    repeat(count, || plan.run(inputs.clone()).unwrap()[0].as_bytes().to_vec());
}

fn repeat(count: usize, work: impl Fn() -> Vec<u8>) {
    write(1, &work());
    let start = now();
    (0..count).for_each(|_| drop(std::hint::black_box(work())));
    write(2, format!("{}\n", (now() - start) as f64 / 1e9).as_bytes());
}

fn word(bytes: &mut &[u8]) -> usize {
    u32::from_le_bytes(bytes.split_off(..4).unwrap().try_into().unwrap()) as usize
}

fn sized<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let len = word(bytes);
    bytes.split_off(..len).unwrap()
}

fn now() -> u64 {
    let mut time = 0;
    assert_eq!(clock_time_get(1, 0, &mut time), 0);
    time
}

fn read_input() -> Vec<u8> {
    let (mut input, mut chunk, mut len) = (Vec::new(), vec![0; 1 << 20], 1);
    while len > 0 {
        // SAFETY: the vector describes `chunk`.
        assert_eq!(
            unsafe { fd_read(0, &[chunk.as_mut_ptr() as usize, chunk.len()], 1, &mut len) },
            0
        );
        input.extend_from_slice(&chunk[..len]);
    }
    input
}

fn write(fd: u32, bytes: &[u8]) {
    // SAFETY: the vector describes `bytes`.
    assert_eq!(unsafe { fd_write(fd, &[bytes.as_ptr() as usize, bytes.len()], 1, &mut 0) }, 0);
}

#[unsafe(no_mangle)]
unsafe extern "Rust" fn __getrandom_v03_custom(
    bytes: *mut u8,
    len: usize,
) -> Result<(), getrandom::Error> {
    // SAFETY: getrandom passes a buffer that it owns.
    assert_eq!(unsafe { random_get(bytes, len) }, 0);
    Ok(())
}

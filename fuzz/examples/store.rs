//! Whatever someone with the key puts in a store's node and log, a reader neither panics nor hangs.

#![no_main]

#[path = "../../crates/store/tests/store/forge.rs"]
mod forge;

// The input is laid over a sound store, so that even the empty one gets far.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = forge::sample();
    for (part, changes) in parts.iter_mut().zip(input.chunks(400)) {
        part.resize(part.len().max(changes.len()), 0);
        part.iter_mut().zip(changes).for_each(|(byte, change)| *byte ^= change);
    }
    let _ = forge::read_forged(&parts[0], &parts[1]);
});

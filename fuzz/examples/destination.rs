//! A destination that is understood means the same when it is written out again.

#![no_main]

use cloister_policy::Destination;

libfuzzer_sys::fuzz_target!(|rest: &str| {
    for scheme in ["", "https://", "tls://", "insecure_udp://", "isolate://"] {
        if let Ok(destination) = format!("{scheme}{rest}").parse::<Destination>() {
            assert_eq!(destination.to_string().parse().ok(), Some(destination));
        }
    }
});

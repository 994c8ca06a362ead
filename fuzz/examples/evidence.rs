//! No bytes, in any part of any platform's evidence, make a verifier panic or accept without a root.

#![no_main]

use cloister_attest::{Evidence, Timestamp};
use cloister_policy::Platform;

/// A TPM's quote of PCR 0 and an empty signature, which let a log be replayed.
const QUOTE: &[u8] =
    b"\xffTCG\x80\x18\0\0\0\0.........................\0\0\0\x01\0\x0b\x01\x01\0\0";
const SIGNATURE: &[u8] = b"\0\x14\0\x0b\0\0";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut around_a_quote = Evidence::new(Platform::Tpm, QUOTE.into());
    (around_a_quote.signature, around_a_quote.event_log) =
        (Some(SIGNATURE.into()), Some(bytes.into()));
    let _ = around_a_quote.collateral.add_file(bytes);

    let mut all: Vec<_> =
        Platform::ALL.map(|platform| Evidence::new(platform, bytes.into())).into();
    all.push(Evidence {
        signature: Some(bytes.into()),
        ..Evidence::new(Platform::Tpm, QUOTE.into())
    });
    all.push(around_a_quote);
    for evidence in all {
        let _ = evidence.wanted();
        assert!(evidence.inspect(None, &[], Timestamp::from_unix(0)).verdict().is_err());
    }
});

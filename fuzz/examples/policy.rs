//! Any text is refused, or is a policy that can be explained and that reads back the same.

#![no_main]

use cloister_policy::{Policy, explain::Explanation};

libfuzzer_sys::fuzz_target!(|text: &str| match Policy::parse(text) {
    Ok(policy) => {
        assert!(!Explanation::of(&policy).to_string().is_empty());
        assert_eq!(Policy::parse(&policy.to_toml()).unwrap().digest(), policy.digest());
    }
    Err(error) => assert!(error.excerpt().is_none_or(|(text, span)| text.get(span).is_some())),
});

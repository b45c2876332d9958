//! Runs the target that `FUZZ_TARGET` names under libFuzzer.

#![no_main]

use std::sync::LazyLock;

static CHECK: LazyLock<fn(&[u8]) -> bool> =
    LazyLock::new(|| rawbuf_fuzz::target(&std::env::var("FUZZ_TARGET").unwrap_or_default()));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    CHECK(input);
});

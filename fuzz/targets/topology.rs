//! Runs `rawbuf_fuzz::topology` under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    rawbuf_fuzz::topology::check(input);
});

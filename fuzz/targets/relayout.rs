//! Runs `rawbuf_fuzz::relayout` under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    rawbuf_fuzz::relayout::check(input);
});

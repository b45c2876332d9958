//! Runs `rawbuf_fuzz::card` under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    rawbuf_fuzz::card::check(input);
});

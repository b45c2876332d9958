//! Runs `rawbuf_fuzz::client_options` under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    rawbuf_fuzz::client_options::check(input);
});

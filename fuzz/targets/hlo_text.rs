//! Runs `rawbuf_fuzz::hlo_text` under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    rawbuf_fuzz::hlo_text::check(input);
});

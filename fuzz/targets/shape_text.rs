//! Runs `rawbuf_fuzz::shape_text` under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    rawbuf_fuzz::shape_text::check(input);
});

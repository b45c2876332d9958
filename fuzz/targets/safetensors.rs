//! Runs `rawbuf_fuzz::safetensors` under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    rawbuf_fuzz::safetensors::check(input);
});

//! What must hold for any input to rawbuf's parsers and its relayout planner.
//!
//! Each module's `check` panics on a fault, and says whether the library accepted the input.
//! `scripts/fuzz.sh` drives them with libFuzzer, and `tests/seeds.rs` with the seeds alone.

pub mod card;
pub mod client_options;
pub mod hlo_text;
pub mod relayout;
pub mod safetensors;
pub mod shape_text;
pub mod topology;

use rawbuf::{Code, Error};

/// The text as an editor on another system would save it: with a byte order mark and CRLF.
fn pasted(text: &str) -> String {
    format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))
}

#[track_caller]
fn assert_refusal(error: &Error, codes: &[Code]) {
    assert!(codes.contains(&error.code()) && !error.message().is_empty(), "{error}");
}

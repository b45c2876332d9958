//! What must hold for any input to rawbuf's parsers and its relayout planner.
//!
//! Each module's `check` panics on a fault, and says whether the library accepted the input.
//! `scripts/fuzz.sh` drives them with libFuzzer, and `tests/seeds.rs` with the seeds alone.

mod card;
mod client_options;
mod hlo_text;
mod relayout;
mod safetensors;
mod shape_text;
mod topology;

use rawbuf::{Code, Result};

/// The check with this name, which is also that of its folder of seeds.
pub fn target(name: &str) -> fn(&[u8]) -> bool {
    match name {
        "card" => card::check,
        "client_options" => client_options::check,
        "hlo_text" => hlo_text::check,
        "relayout" => relayout::check,
        "safetensors" => safetensors::check,
        "shape_text" => shape_text::check,
        "topology" => topology::check,
        _ => panic!("there is no fuzz target {name:?}"),
    }
}

/// The text as an editor on another system would save it: with a byte order mark and CRLF.
fn pasted(text: &str) -> String {
    format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))
}

/// The value, or none if there is an error, which must have a message and one of these codes.
#[track_caller]
fn accepted<T>(result: Result<T>, codes: &[Code]) -> Option<T> {
    if let Err(error) = &result {
        assert!(codes.contains(&error.code()) && !error.message().is_empty(), "{error}");
    }
    result.ok()
}

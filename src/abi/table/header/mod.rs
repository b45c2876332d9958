//! Everything that `include/rawbuf.h` declares. cbindgen reads this folder, comments included.

#![allow(non_camel_case_types)]

mod api;
mod constants;
mod handles;
mod reports;
mod structs;

pub use api::*;
pub use constants::*;
pub use handles::*;
pub use reports::*;
pub use structs::*;

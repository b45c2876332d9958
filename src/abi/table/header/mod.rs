//! The types and numbers of `include/rawbuf.h`. cbindgen reads this folder, comments included.

#![allow(non_camel_case_types)]

mod constants;
mod handles;
mod reports;
mod structs;

pub use constants::*;
pub use handles::*;
pub use reports::*;
pub use structs::*;

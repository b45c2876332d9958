//! Programs written against each release of the Rust API. Never edit a release's files.

#![allow(deprecated)]

#[macro_use]
mod pins;

mod items_0_1;
mod program_0_1;
mod program_0_2;

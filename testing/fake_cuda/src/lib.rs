//! A strict stand-in for the CUDA driver, for tests. It is no GPU: see README.md.

// Each layer uses only those above it.
mod failure;
mod os;
mod settings;

mod capture;
mod order;
mod races;

mod memory;
mod streams;
mod work;

mod driver;
mod schedule;

mod call;

pub mod api;
pub mod control;

//! Breaks each of the fake's rules and sees it caught, beside the legal use that is nearest to it.

#![allow(clippy::undocumented_unsafe_blocks, reason = "the tests misuse the driver on purpose")]

mod captures;
mod contexts;
mod copies;
mod faults;
mod kernels;
mod memory;
mod ordering;
mod pools;
mod support;

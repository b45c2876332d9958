//! Vectorised copy, fill, scan, pack, cast and relayout over plain memory.
//!
//! Nothing here starts a thread or takes a lock. Large work is cut into parts for the caller to spread.
//!
//! `vector` wraps each instruction set, `kernels` holds the inner loops, `plan` chooses among them and `tiles` runs
//! them. `scalar` is the reference that they are tested against.

mod any_cast;
mod block;
mod bytes;
mod cast;
mod compare;
mod dims;
mod fold;
mod kernels;
mod level;
mod numbers;
mod plan;
mod relayout;
mod rounding;
mod scalar;
#[cfg(test)]
mod tests;
mod tiles;
mod vector;
mod workspace;

pub use block::{Axis, Block, Direction};
pub(crate) use bytes::{SHORT_RANGE, move_cached};
pub use bytes::{Stores, copy_many, fill, scan_words};
pub(crate) use cast::Cast;
pub use compare::Mismatches;
pub(crate) use compare::Rule;
pub use level::{SimdLevel, simd_level};
pub use numbers::{Encoding, Scalar};
pub use relayout::Relayout;
pub use scalar::Damage;

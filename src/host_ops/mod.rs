//! Vectorised copy, fill, scan, pack and relayout over plain memory.
//!
//! Nothing here starts a thread or takes a lock. Large work is cut into parts for the caller to spread.

mod block;
mod bytes;
mod level;
mod relayout;
mod scalar;

pub use block::{Axis, Block, Direction};
pub use bytes::{Damage, Stores, copy, copy_many, fill, scan};
pub use level::{SimdLevel, simd_level};
pub use relayout::Relayout;

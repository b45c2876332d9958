//! The inner loops, each written once for every vector width.
//!
//! The unsafe functions here share one contract: the CPU runs `V`, and each pointer is valid for the bytes that the
//! function's comment says it reads or writes. A caller that streams must fence.

pub mod ahead;
pub mod casting;
pub mod lines;
pub mod packing;
pub mod ranges;
pub mod rows;
pub mod shuffle;

//! The inner loops, each written once for every vector width.

pub mod ahead;
pub mod lines;
pub mod packing;
pub mod ranges;
pub mod rows;
pub mod shuffle;

//! Decides how a relayout is cut up and which kernels move each piece.

pub mod matrices;
pub mod staged;
pub mod tiling;
pub mod walk;

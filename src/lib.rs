//! Byte-level access to XLA device memory.

pub mod error;
pub mod host_ops;

pub use error::{Code, Error, Result};

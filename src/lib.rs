//! Byte-level access to XLA device memory.

pub mod error;

pub use error::{Code, Error, Result};

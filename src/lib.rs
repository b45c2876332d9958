//! Byte-level access to XLA device memory.

pub mod error;
pub mod host_ops;
#[doc(hidden)]
pub mod sys;

pub use error::{Code, Error, Result};

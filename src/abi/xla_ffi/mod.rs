//! Wraps XLA FFI handlers in handlers that check them.

mod entries;

mod frame;

pub use entries::checked;

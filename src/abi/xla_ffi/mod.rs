//! Wraps XLA FFI handlers in handlers that check them.

mod entry_points;

mod frame;

pub use entry_points::checked;

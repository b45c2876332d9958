//! XLA FFI handlers: those that check others, and those that do our own work.

mod entry_points;
mod own_handlers;

mod frame;

pub use entry_points::checked;
pub use own_handlers::{blocks_handler, results_handler};

//! XLA FFI handlers: those that check others, and the one that fills its results.

mod entry_points;
mod results;

mod frame;

pub use entry_points::checked;
pub use results::results_handler;

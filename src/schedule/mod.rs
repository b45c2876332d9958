//! Picks who moves the bytes between two ends, and starts the work when its events allow.

mod copies;

mod routes;

mod lanes;
mod submit;

mod end;
mod held;

pub use copies::Copies;
pub use end::{End, Mover};
pub use held::Held;
pub use lanes::{STEP_BYTES, run_lanes};
pub use submit::{schedule, when_ready};

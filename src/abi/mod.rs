//! The C boundary. It translates, and holds no logic.

mod table;

mod pjrt;
mod xla_ffi;

mod error;
mod fence;

//! The C boundary. It translates, and holds no logic.

mod table;

mod pjrt;

mod error;
mod fence;

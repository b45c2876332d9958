//! The C boundary. It translates, and holds no logic.

mod table;

mod error;
mod fence;

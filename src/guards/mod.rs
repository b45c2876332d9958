//! Guard bands round allocations: filling them, checking them, and the mode that guards all.

mod mode;

mod bands;

pub use bands::{GuardBands, Label};
pub use mode::checked_after;

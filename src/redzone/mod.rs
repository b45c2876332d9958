//! For kernel authors: guarded buffers, reports of the writes that strayed, seeded initial values,
//! and a comparator.

pub(crate) mod checked;
mod client_checks;
mod kernel_buffers;

mod allocator;
mod comparator;
mod initial_values;

pub use allocator::RedzoneAllocator;
pub use client_checks::check_all_clients;
pub use comparator::{Comparison, Mismatch, compare};
pub use initial_values::InitialValues;
pub use kernel_buffers::{BuffersToCreate, KernelBufferOptions, KernelBuffers};

//! Guarded buffers for kernels, and reports of the writes that strayed.

mod allocator;

pub use allocator::{RedzoneAllocator, RedzoneReport};

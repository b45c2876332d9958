//! The parts of `std` through which threads meet. The model checker puts its own in their place,
//! and sees no switch of threads at an atomic or a cell that comes from elsewhere.

pub use std::sync::atomic::{AtomicBool, AtomicUsize};
pub use std::sync::{Condvar, Mutex, MutexGuard, OnceLock};
pub use std::thread_local;
pub use std::time::Instant;

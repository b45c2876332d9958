//! The parts of `std` through which threads meet. The model checker puts its own in their place,
//! and sees no switch of threads at an atomic or a cell that comes from elsewhere.

#[cfg(all(test, feature = "model-check"))]
pub use crate::models::primitives::*;

#[cfg(not(all(test, feature = "model-check")))]
pub use {
    libc::pthread_self,
    std::sync::atomic::{AtomicBool, AtomicUsize},
    std::sync::{Condvar, Mutex, MutexGuard, OnceLock},
    std::thread::Builder,
    std::thread_local,
    std::time::Instant,
};

/// Whether any thread holds the lock.
#[cfg(not(all(test, feature = "model-check")))]
pub fn is_held<T>(mutex: &Mutex<T>) -> bool {
    matches!(mutex.try_lock(), Err(std::sync::TryLockError::WouldBlock))
}

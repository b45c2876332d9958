//! Locks that survive a panic and a fork.
//!
//! These wrap the standard futex locks, which keep no process-wide state. `parking_lot` keeps a
//! global table of parked threads, which a forked child would inherit without the threads.

use std::mem::ManuallyDrop;
use std::sync::PoisonError;
use std::time::Duration;

pub(crate) use super::primitives::thread_local;
use super::primitives::{self, Instant};
pub use super::primitives::{AtomicBool, AtomicUsize, MutexGuard, OnceLock};

/// A mutex that ignores poisoning: a panic becomes one call's error and must not spread.
#[derive(Default)]
pub struct Mutex<T>(ManuallyDrop<primitives::Mutex<T>>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Mutex(ManuallyDrop::new(primitives::Mutex::new(value)))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Drop for Mutex<T> {
    /// Only a fork leaves a mutex held with nobody to release it. Its value may be half changed, so
    /// a child that destroys an inherited handle must leak that.
    fn drop(&mut self) {
        if !primitives::is_held(&self.0) {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        }
    }
}

#[derive(Default)]
pub struct Condvar(primitives::Condvar);

impl Condvar {
    /// Sleeps until notified or until the deadline. It may also wake for no reason.
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>, deadline: Deadline) -> MutexGuard<'a, T> {
        match deadline.time_left() {
            None => self.0.wait(guard).unwrap_or_else(PoisonError::into_inner),
            Some(left) => {
                self.0.wait_timeout(guard, left).unwrap_or_else(PoisonError::into_inner).0
            }
        }
    }

    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}

/// Busies the core until `is_done`, for at most about as long as it takes to sleep and be woken.
pub fn spin_until(is_done: impl Fn() -> bool) {
    // To the model checker, one look is as good as many.
    let looks = if cfg!(feature = "model-check") { 1 } else { 2000 };
    (0..looks).take_while(|_| !is_done()).for_each(|_| std::hint::spin_loop());
}

/// The moment at which a wait gives up.
#[derive(Clone, Copy)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    pub const NEVER: Deadline = Deadline(None);

    pub fn after(timeout: Option<Duration>) -> Deadline {
        Deadline(timeout.and_then(|timeout| Instant::now().checked_add(timeout)))
    }

    pub fn time_left(self) -> Option<Duration> {
        self.0.map(|moment| moment.saturating_duration_since(Instant::now()))
    }

    pub fn has_passed(self) -> bool {
        self.time_left() == Some(Duration::ZERO)
    }
}

#[cfg(all(test, not(feature = "model-check")))]
mod tests {
    use std::sync::Arc;

    use super::Mutex;

    #[test]
    fn only_a_mutex_that_a_lost_thread_holds_leaks_its_value() {
        let value = Arc::new(());
        let [free, held] = [(); 2].map(|()| Mutex::new(value.clone()));
        drop(free.lock());
        drop(free);
        assert_eq!(Arc::strong_count(&value), 2);
        std::mem::forget(held.lock());
        drop(held);
        assert_eq!(Arc::strong_count(&value), 2);
    }
}

//! The producing side of an event.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::state::{Event, State};
use crate::error::{Result, error};

/// The right to settle one event. Dropping it unsettled fails the event with `CANCELLED`.
#[derive(Debug)]
pub struct Promise(pub(super) Arc<State>);

impl Promise {
    /// Creates a promise with a pending event.
    pub fn new() -> Promise {
        Promise(State::new(true))
    }

    /// A promise that the library itself is sure to keep.
    pub(crate) fn internal() -> Promise {
        Promise(State::new(false))
    }

    /// The event that this promise settles.
    pub fn event(&self) -> Event {
        Event(Some(self.0.clone()))
    }

    /// Settles the event.
    pub fn set(self, result: Result) {
        self.0.settle(result);
    }

    /// Settles the event as `source` settles.
    pub fn follow(self, source: &Event) {
        source.then(|result| self.set(result));
    }

    /// The same promise, which the end of its client no longer cancels: it is now sure to be kept.
    pub(crate) fn uncancellable(self) -> Promise {
        self.0.in_flight.store(true, Ordering::Relaxed);
        self
    }

    /// Refuses a promise that was inherited through `fork`.
    pub(crate) fn check_origin(&self) -> Result {
        self.0.origin.check()
    }
}

impl Default for Promise {
    fn default() -> Promise {
        Promise::new()
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        if !self.0.is_settled() {
            self.0.settle(Err(match std::thread::panicking() {
                true => error!(Internal, "the work behind the event panicked"),
                false => error!(Cancelled, "the promise was dropped before it was set"),
            }));
        }
    }
}

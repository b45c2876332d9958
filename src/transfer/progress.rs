//! Lets a long copy be watched and cancelled.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::error::{Result, ensure};
use crate::event::Event;

/// How far a [`ViewCopy`](super::ViewCopy) has come.
#[derive(Debug)]
pub struct CopyProgress {
    done: AtomicUsize,
    total: usize,
    is_cancelled: AtomicBool,
}

impl CopyProgress {
    pub(super) fn new(total: usize) -> Arc<CopyProgress> {
        let (done, is_cancelled) = Default::default();
        Arc::new(CopyProgress { done, total, is_cancelled })
    }

    /// The bytes of the destinations that are written so far. It may lag a moment behind the event.
    pub fn done(&self) -> usize {
        self.done.load(Relaxed)
    }

    /// The bytes of all destinations.
    pub fn total(&self) -> usize {
        self.total
    }

    /// Fails the copy with `CANCELLED`, once the few dozen MiB that are under way have moved.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    pub(super) fn check_wanted(&self) -> Result {
        ensure!(!self.is_cancelled.load(Relaxed), Cancelled, "the copy was cancelled");
        Ok(())
    }

    /// Counts `bytes` as done if `written` succeeds.
    pub(super) fn count(self: &Arc<Self>, written: &Event, bytes: usize) {
        let progress = self.clone();
        written.then(move |result| {
            progress.done.fetch_add(result.map_or(0, |()| bytes), Relaxed);
        });
    }
}

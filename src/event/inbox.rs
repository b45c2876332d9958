//! Lets one thread wait for any of many events, where callbacks are not wanted.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::{Event, callbacks};
use crate::error::{Result, error};
use crate::os::fork::Origin;
use crate::os::sync::{Condvar, Deadline, Mutex, rank};

/// A queue of tokens, each of which arrives when its event has settled.
///
/// It suits a runtime, such as Python's, that foreign threads must not enter.
#[derive(Default)]
pub struct Inbox {
    origin: Origin,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    tokens: Mutex<VecDeque<u64>, { rank::BOOKKEEPING }>,
    arrived: Condvar,
}

impl Inbox {
    /// Queues `token` once `event` has settled, in either way.
    pub fn watch(&self, event: &Event, token: u64) -> Result {
        self.origin.check()?;
        self.shared.tokens.lock().try_reserve(1)?;
        let shared = self.shared.clone();
        event.then(move |_| {
            shared.tokens.lock().push_back(token);
            shared.arrived.notify_one();
        });
        Ok(())
    }

    /// Takes the oldest token, or gives `DEADLINE_EXCEEDED` after `timeout`.
    pub fn take(&self, timeout: Option<Duration>) -> Result<u64> {
        self.origin.check()?;
        callbacks::before_blocking();
        let (deadline, mut tokens) = (Deadline::after(timeout), self.shared.tokens.lock());
        while tokens.is_empty() && !deadline.has_passed() {
            tokens = callbacks::wait(&self.shared.arrived, &self.shared.tokens, tokens, deadline);
        }
        tokens.pop_front().ok_or_else(|| error!(DeadlineExceeded, "the inbox is empty"))
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        if self.origin.is_inherited() {
            // The parent may have been changing the queue.
            std::mem::forget(self.shared.clone());
        }
    }
}

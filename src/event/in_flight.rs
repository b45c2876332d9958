//! A bound on the work that one device has in flight. It never blocks: further work queues.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Event, Promise};
use crate::os::sync::Mutex;

pub struct InFlightLimit(Mutex<State>);

struct State {
    free: usize,
    waiting: VecDeque<Promise>,
}

/// One place among the work in flight. Dropping it lets the oldest waiting work start.
pub struct Permit(Arc<InFlightLimit>);

impl InFlightLimit {
    pub fn new(limit: usize) -> Arc<InFlightLimit> {
        Arc::new(InFlightLimit(Mutex::new(State { free: limit, waiting: VecDeque::new() })))
    }

    /// Runs `start` as soon as there is a place.
    pub fn when_free(self: &Arc<Self>, start: impl FnOnce(Permit) + Send + 'static) {
        let mut state = self.0.lock();
        let turn = if state.free > 0 {
            state.free -= 1;
            Event::ready()
        } else {
            // An event, because a chain of those does not grow the stack.
            let promise = Promise::internal();
            let turn = promise.event();
            state.waiting.push_back(promise);
            turn
        };
        drop(state);
        let limit = self.clone();
        turn.then(move |_| start(Permit(limit)));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        let Some(next) = state.waiting.pop_front() else { return state.free += 1 };
        drop(state);
        next.set(Ok(()));
    }
}

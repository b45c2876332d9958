//! Fails the waits that a destroyed client would otherwise leave open.

use std::any::Any;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};

use super::state::State;
use super::{Event, Promise};
use crate::error::{Code, Error, Result, error};
use crate::os::fork::Origin;
use crate::os::lists::push_pruning;
use crate::os::sync::Mutex;

/// The life of one client, as the layers below it see it.
///
/// Work in flight ends by itself. What waits for the caller or another runtime may not, so the
/// scope cancels it when it closes.
pub struct Scope {
    pub origin: Origin,
    /// What the layers above keep for as long as any of the client's memory lives.
    pub attachment: OnceLock<Arc<dyn Any + Send + Sync>>,
    /// `None` once closed.
    watched: Mutex<Option<Vec<Weak<State>>>>,
}

impl Scope {
    pub fn new() -> Arc<Scope> {
        let watched = Mutex::new(Some(Vec::new()));
        Arc::new(Scope { origin: Origin::current(), attachment: OnceLock::new(), watched })
    }

    /// A promise whose event also fails when the scope closes.
    pub fn promise(&self) -> Promise {
        let promise = Promise::internal();
        self.watch(&promise.0).unwrap_or_else(|error| promise.0.settle(Err(error)));
        promise
    }

    /// `event`, made sure to settle by the time the scope closes or its work ends.
    pub fn bound(&self, event: Event) -> Event {
        Scope::bound_by_any([self], event)
    }

    /// Like [`bound`](Self::bound), for work that belongs to several clients.
    pub fn bound_by_any<'a>(scopes: impl IntoIterator<Item = &'a Scope>, event: Event) -> Event {
        if !event.awaits_outsider() {
            return event;
        }
        let promise = Promise::internal();
        match scopes.into_iter().try_for_each(|scope| scope.watch(&promise.0)) {
            // The event may stand for a kernel that still uses the memory, so it must not end early.
            Err(error) if error.code() == Code::ResourceExhausted => return event,
            watched => watched.unwrap_or_else(|error| promise.0.settle(Err(error))),
        }
        let bounded = promise.event();
        promise.follow(&event);
        bounded
    }

    pub fn close(&self) {
        let watched = self.watched.lock().take();
        let error = destroyed();
        for state in watched.iter().flatten().filter_map(Weak::upgrade) {
            if !state.in_flight.load(Ordering::Relaxed) {
                state.settle(Err(error.clone()));
            }
        }
    }

    fn watch(&self, state: &Arc<State>) -> Result {
        let mut watched = self.watched.lock();
        let watched = watched.as_mut().ok_or_else(destroyed)?;
        let is_open =
            |state: &Weak<State>| state.upgrade().is_some_and(|state| !state.is_settled());
        push_pruning(watched, Arc::downgrade(state), is_open)
    }
}

pub fn destroyed() -> Error {
    error!(Cancelled, "the client was destroyed")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::headroom;

    #[test]
    fn an_event_that_there_is_no_room_to_watch_does_not_end_early() {
        let (scope, promise) = (Scope::new(), Promise::new());
        let bounded = headroom::while_full(|| scope.bound(promise.event()));
        assert_eq!(bounded.poll(), None);
        promise.set(Ok(()));
        assert_eq!(bounded.poll(), Some(Ok(())));
    }
}

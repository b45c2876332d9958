//! The life of one client, as the layers below it see it: when it ends, and whether it has broken.

use std::any::Any;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};

use super::state::State;
use super::{Event, Promise};
use crate::error::{Code, Error, Result, catch_panic, error};
use crate::os::fork::Origin;
use crate::os::lists::push_pruning;
use crate::os::sync::{Mutex, rank};

/// Work in flight ends by itself. A wait for the caller or another runtime may not, so the scope
/// cancels it when it closes.
#[derive(Default)]
pub struct Scope {
    pub origin: Origin,
    /// What the layers above keep for as long as any of the client's memory lives.
    pub attachment: OnceLock<Arc<dyn Any + Send + Sync>>,
    /// The first panic in the client's work, after which its state cannot be trusted.
    panic: OnceLock<Error>,
    /// `None` once closed.
    watched: Mutex<Option<Vec<Weak<State>>>, { rank::BOOKKEEPING }>,
}

impl Scope {
    pub fn new() -> Arc<Scope> {
        Arc::new(Scope { watched: Mutex::new(Some(Vec::new())), ..Scope::default() })
    }

    /// Refuses new work in a forked child, and after a panic.
    #[inline]
    pub fn check_usable(&self) -> Result {
        self.origin.check()?;
        self.panic.get().map_or(Ok(()), |panic| Err(refusal_after(panic)))
    }

    /// Runs part of the client's work. A panic in it becomes an error, and breaks the client.
    pub fn run<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        catch_panic(|| Ok(work())).inspect_err(|panic| self.break_on(panic))?
    }

    /// Refuses all later work if `error` came from a panic.
    pub fn break_on(&self, error: &Error) {
        if error.is_panic() {
            let _ = self.panic.set(error.clone());
        }
    }

    /// A promise whose event also fails when the scope closes.
    pub fn promise(&self) -> Promise {
        let promise = Promise::internal();
        self.watch(&promise.0).unwrap_or_else(|error| promise.0.settle(Err(error)));
        promise
    }

    /// An event that follows `event`, but is cancelled if one of `scopes` closes first.
    ///
    /// `event` may stand for a kernel that runs on regardless, so `memory` is kept until it settles.
    pub fn cancellable<'a, M: Clone + Send + 'static>(
        scopes: impl IntoIterator<Item = &'a Arc<Scope>>,
        event: Event,
        memory: &M,
    ) -> Event {
        if !event.awaits_outsider() {
            return event;
        }
        let promise = Promise::internal();
        match scopes.into_iter().try_for_each(|scope| scope.watch(&promise.0)) {
            // A lack of memory is no reason to end a wait.
            Err(error) if error.code() == Code::ResourceExhausted => return event,
            watched => watched.unwrap_or_else(|error| promise.0.settle(Err(error))),
        }
        let (cancellable, memory) = (promise.event(), memory.clone());
        event.then(move |result| {
            drop(memory);
            promise.set(result);
        });
        cancellable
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

#[cold]
fn refusal_after(panic: &Error) -> Error {
    error!(Internal, "the client takes no more work, since earlier {}", panic.message())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::headroom;

    #[test]
    fn an_event_that_there_is_no_room_to_watch_does_not_end_early() {
        let (scope, promise) = (Scope::new(), Promise::new());
        let bounded = headroom::while_full(|| Scope::cancellable([&scope], promise.event(), &()));
        assert_eq!(bounded.poll(), None);
        promise.set(Ok(()));
        assert_eq!(bounded.poll(), Some(Ok(())));
    }
}

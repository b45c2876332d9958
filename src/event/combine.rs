//! Events made from other events.

use std::sync::Arc;

use super::state::State;
use super::{Event, Promise};
use crate::error::{Result, catch_panic};

impl Event {
    /// An event that settles when all of `events` have, with the first error in their order.
    pub fn join<'a>(events: impl IntoIterator<Item = &'a Event>) -> Event {
        let mut open = events.into_iter().filter(|event| !event.has_succeeded());
        let Some(first) = open.next() else { return Event::ready() };
        let Some(second) = open.next() else { return first.clone() };

        let members: Vec<Event> = [first, second].into_iter().chain(open).cloned().collect();
        let joined = State::new(members.iter().any(Event::awaits_outsider));
        let join = Arc::new(Join { members, promise: Some(Promise(joined.clone())) });
        for member in &join.members {
            let share = join.clone();
            member.then(move |_| drop(share));
        }
        Event(Some(joined))
    }

    /// An event that succeeds when this one settles, whatever its result.
    pub(crate) fn ignore_error(&self) -> Event {
        if self.is_done() { Event::ready() } else { self.map(|_| Ok(())) }
    }

    /// An event whose result is this one's, passed through `map`.
    pub(crate) fn map(&self, map: impl FnOnce(Result) -> Result + Send + 'static) -> Event {
        let promise = Promise(State::new(self.awaits_outsider()));
        let event = promise.event();
        self.then(|result| promise.set(map(result)));
        event
    }

    /// Starts `next` once this event has succeeded. The event returned ends with that work.
    pub(crate) fn and_then(&self, next: impl FnOnce() -> Result<Event> + Send + 'static) -> Event {
        if let Some(result) = self.poll() {
            return result.and_then(|()| next()).unwrap_or_else(Event::failed);
        }
        let promise = Promise::internal();
        let event = promise.event();
        self.then(|result| match result.and_then(|()| catch_panic(next)) {
            Ok(work) => promise.follow(&work),
            Err(error) => promise.set(Err(error)),
        });
        event
    }

    /// Like [`and_then`](Self::and_then), for a `next` that calls user code and also sees failures.
    pub(crate) fn then_call(
        &self,
        next: impl FnOnce(Result) -> Result<Event> + Send + 'static,
    ) -> Event {
        let promise = Promise::internal();
        let event = promise.event();
        self.notify(|result| promise.follow(&next(result).unwrap_or_else(Event::failed)));
        event
    }
}

/// Each member holds a share until it settles, so the last of them drops this.
struct Join {
    members: Vec<Event>,
    promise: Option<Promise>,
}

impl Drop for Join {
    fn drop(&mut self) {
        if let Some(promise) = self.promise.take() {
            promise.set(self.members.iter().filter_map(Event::poll).collect());
        }
    }
}

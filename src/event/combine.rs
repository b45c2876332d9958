//! Events made from other events.

use std::sync::Arc;

use super::state::State;
use super::{Event, Promise, callbacks};
use crate::error::{Result, catch_panic};

impl Event {
    /// An event that settles when all of `events` have, with the first error in their order.
    pub fn join<'a>(events: impl IntoIterator<Item = &'a Event>) -> Event {
        let mut open = events.into_iter().filter(|event| !event.has_succeeded());
        let Some(first) = open.next() else { return Event::ready() };
        let Some(second) = open.next() else { return first.clone() };

        let members: Vec<Event> = [first, second].into_iter().chain(open).cloned().collect();
        let joined = State::new(members.iter().any(Event::awaits_outsider));
        let join = Arc::new(Join { members, joined: joined.clone() });
        for member in &join.members {
            let share = join.clone();
            member.then(move |_| drop(share));
        }
        Event(Some(joined))
    }

    /// Like [`then`](Self::then), for a step that starts more work. The result ends with that work.
    pub(crate) fn chain(
        &self,
        step: impl FnOnce(Result) -> Result<Event> + Send + 'static,
    ) -> Event {
        let run = |result| catch_panic(|| step(result)).unwrap_or_else(Event::failed);
        if let Some(result) = self.poll() {
            return run(result);
        }
        let promise = Promise(State::new(self.awaits_outsider()));
        let event = promise.event();
        self.then(|result| promise.follow(&run(result)));
        event
    }

    /// Like [`chain`](Self::chain), for a step that is left out after a failure.
    pub(crate) fn and_then(&self, step: impl FnOnce() -> Result<Event> + Send + 'static) -> Event {
        self.chain(|result| result.and_then(|()| step()))
    }

    /// Runs `work` on a callback thread, and gives its result. Waiting for that cannot deadlock, even
    /// from other such work, because a thread that waits is replaced.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn spawn(work: impl FnOnce() -> Result + Send + 'static) -> Result<Event> {
        callbacks::start()?;
        let promise = Promise::internal();
        let event = promise.event();
        callbacks::post(move || promise.set(catch_panic(work)));
        Ok(event)
    }

    /// Runs user code that starts work and cannot be refused, as [`callbacks::release`] does. The result
    /// ends with that work.
    pub(crate) fn of_user_code(start: impl FnOnce() -> Result<Event> + Send + 'static) -> Event {
        let promise = Promise::internal();
        let event = promise.event();
        callbacks::release(move || promise.follow(&start().unwrap_or_else(Event::failed)));
        event
    }
}

/// Each member holds a share until it settles, so the last of them drops this.
struct Join {
    members: Vec<Event>,
    joined: Arc<State>,
}

impl Drop for Join {
    fn drop(&mut self) {
        self.joined.settle(self.members.iter().filter_map(Event::poll).collect());
    }
}

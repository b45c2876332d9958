//! Hands work to a back end once the events that it waits for allow.

use std::time::Instant;

use smallvec::SmallVec;

use super::MemorySpace;
use crate::backend::{self, Completion, Place, Work};
use crate::error::{Result, catch_panic};
use crate::event::{Event, Promise};
use crate::os::trace::{self, Transfer};

/// Runs the work that `build` makes, on the back end of `space` or else on the host, after `after`.
///
/// `build` runs only once the awaited memory exists, and `held` lives until the work ends. If an
/// event fails, the work takes the first such error and is never built.
///
/// # Safety
/// The work meets the contract of `Backend::submit` for as long as `held` lives.
pub unsafe fn schedule<'a, H: Send + 'static>(
    space: Option<&MemorySpace>,
    after: impl IntoIterator<Item = &'a Event>,
    held: H,
    build: impl FnOnce(&H) -> Result<Work> + Send + 'static,
) -> Event {
    let backend = space.map_or_else(backend::host, |space| space.backend().clone());
    let open: SmallVec<[Event; 2]> =
        after.into_iter().filter(|event| !event.has_succeeded()).cloned().collect();
    // The device can do the waiting only if it can do all of it.
    let (gate, followed) = match open.iter().all(|event| backend.can_follow(event)) {
        true => (Event::ready(), open),
        false => (Event::join(&open), SmallVec::new()),
    };
    let gate = match space {
        Some(space) => space.scope().bound(gate),
        None => gate,
    };

    let called = trace::is_on().then(Instant::now);
    let limit = space.and_then(MemorySpace::in_flight).cloned();
    let promise = Promise::internal();
    let event = promise.event();
    gate.then(move |passed| {
        let work = passed.and_then(|()| catch_panic(|| build(&held)));
        let done = Completion::new(promise, held);
        let work = match work {
            Ok(work) => work,
            Err(error) => return done.finish(Err(error)),
        };
        let submit = move |mut done: Completion| {
            done.trace = called.map(|called| trace_of(&work, backend.place(), called));
            // SAFETY: the caller vouches for the work, `done` has `held`, and the events are checked.
            unsafe { backend.submit(work, &followed, done) }
        };
        match limit {
            Some(limit) => limit.when_free(|permit| submit(done.also_holding(permit))),
            None => submit(done),
        }
    });
    event
}

fn trace_of(work: &Work, place: Place, called: Instant) -> Box<Transfer> {
    let (operation, bytes) = work.summary();
    Box::new(Transfer {
        operation,
        bytes,
        place: place.to_string(),
        path: "none",
        called,
        started: Instant::now(),
    })
}

//! Hands work to a back end once the events that it waits for allow.

use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use super::{InFlightLimit, MemorySpace};

use crate::backend::{self, Completion, Place, Work};
use crate::error::{Result, catch_panic, ignore_panic};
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
    let limit = space.and_then(MemorySpace::in_flight).cloned();
    // SAFETY: the caller's promise.
    unsafe { schedule_within(limit, space, after, held, build) }
}

/// Like [`schedule`], but the work counts towards `limit`, whatever its space.
///
/// # Safety
/// As for [`schedule`].
pub unsafe fn schedule_within<'a, H: Send + 'static>(
    limit: Option<Arc<InFlightLimit>>,
    space: Option<&MemorySpace>,
    after: impl IntoIterator<Item = &'a Event>,
    held: H,
    build: impl FnOnce(&H) -> Result<Work> + Send + 'static,
) -> Event {
    let backend = space.map_or_else(backend::host, |space| space.backend().clone());
    let open: SmallVec<[Event; 2]> =
        after.into_iter().filter(|event| !event.has_succeeded()).cloned().collect();
    // The device can do the waiting only if it can do all of it. Under a limit it must not: work
    // that only waits would take the place of the work that it may be waiting for.
    let follows = limit.is_none() && open.iter().all(|event| backend.can_follow(event));
    let (gate, followed) = match follows {
        true => (Event::ready(), open),
        false => (Event::join(&open), SmallVec::new()),
    };
    let gate = match space {
        Some(space) => space.scope().bound(gate),
        None => gate,
    };

    let called = trace::is_on().then(Instant::now);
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
            let start = || unsafe { backend.submit(work, &followed, done) };
            // A panic fails the event. It must not fail a call whose other work has started.
            ignore_panic(start);
        };
        match limit {
            Some(limit) => limit.when_free(|permit| {
                // The event settles first, or it would wait for all the work that is queued.
                done.event().then(move |_| drop(permit));
                submit(done)
            }),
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

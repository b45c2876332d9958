//! Hands work to its mover once the events that it waits for allow.

use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use super::{Held, Mover};
use crate::backend::{self, Backend, Completion, Work, or_finish};
use crate::error::{Result, catch_panic};
use crate::event::{Event, Promise, Scope};
use crate::memory::MemorySpace;
use crate::os::trace::{self, Transfer};

/// Has `mover` do the work that `build` makes, once `after` has succeeded and all of `held` exists.
///
/// `held` lives until the work ends. If an event fails, the work takes the first such error and is
/// never built.
///
/// # Safety
/// The work meets the contract of `Backend::submit` for as long as `held` lives.
pub unsafe fn schedule(
    mover: Mover<'_>,
    held: Arc<Held>,
    after: &[Event],
    build: impl FnOnce() -> Result<Work> + Send + 'static,
) -> Event {
    let backend = mover.space().map_or_else(backend::host, |space| space.backend().clone());
    let spaces = || mover.space().into_iter().chain(held.iter().map(|it| &it.space));
    // Work on the host counts for the first of its devices that has a limit.
    let limit = spaces().find_map(MemorySpace::in_flight).cloned();
    let scope = spaces().next().map(|space| space.scope().clone());

    let awaited = after.iter().chain(held.iter().map(|allocation| &allocation.allocated));
    let open: SmallVec<[Event; 2]> = awaited.filter(|it| !it.has_succeeded()).cloned().collect();
    // The device can do the waiting only if it can do all of it. Under a limit it must not: work
    // that only waits would take the place of the work that it may be waiting for.
    let follows = limit.is_none() && open.iter().all(|event| backend.can_follow(event));
    let (gate, followed) =
        if follows { (Event::ready(), open) } else { (Event::join(&open), SmallVec::new()) };
    let gate = Scope::cancellable(spaces().map(MemorySpace::scope), gate, &held);

    let called = trace::is_on().then(Instant::now);
    let mut done = Completion::new(Promise::internal(), held);
    let event = done.event();
    gate.then(move |passed| {
        if passed.is_err() {
            // It may hold the memory too.
            drop(build);
            return done.finish(passed);
        }
        done.scope = scope;
        let work = or_finish!(done, catch_panic(build));
        // SAFETY: the caller vouches for the work, `done` has `held`, and the events are checked.
        let start = move |done| unsafe { start(&*backend, work, &followed, done, called) };
        let Some(limit) = limit else { return start(done) };
        limit.when_free(|permit| {
            // The event settles first, or it would wait for all the work that is queued.
            done.event().then(move |_| drop(permit));
            start(done)
        });
    });
    event
}

/// For work that no device can wait for: the event of `after` succeeding and all of `held` existing.
pub fn when_ready(held: &Arc<Held>, after: &[Event]) -> Event {
    let ready = Event::join(after.iter().chain(held.iter().map(|it| &it.allocated)));
    Scope::cancellable(held.iter().map(|it| it.space.scope()), ready, held)
}

/// # Safety
/// As for `Backend::submit`.
unsafe fn start(
    backend: &dyn Backend,
    work: Work,
    after: &[Event],
    mut done: Completion,
    called: Option<Instant>,
) {
    done.trace = called.map(|at| Transfer::start(work.summary(), backend.place().to_string(), at));
    let scope = done.scope.clone();
    let submit = || {
        // SAFETY: as the caller promised.
        unsafe { backend.submit(work, after, done) };
        Ok(())
    };
    // A panic fails the event as it drops `done`. It must not fail a call whose other work has started.
    if let (Err(panic), Some(scope)) = (catch_panic(submit), scope) {
        scope.break_on(&panic);
    }
}

//! Hands work to a back end once the events that it waits for allow.

use smallvec::SmallVec;

use super::MemorySpace;
use crate::backend::{self, Completion, Work};
use crate::error::{Result, catch_panic};
use crate::event::{Event, Promise};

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

    let promise = Promise::internal();
    let event = promise.event();
    gate.then(move |passed| {
        let work = passed.and_then(|()| catch_panic(|| build(&held)));
        let done = Completion::new(promise, held);
        match work {
            // SAFETY: the caller vouches for the work, `done` has `held`, and the events are checked.
            Ok(work) => unsafe { backend.submit(work, &followed, done) },
            Err(error) => done.finish(Err(error)),
        }
    });
    event
}

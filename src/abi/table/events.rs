//! Slots for events and promises.

use std::ffi::c_void;
use std::ptr;

use super::convert::*;
use super::header::*;
use crate::abi::{error, fence};
use crate::event::{Event, Promise};
use crate::os::headroom;

/// Whether the event has settled, with success or with an error.
pub extern "C" fn event_is_done(event: Option<&rawbuf_event>) -> bool {
    quietly(true, || event.is_some_and(|event| event.get().is_done()))
}

/// Blocks until the event settles, and returns its result. If the timeout comes first, it
/// returns `RAWBUF_DEADLINE_EXCEEDED`, and the work goes on.
pub extern "C" fn event_wait(event: Option<&rawbuf_event>, timeout_ms: i64) -> *mut rawbuf_error {
    fenced(|| arg!(event).get().wait_timeout(fence::timeout(timeout_ms)))
}

/// Runs `callback` exactly once, with no lock held: inside this call if the event has settled,
/// and otherwise on a callback thread. The callback may call the library, block, and destroy
/// the event. The caller keeps `user_data` valid until it has run.
pub unsafe extern "C" fn event_on_done(
    event: Option<&rawbuf_event>,
    callback: rawbuf_event_callback,
    user_data: *mut c_void,
) -> *mut rawbuf_error {
    fenced(|| {
        // A clone, because a callback that runs inline may destroy the handle.
        let event = Event::clone(&arg!(event).get());
        let (callback, user_data) = (arg!(callback), UserData::new(user_data));
        headroom::claim(if event.is_done() { 0 } else { headroom::OPERATION })?;
        // SAFETY: the callback is the caller's, and takes over the error.
        event.on_done(move |result| unsafe { callback(error::into_c(result), user_data.get()) })
    })
}

/// Gives an event that settles when all the events in `after` have. If any fail, it has the
/// error of the first of those in the list. The caller owns `event`.
pub unsafe extern "C" fn event_join(
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    unsafe { start(after, after_count, event, |after| Ok(Event::join(after))) }
}

/// Another handle to the same event, which the caller owns.
pub extern "C" fn event_retain(event: Option<&rawbuf_event>) -> *mut rawbuf_event {
    event.map_or(ptr::null_mut(), |event| rawbuf_event::new(Event::clone(&event.get())))
}

/// Frees the handle. The work and its callbacks go on.
pub unsafe extern "C" fn event_destroy(event: *mut rawbuf_event) {
    if !event.is_null() {
        // SAFETY: the caller gives up the handle.
        quietly((), || drop(unsafe { Event::from_raw(event.cast()) }));
    }
}

/// Creates a pending event and the promise that settles it. The caller owns `promise` and
/// `event`.
pub extern "C" fn promise_create(
    promise: Option<&mut *mut rawbuf_promise>,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    fenced(|| {
        headroom::claim(headroom::OPERATION)?;
        let (promise, event, created) = (arg!(promise), arg!(event), Promise::new());
        *event = rawbuf_event::new(created.event());
        *promise = boxed(rawbuf_promise(created));
        Ok(())
    })
}

/// Settles the promise's event with `error`, or with success if that is NULL. Consumes both.
pub unsafe extern "C" fn promise_set(
    promise: Option<Box<rawbuf_promise>>,
    error: *mut rawbuf_error,
) -> *mut rawbuf_error {
    fenced(|| {
        // SAFETY: the caller gives up the error.
        let result = unsafe { error::from_c(error) };
        let promise = arg!(promise).0;
        promise.check_origin()?;
        promise.set(result);
        Ok(())
    })
}

/// Runs `work` on a callback thread, and settles `event` with its result. Waiting for that
/// event cannot deadlock, even inside other such work. The caller keeps `user_data` valid until
/// then, and owns `event`.
pub unsafe extern "C" fn work_run(
    work: rawbuf_work,
    user_data: *mut c_void,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    give_event(event, || {
        let (work, user_data) = (arg!(work), UserData::new(user_data));
        // SAFETY: the function is the caller's, and gives up the error that it returns.
        Event::spawn(move || unsafe { error::from_c(work(user_data.get())) })
    })
}

//! Slots for events and promises.

use std::ffi::c_void;
use std::ptr;

use super::convert::*;
use super::header::*;
use crate::abi::{error, fence};
use crate::event::{Event, Promise};
use crate::os::headroom;

pub extern "C" fn event_is_done(event: Option<&rawbuf_event>) -> bool {
    quietly(true, || event.is_some_and(|event| event.get().is_done()))
}

pub extern "C" fn event_wait(event: Option<&rawbuf_event>, timeout_ms: i64) -> *mut rawbuf_error {
    fenced(|| arg!(event).get().wait_timeout(fence::timeout(timeout_ms)))
}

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

pub unsafe extern "C" fn event_join(
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    unsafe { start(after, after_count, event, |after| Ok(Event::join(after))) }
}

pub extern "C" fn event_retain(event: Option<&rawbuf_event>) -> *mut rawbuf_event {
    event.map_or(ptr::null_mut(), |event| rawbuf_event::new(Event::clone(&event.get())))
}

pub unsafe extern "C" fn event_destroy(event: *mut rawbuf_event) {
    if !event.is_null() {
        // SAFETY: the caller gives up the handle.
        quietly((), || drop(unsafe { Event::from_raw(event.cast()) }));
    }
}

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

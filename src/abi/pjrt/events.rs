//! Slots for events.

use super::handle::{Handle, Tagged, handle};
use super::values;
use crate::abi::error;
use crate::abi::fence::{Shared, UserData, need};
use crate::error::{Result, error};
use crate::event::{Event, Promise};
use crate::os::sync::Mutex;
use crate::sys::pjrt::*;

pub struct EventHandle {
    event: Event,
    /// For an event that the caller created, until it is set.
    promise: Mutex<Option<Promise>>,
}

handle!(EventHandle => PJRT_Event, vtable = TAG);

static TAG: u8 = 0;

/// Stands for every event that has succeeded, so that those cost no allocation.
static READY: Shared<Tagged<EventHandle>> = Shared(Tagged {
    tag: (&raw const TAG).cast(),
    value: EventHandle { event: Event::ready(), promise: Mutex::new(None) },
});

fn ready() -> *mut PJRT_Event {
    (&raw const READY).cast_mut().cast()
}

impl EventHandle {
    /// A handle that the caller owns.
    #[inline]
    pub fn export(event: Event) -> *mut PJRT_Event {
        match event.has_succeeded() {
            true => ready(),
            false => EventHandle { event, promise: Mutex::new(None) }.into_c(),
        }
    }

    /// The event as a clone, because a callback may destroy the handle while a slot still runs.
    ///
    /// # Safety
    /// `event` is null or live.
    pub unsafe fn import(event: *const PJRT_Event) -> Result<Event> {
        // SAFETY: as the caller promised.
        Ok(unsafe { EventHandle::borrow(event, "event") }?.event.clone())
    }

    fn take_promise(&self) -> Result<Promise> {
        // Before the lock, which a forked child must not take.
        self.event.check_origin()?;
        self.promise.lock().take().ok_or_else(|| {
            error!(FailedPrecondition, "the event is set already, or is not from PJRT_Event_Create")
        })
    }
}

pub fn create(args: &mut PJRT_Event_Create) -> Result {
    let promise = Promise::new();
    args.event =
        EventHandle { event: promise.event(), promise: Mutex::new(Some(promise)) }.into_c();
    Ok(())
}

pub unsafe fn set(args: &mut PJRT_Event_Set) -> Result {
    // SAFETY: the event and the message are the caller's.
    unsafe {
        let promise = EventHandle::borrow(args.event, "event")?.take_promise()?;
        promise.set(values::status(args.error_code, args.error_message));
    }
    Ok(())
}

pub unsafe fn destroy(args: &mut PJRT_Event_Destroy) -> Result {
    if args.event == ready() {
        return Ok(());
    }
    // SAFETY: the caller gives up the handle.
    unsafe { EventHandle::release(args.event, "event") }
}

pub fn is_ready(args: &mut PJRT_Event_IsReady, event: &EventHandle) -> Result {
    args.is_ready = event.event.is_done().into();
    Ok(())
}

pub fn error(_: &mut PJRT_Event_Error, event: &EventHandle) -> Result {
    let pending = || Err(error!(FailedPrecondition, "the event is still pending"));
    event.event.poll().unwrap_or_else(pending)
}

pub unsafe fn wait(args: &mut PJRT_Event_Await) -> Result {
    // SAFETY: the event is the caller's.
    unsafe { EventHandle::import(args.event) }?.wait()
}

pub unsafe fn on_ready(args: &mut PJRT_Event_OnReady) -> Result {
    let (callback, user_arg) = (need(args.callback, "callback")?, UserData::new(args.user_arg));
    // SAFETY: the event and the callback are the caller's, and the callback takes over the error.
    unsafe {
        EventHandle::import(args.event)?
            .on_done(move |result| callback(error::into_c(result), user_arg.get()))
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::c_void;
    use std::sync::mpsc::{Sender, channel};

    use super::*;
    use crate::os::headroom;

    unsafe extern "C" fn report(error: *mut PJRT_Error, sender: *mut c_void) {
        // SAFETY: the test passes a boxed sender, and the callback runs once.
        unsafe { Box::from_raw(sender.cast::<Sender<bool>>()) }.send(error.is_null()).unwrap();
    }

    /// XLA would take a refusal for the end of a copy, and free its destination.
    #[test]
    fn on_ready_is_not_refused_when_memory_is_short() {
        let (promise, (sender, called)) = (Promise::new(), channel::<bool>());
        // SAFETY: zeros are valid for every field, and the event is live.
        let added = unsafe {
            let mut args: PJRT_Event_OnReady = std::mem::zeroed();
            args.event = EventHandle::export(promise.event());
            args.callback = Some(report);
            args.user_arg = Box::into_raw(Box::new(sender)).cast();
            headroom::while_full(|| on_ready(&mut args))
        };
        assert_eq!(added, Ok(()));
        promise.set(Ok(()));
        assert_eq!(called.recv(), Ok(true));
    }
}

//! Follows the device events of any PJRT runtime.

use std::ffi::{c_char, c_int, c_void};

use super::errors::status;
use super::vtables::{function, vtable};
use crate::error::{Result, ignore_panic};
use crate::event::{Event, Promise};
use crate::sys::pjrt::*;

/// Our reference to another runtime's event, until that settles.
struct Watch {
    object: *mut c_void,
    get_error:
        unsafe extern "C" fn(*mut c_void, *mut c_int, *mut *const c_char, *mut usize) -> c_int,
    dec_ref: unsafe extern "C" fn(*mut c_void),
    promise: Promise,
}

/// An event that settles as `event` does. An empty one has succeeded.
///
/// # Safety
/// The event is empty or live. The caller keeps its reference.
pub unsafe fn watch_event(event: PJRT_DeviceEvent) -> Result<Event> {
    let object = event.device_event;
    if object.is_null() {
        return Ok(Event::ready());
    }
    // SAFETY: the event is live, the table is its own, and it calls `settled` once.
    unsafe {
        let table = vtable(event.vtable)?;
        let inc_ref = function!(table, inc_ref)?;
        let dec_ref = function!(table, dec_ref)?;
        let and_then = function!(table, and_then)?;
        let get_error = function!(table, get_error_if_present)?;
        let watch = Box::new(Watch { object, get_error, dec_ref, promise: Promise::new() });
        let watched = watch.promise.event();
        inc_ref(object);
        and_then(object, Some(settled), Box::into_raw(watch).cast());
        Ok(watched)
    }
}

/// Gives up the caller's reference. An event whose vtable cannot be read is leaked.
///
/// # Safety
/// The event is empty or live, and is not used again.
pub unsafe fn release_event(event: PJRT_DeviceEvent) {
    // SAFETY: as the caller promised.
    unsafe {
        if !event.device_event.is_null()
            && let Some(dec_ref) = vtable(event.vtable).ok().and_then(|table| table.dec_ref)
        {
            dec_ref(event.device_event);
        }
    }
}

unsafe extern "C" fn settled(watch: *mut c_void) {
    // SAFETY: this is the box from `watch_event`, whose reference keeps the object and its message alive.
    ignore_panic(|| unsafe {
        let Watch { object, get_error, dec_ref, promise } = *Box::from_raw(watch.cast());
        let (mut code, mut message) = (PJRT_Error_Code_UNKNOWN, Text::new(""));
        let failed = get_error(object, &mut code, &mut message.items, &mut message.count) != 0;
        let result = if failed { status(code, message) } else { Ok(()) };
        dec_ref(object);
        promise.set(result);
    });
}

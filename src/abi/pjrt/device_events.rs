//! The events of the raw buffer's vtable: ours for other runtimes, and theirs for us.

use std::ffi::{c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr;

use smallvec::SmallVec;

use super::foreign::{self, function};
use super::values;
use crate::abi::fence::{self, Shared, UserData, quietly};
use crate::error::Result;
use crate::event::{Event, Promise};
use crate::os::fork;
use crate::sys::SizedStruct;
use crate::sys::pjrt::*;

/// An event that the caller owns.
#[inline]
pub fn export(event: Event) -> PJRT_DeviceEvent {
    PJRT_DeviceEvent { vtable: &VTABLE.0, device_event: event.into_raw() }
}

/// An event that is valid as long as `event` is, and that the caller must not release.
pub fn lend(event: &Event) -> PJRT_DeviceEvent {
    let lent = export(event.clone());
    // SAFETY: it was just made, and `event` keeps it alive.
    unsafe { dec_ref(lent.device_event) };
    lent
}

/// An event that settles as a device event of any runtime does. An empty one has succeeded.
///
/// # Safety
/// The event is empty or live. The caller keeps its reference.
pub unsafe fn import(event: PJRT_DeviceEvent) -> Result<Event> {
    let object = event.device_event;
    // SAFETY: as the caller promised.
    unsafe {
        if object.is_null() {
            Ok(Event::ready())
        } else if ptr::eq(event.vtable, &VTABLE.0) {
            Ok(Event::clone(&borrow(object)))
        } else {
            watch(foreign::vtable(event.vtable)?, object)
        }
    }
}

/// Like [`import`], and takes over the caller's reference, even on an error.
///
/// # Safety
/// As for [`import`].
pub unsafe fn take(event: PJRT_DeviceEvent) -> Result<Event> {
    // SAFETY: as the caller promised.
    unsafe {
        let imported = import(event);
        release(event).and(imported)
    }
}

/// Gives up the caller's reference.
///
/// # Safety
/// As for [`import`].
unsafe fn release(event: PJRT_DeviceEvent) -> Result {
    // SAFETY: the event is empty or live.
    unsafe {
        if !event.device_event.is_null()
            && let Some(dec_ref) = foreign::vtable(event.vtable)?.dec_ref
        {
            dec_ref(event.device_event);
        }
    }
    Ok(())
}

/// Takes over a vector of dependencies, even on an error, and leaves it empty. Null is empty.
///
/// # Safety
/// The vector is null or valid, and owns its events.
#[inline]
pub unsafe fn take_all(vector: *mut PJRT_DeviceEventVector) -> Result<SmallVec<[Event; 4]>> {
    let empty =
        PJRT_DeviceEventVector { data: ptr::null_mut(), size: 0, capacity: 0, destroy: None };
    // SAFETY: as the caller promised.
    unsafe {
        let taken = vector.as_mut().map_or(empty, |vector| std::mem::replace(vector, empty));
        let events = fence::slice(taken.data, taken.size, "dependencies")?;
        let mut all = fence::claim_dependencies(events.len()).map(|()| SmallVec::new());
        for &event in events {
            match &mut all {
                Ok(list) => match take(event) {
                    Ok(event) => list.push(event),
                    Err(error) => all = Err(error),
                },
                // The rest are still ours to release.
                Err(_) => drop(release(event)),
            }
        }
        if let Some(destroy) = taken.destroy {
            destroy(taken.data);
        }
        all
    }
}

/// Our reference to another runtime's event, until that settles.
struct Watch {
    object: *mut c_void,
    get_error:
        unsafe extern "C" fn(*mut c_void, *mut c_int, *mut *const c_char, *mut usize) -> c_int,
    dec_ref: unsafe extern "C" fn(*mut c_void),
    promise: Promise,
}

/// # Safety
/// `object` is a live event, and `table` is its vtable.
unsafe fn watch(table: &PJRT_DeviceEvent_FunctionTable, object: *mut c_void) -> Result<Event> {
    let inc_ref = function(table.inc_ref, "inc_ref")?;
    let dec_ref = function(table.dec_ref, "dec_ref")?;
    let and_then = function(table.and_then, "and_then")?;
    let get_error = function(table.get_error_if_present, "get_error_if_present")?;
    let watch = Box::new(Watch { object, get_error, dec_ref, promise: Promise::new() });
    let event = watch.promise.event();
    // SAFETY: the table is the object's, and `settled` is called once.
    unsafe {
        inc_ref(object);
        and_then(object, Some(settled), Box::into_raw(watch).cast());
    }
    Ok(event)
}

unsafe extern "C" fn settled(watch: *mut c_void) {
    // SAFETY: this is the box from `watch`, whose reference keeps the object and its message alive.
    quietly((), || unsafe {
        let Watch { object, get_error, dec_ref, promise } = *Box::from_raw(watch.cast());
        let (mut code, mut message, mut size) = (PJRT_Error_Code_UNKNOWN, ptr::null(), 0);
        let failed = get_error(object, &mut code, &mut message, &mut size) != 0;
        let result = if failed { values::status(code, message, size) } else { Ok(()) };
        dec_ref(object);
        promise.set(result);
    });
}

static VTABLE: Shared<PJRT_DeviceEvent_FunctionTable> = Shared(PJRT_DeviceEvent_FunctionTable {
    inc_ref: Some(inc_ref),
    dec_ref: Some(dec_ref),
    and_then: Some(and_then),
    get_error_if_present: Some(get_error_if_present),
    get_state: Some(get_state),
    get_definition_stream: Some(get_definition_stream),
    ..PJRT_DeviceEvent_FunctionTable::ZEROED
});

/// # Safety
/// `object` is null, which stands for success, or came from [`export`] and is live.
unsafe fn borrow(object: *mut c_void) -> ManuallyDrop<Event> {
    if object.is_null() {
        return ManuallyDrop::new(Event::ready());
    }
    // SAFETY: as the caller promised.
    ManuallyDrop::new(unsafe { Event::from_raw(object) })
}

unsafe extern "C" fn inc_ref(object: *mut c_void) {
    // SAFETY: the object has our vtable.
    std::mem::forget(Event::clone(&*unsafe { borrow(object) }));
}

unsafe extern "C" fn dec_ref(object: *mut c_void) {
    // SAFETY: the object has our vtable, and the caller gives up a reference.
    quietly((), || drop(ManuallyDrop::into_inner(unsafe { borrow(object) })));
}

unsafe extern "C" fn and_then(
    object: *mut c_void,
    callback: PJRT_DeviceEvent_AndThen,
    user_arg: *mut c_void,
) {
    let (Some(callback), user_arg) = (callback, UserData::new(user_arg)) else { return };
    // SAFETY: the object has our vtable, and the callback is the caller's. It may release the
    // object, hence the clone.
    quietly((), || unsafe {
        Event::clone(&borrow(object)).notify(move |_| callback(user_arg.get()));
    });
}

unsafe extern "C" fn get_error_if_present(
    object: *mut c_void,
    code: *mut PJRT_Error_Code,
    message: *mut *const c_char,
    size: *mut usize,
) -> c_int {
    // SAFETY: the object has our vtable, and each pointer is null or valid.
    let (event, code, message, size) =
        unsafe { (borrow(object), code.as_mut(), message.as_mut(), size.as_mut()) };
    let Some(Err(error)) = event.poll() else { return 0 };
    // The text must last as long as the event. One that a fork left pending stores no error.
    let text = event.error().map_or(fork::INHERITED, |stored| stored.message());
    code.into_iter().for_each(|code| *code = error.code() as c_int);
    if let (Some(message), Some(size)) = (message, size) {
        (*message, *size) = values::sized(text);
    }
    1
}

unsafe extern "C" fn get_state(object: *mut c_void) -> PJRT_DeviceEvent_State {
    // SAFETY: the object has our vtable.
    match unsafe { borrow(object) }.poll() {
        None => PJRT_DeviceEvent_State_Unavailable,
        Some(Ok(())) => PJRT_DeviceEvent_State_Ready,
        Some(Err(_)) => PJRT_DeviceEvent_State_Error,
    }
}

/// Zero says that the event names no stream.
unsafe extern "C" fn get_definition_stream(_: *mut c_void, sequence_number: *mut u64) -> isize {
    // SAFETY: the pointer is null or valid.
    unsafe { sequence_number.as_mut() }.into_iter().for_each(|number| *number = 0);
    0
}

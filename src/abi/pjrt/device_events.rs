//! The events of the raw buffer's vtable: ours as other runtimes see them, and lists of dependencies.

use std::ffi::{c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr;

use smallvec::SmallVec;

use crate::abi::fence::{self, Shared, UserData, quietly};
use crate::error::Result;
use crate::event::{Event, callbacks};
use crate::interop::pjrt::{release_event, watch_event};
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
    let is_ours = ptr::eq(event.vtable, &VTABLE.0);
    // SAFETY: as the caller promised.
    unsafe {
        if is_ours { Ok(Event::clone(&borrow(event.device_event))) } else { watch_event(event) }
    }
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
        let all = fence::claim_dependencies(events.len())
            .and_then(|()| events.iter().map(|&event| import(event)).collect());
        events.iter().for_each(|&event| release_event(event));
        if let Some(destroy) = taken.destroy {
            destroy(taken.data);
        }
        all
    }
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
    callback: Callback<c_void>,
    user_arg: *mut c_void,
) {
    let (Some(callback), user_arg) = (callback, UserData::new(user_arg)) else { return };
    // SAFETY: the object has our vtable, and the callback is the caller's. It may release the
    // object, hence the clone.
    quietly((), || unsafe {
        Event::clone(&borrow(object))
            .then(move |_| callbacks::release(move || callback(user_arg.get())));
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
        (*message, *size) = (text.as_ptr().cast(), text.len());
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

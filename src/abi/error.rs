//! Errors as C sees them. One object serves both tables, and reads itself through PJRT's vtable.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use super::fence::{self, Shared};
use crate::error::{Error, Result, catch_panic};
use crate::interop::pjrt::affordable;
pub use crate::interop::pjrt::from_status;
use crate::sys::SizedStruct;
use crate::sys::pjrt::{PJRT_Error, PJRT_Error_FunctionTable, PJRT_Error_PayloadVisitor};

#[repr(C)]
pub struct ErrorHandle {
    base: PJRT_Error,
    pub error: Error,
    /// The message again, ending in NUL.
    pub text: std::ffi::CString,
}

/// Runs an entry point's body. The result is null or an owned error, and no panic gets past.
#[inline]
pub fn fenced<C>(body: impl FnOnce() -> Result) -> *mut C {
    into_c(catch_panic(body))
}

/// Null for success, or else an owned error.
#[inline]
pub fn into_c<C>(result: Result) -> *mut C {
    result.err().map_or(ptr::null_mut(), |error| new_handle(error).cast())
}

#[cold]
fn new_handle(error: Error) -> *mut ErrorHandle {
    let text = fence::c_string(&affordable(error.message()));
    Box::into_raw(Box::new(ErrorHandle { base: PJRT_Error { vtable: &VTABLE.0 }, error, text }))
}

/// Takes over what [`into_c`] gave.
///
/// # Safety
/// `error` is null or a live error of ours, which is not used again.
pub unsafe fn from_c<C>(error: *mut C) -> Result {
    // SAFETY: as the caller promised.
    match unsafe { error.cast::<ErrorHandle>().as_mut().map(|handle| Box::from_raw(handle)) } {
        Some(handle) => Err(handle.error),
        None => Ok(()),
    }
}

static VTABLE: Shared<PJRT_Error_FunctionTable> = Shared(PJRT_Error_FunctionTable {
    instance_size: size_of::<PJRT_Error>(),
    destroy: Some(destroy),
    message: Some(message),
    get_code: Some(get_code),
    for_each_payload: Some(for_each_payload),
    ..PJRT_Error_FunctionTable::ZEROED
});

pub unsafe extern "C" fn destroy(error: *mut PJRT_Error) {
    // SAFETY: the caller gives up an error that has our vtable.
    let _ = unsafe { from_c(error) };
}

pub unsafe extern "C" fn message(
    error: *const PJRT_Error,
    message: *mut *const c_char,
    size: *mut usize,
) {
    // SAFETY: the error has our vtable, and each pointer is null or valid.
    let (handle, message, size) =
        unsafe { (error.cast::<ErrorHandle>().as_ref(), message.as_mut(), size.as_mut()) };
    let text = handle.map_or(c"", |handle| &handle.text);
    if let (Some(message), Some(size)) = (message, size) {
        (*message, *size) = (text.as_ptr(), text.count_bytes());
    }
}

pub unsafe extern "C" fn get_code(error: *const PJRT_Error) -> c_int {
    // SAFETY: the error is null or has our vtable.
    unsafe { error.cast::<ErrorHandle>().as_ref() }.map_or(0, |handle| handle.error.code() as c_int)
}

pub unsafe extern "C" fn for_each_payload(
    error: *const PJRT_Error,
    visitor: PJRT_Error_PayloadVisitor,
    user_arg: *mut c_void,
) {
    // SAFETY: the error is null or has our vtable.
    let (Some(handle), Some(visit)) = (unsafe { error.cast::<ErrorHandle>().as_ref() }, visitor)
    else {
        return;
    };
    for (key, value) in handle.error.payloads() {
        // SAFETY: the visitor is the caller's, and both strings outlive the call.
        unsafe {
            visit(key.as_ptr().cast(), key.len(), value.as_ptr().cast(), value.len(), user_arg)
        };
    }
}

//! Slots for errors.

use std::ffi::c_char;

use super::convert::*;
use super::header::*;
use crate::abi::error::{self, ErrorHandle};
use crate::abi::fence;

/// Creates an error, for a promise or a callback to fail with. The message is copied. Returns
/// NULL for `RAWBUF_OK`. An unknown code becomes `RAWBUF_UNKNOWN`. The caller owns the error.
pub unsafe extern "C" fn error_create(code: i32, message: *const c_char) -> *mut rawbuf_error {
    // SAFETY: the message is null or a C string.
    fenced(|| error::from_status(code, &unsafe { fence::text(message) }?.unwrap_or_default()))
}

/// The `rawbuf_code`; `RAWBUF_OK` for NULL.
pub unsafe extern "C" fn error_code(error: *const rawbuf_error) -> i32 {
    // SAFETY: the error is null or live.
    unsafe { error::get_code(error.cast()) }
}

/// What went wrong, borrowed from the error; "" for NULL.
pub unsafe extern "C" fn error_message(error: *const rawbuf_error) -> *const c_char {
    // SAFETY: the error is null or live.
    unsafe { error.cast::<ErrorHandle>().as_ref() }.map_or(c"", |handle| &handle.text).as_ptr()
}

/// Frees an error.
pub unsafe extern "C" fn error_destroy(error: *mut rawbuf_error) {
    // SAFETY: the caller gives up the error.
    unsafe { error::destroy(error.cast()) }
}

//! Reads the statuses and the error objects of any PJRT runtime.

use std::borrow::Cow;
use std::ffi::{c_char, c_int, c_void};

use super::vtables::vtable;
use crate::error::{Code, Error, Result, abridged, error};
use crate::os::headroom;
use crate::sys::pjrt::*;

/// The result that a C status code and message stand for. An unknown code becomes `UNKNOWN`.
pub fn from_status(code: c_int, message: &str) -> Result {
    match code {
        0 => Ok(()),
        _ => Err(Error::new(Code::from_number(code).unwrap_or(Code::Unknown), affordable(message))),
    }
}

/// The message, without its middle if there is no memory to copy it. An error must not be lost.
pub fn affordable(message: &str) -> Cow<'_, str> {
    match headroom::claim_each(message.len(), 3) {
        Ok(()) => Cow::Borrowed(message),
        Err(_) => Cow::Owned(abridged(format_args!("{message}"))),
    }
}

/// The result that a code and a message stand for. A bad message does not lose the code.
///
/// # Safety
/// Unless the code is OK, as for [`Text::string`].
pub unsafe fn status(code: PJRT_Error_Code, message: Text) -> Result {
    if code == PJRT_Error_Code_OK {
        return Ok(());
    }
    // SAFETY: as the caller promised.
    let message = unsafe { message.string("error_message") };
    from_status(code, &message.unwrap_or_else(|bad| bad.message().to_owned().into()))
}

/// Attaches a payload, if there is memory for it.
pub fn attach(error: Error, key: &str, value: &[u8]) -> Result<Error> {
    let count = error.payloads().len();
    let longer_list = if count.is_power_of_two() { count * 128 } else { 0 };
    headroom::claim(64 + key.len() + value.len() + longer_list)?;
    Ok(error.with_payload(key, value))
}

/// # Safety
/// `error` is null or live during `'a`.
pub unsafe fn error_vtable<'a>(error: *const PJRT_Error) -> Option<&'a PJRT_Error_FunctionTable> {
    // SAFETY: as the caller promised.
    unsafe { vtable(error.as_ref()?.vtable) }.ok()
}

/// Takes over an error of any runtime, with its payloads. Null is success.
///
/// # Safety
/// `error` is null or live, and is not used again.
pub unsafe fn take_error(error: *mut PJRT_Error) -> Result {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: as the caller promised.
    unsafe {
        let table = error_vtable(error);
        let copy = table.and_then(|table| copy_error(error, table));
        table.and_then(|table| table.destroy).into_iter().for_each(|destroy| destroy(error));
        Err(copy.unwrap_or_else(|| error!(Unknown, "another runtime gave an unreadable error")))
    }
}

/// # Safety
/// `error` is live, and `table` is its vtable.
unsafe fn copy_error(error: *const PJRT_Error, table: &PJRT_Error_FunctionTable) -> Option<Error> {
    let mut message = Text::new("");
    // SAFETY: the table is the error's, and `add_payload` gets the type that it expects.
    unsafe {
        table.message?(error, &mut message.items, &mut message.count);
        let mut copy = status(table.get_code?(error), message).err()?;
        if let Some(for_each) = table.for_each_payload {
            for_each(error, Some(add_payload), (&raw mut copy).cast());
        }
        Some(copy)
    }
}

unsafe extern "C" fn add_payload(
    key: *const c_char,
    key_size: usize,
    value: *const c_char,
    value_size: usize,
    error: *mut c_void,
) {
    // SAFETY: the strings are the visited error's, and `error` is the copy in `copy_error`.
    unsafe {
        let value = Text { items: value, count: value_size }.bytes("value");
        if let (Ok(key), Ok(value)) = (Text { items: key, count: key_size }.string("key"), value) {
            let error = &mut *error.cast::<Error>();
            // It is moved out, because a shared error would copy all the payloads so far.
            let stand_in = Error::new(error.code(), "no host memory for the error's payloads");
            if let Ok(longer) = attach(std::mem::replace(error, stand_in), &key, value) {
                *error = longer;
            }
        }
    }
}

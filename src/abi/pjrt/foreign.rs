//! Objects that any runtime may have made, which we reach only through their vtables.

use std::ffi::{c_char, c_void};
use std::ptr;

use super::values;
use crate::abi::fence;
use crate::error::{Error, Result, error};
use crate::sys::SizedStruct;
use crate::sys::pjrt::*;

/// A vtable, unless it is null or too short. A shorter one may order its functions differently.
///
/// # Safety
/// `table` is null or leads to as many bytes as its first word says, during `'a`.
pub unsafe fn vtable<'a, Table: SizedStruct>(table: *const Table) -> Result<&'a Table> {
    let (name, needed) = (Table::NAME, Table::STRUCT_SIZE);
    // SAFETY: as the caller promised.
    match unsafe { table.cast::<usize>().as_ref() } {
        // SAFETY: it is long enough, and a table of pointers has no trailing padding.
        Some(&size) if size >= needed => Ok(unsafe { &*table }),
        Some(size) => Err(error!(
            InvalidArgument,
            "the struct_size of {name} is {size}, but must be at least {needed}"
        )),
        None => Err(error!(InvalidArgument, "the {name} is null")),
    }
}

/// Refuses a function that a vtable leaves null.
pub fn function<F>(function: Option<F>, name: &str) -> Result<F> {
    function.ok_or_else(|| error!(InvalidArgument, "the vtable's function `{name}` is null"))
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
    let (mut message, mut size) = (ptr::null(), 0);
    // SAFETY: the table is the error's, and `add_payload` gets the type that it expects.
    unsafe {
        table.message?(error, &mut message, &mut size);
        let mut copy = values::status(table.get_code?(error), message, size).err()?;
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
        let value = fence::slice(value.cast::<u8>(), value_size, "value");
        if let (Ok(key), Ok(value)) = (values::text(key, key_size, "key"), value) {
            let error = &mut *error.cast::<Error>();
            // It is moved out, because a shared error would copy all the payloads so far.
            let stand_in = Error::new(error.code(), "no host memory for the error's payloads");
            if let Ok(longer) = values::attach(std::mem::replace(error, stand_in), &key, value) {
                *error = longer;
            }
        }
    }
}

//! The slot that wraps an XLA FFI handler.

use std::ffi::{c_char, c_void};

use super::convert::*;
use super::header::*;
use crate::abi::{fence, xla_ffi};
use crate::backend::BackendKind;
use crate::error::Result;
use crate::redzone::checked_call::CheckOptions;
use crate::sys::xla_ffi::XLA_FFI_Handler;

pub unsafe extern "C" fn handler_checked(
    handler: *mut c_void,
    platform: *const c_char,
    options: *const rawbuf_check_options,
    checked: Option<&mut *mut c_void>,
) -> *mut rawbuf_error {
    // SAFETY: the header asks for a handler, a C string and a sized struct. Each may be null.
    fenced(|| unsafe {
        let handler = std::mem::transmute::<*mut c_void, Option<XLA_FFI_Handler>>(handler);
        let (handler, checked) = (arg!(handler), arg!(checked));
        let backend = BackendKind::from_name(&need(fence::text(platform)?, "platform")?)?;
        *checked = xla_ffi::checked(handler, backend, check_options(options)?)? as *mut c_void;
        Ok(())
    })
}

/// # Safety
/// `options` is null or follows the header's rules.
unsafe fn check_options(options: *const rawbuf_check_options) -> Result<CheckOptions> {
    let defaults = CheckOptions::default();
    if options.is_null() {
        return Ok(defaults);
    }
    // SAFETY: the options follow the header's rules.
    let given = unsafe { read_sized(options, "options") }?;
    let width = unsigned(given.width, "options.width")?;
    Ok(CheckOptions {
        width: if width == 0 { defaults.width } else { width },
        modified_inputs: given.modified_inputs != 0,
        unwritten_results: given.unwritten_results != 0,
    })
}

//! Slots that wrap XLA FFI handlers.

use std::ffi::{c_char, c_void};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use super::convert::*;
use super::header::*;
use crate::abi::{fence, xla_ffi};
use crate::backend::BackendKind;
use crate::error::{Result, ensure, error};
use crate::redzone::checked::{CheckOptions, Reports};
use crate::sys::xla_ffi::XLA_FFI_Handler;

/// Wraps `handler`, an `XLA_FFI_Handler *`, in a new handler, `checked`. That runs the original
/// on guarded copies of its buffers, and fails with DATA_LOSS after a stray write. In a handler
/// bundle, wrap only `execute`, and leave out `record`. `platform` is "cpu" or "cuda", and
/// `options` may be NULL. The same arguments give the same wrapper. A process can have 4096
/// different ones, which last until it ends. Nobody owns or frees `checked`.
pub unsafe extern "C" fn handler_checked(
    handler: *mut c_void,
    platform: *const c_char,
    options: *const rawbuf_check_options,
    checked: Option<&mut *mut c_void>,
) -> *mut rawbuf_error {
    // SAFETY: the rules are the same.
    unsafe { handler_checked_with(handler, platform, options, std::ptr::null(), checked) }
}

/// Like `handler_checked`, with `extras`, which may be NULL. Nobody owns or frees `checked`.
pub unsafe extern "C" fn handler_checked_with(
    handler: *mut c_void,
    platform: *const c_char,
    options: *const rawbuf_check_options,
    extras: *const rawbuf_check_extras,
    checked: Option<&mut *mut c_void>,
) -> *mut rawbuf_error {
    // SAFETY: the header asks for a handler, a C string and sized structs. Each may be null.
    fenced(|| unsafe {
        let handler = std::mem::transmute::<*mut c_void, Option<XLA_FFI_Handler>>(handler);
        let (handler, checked) = (arg!(handler), arg!(checked));
        let backend = BackendKind::from_name(&need(fence::text(platform)?, "platform")?)?;
        *checked =
            xla_ffi::checked(handler, backend, check_options(options, extras)?)? as *mut c_void;
        Ok(())
    })
}

/// Gives the counts of a handler from `handler_checked`. `calls` is how many calls it has
/// checked, and `failures` how many it has failed. `partial` is how many skipped a check that
/// needs the handler to be run again, because of side effects, state or random results.
pub extern "C" fn handler_counts(
    checked: *mut c_void,
    calls: Option<&mut i64>,
    failures: Option<&mut i64>,
    partial: Option<&mut i64>,
) -> *mut rawbuf_error {
    fenced(|| {
        let wrapped = wrapped_by(checked)?;
        let (calls, failures, partial) = (arg!(calls), arg!(failures), arg!(partial));
        *partial = wrapped.checker.partial.load(Relaxed) as i64;
        *calls = wrapped.checker.calls.load(Relaxed) as i64;
        *failures = wrapped.failures.load(Relaxed) as i64;
        Ok(())
    })
}

/// Gives more counts of a handler from `handler_checked`. `runs` is how often the wrapped
/// handler has run, including repeats. `gaps` is how many calls had a buffer without guards.
/// `first_gap` is the reason in the first such call, or "". Nobody owns or frees that string.
pub extern "C" fn handler_coverage(
    checked: *mut c_void,
    runs: Option<&mut i64>,
    gaps: Option<&mut i64>,
    first_gap: Option<&mut *const c_char>,
) -> *mut rawbuf_error {
    fenced(|| {
        let wrapped = wrapped_by(checked)?;
        let (runs, gaps, first_gap) = (arg!(runs), arg!(gaps), arg!(first_gap));
        *runs = wrapped.runs.load(Relaxed) as i64;
        *gaps = wrapped.gaps.load(Relaxed) as i64;
        *first_gap = wrapped.first_gap.get().map_or(c"".as_ptr(), |cause| cause.as_ptr());
        Ok(())
    })
}

/// Changes how every checked handler in the process reports, from now on:
/// - Each report is also written at once to the file descriptor `descriptor`, which must stay
///   open.
/// - Unless `folder` is NULL, each report also goes to a new file `PID-NUMBER.txt` there. The
///   folder is made on first use, and the string is borrowed for the call.
/// - If a handler crashes, its name is written to `descriptor`. For this, a signal handler for
///   SIGSEGV, SIGBUS, SIGABRT, SIGFPE and SIGILL is installed during each call.
/// - A call whose buffers cannot be copied runs unchecked instead of failing, and
///   `handler_coverage` counts it.
pub unsafe extern "C" fn handlers_report_to(
    descriptor: i32,
    folder: *const c_char,
) -> *mut rawbuf_error {
    fenced(|| {
        ensure!(descriptor >= 0, InvalidArgument, "the descriptor {descriptor} is negative");
        // SAFETY: the header asks for a C string or null.
        let folder = unsafe { fence::path(folder) }.map(Path::to_owned);
        Reports { descriptor, folder }.make_current();
        Ok(())
    })
}

fn wrapped_by(checked: *mut c_void) -> Result<&'static xla_ffi::Wrapped> {
    let unknown = || error!(InvalidArgument, "{checked:p} is not a checked handler");
    xla_ffi::wrapped_by(checked as usize).ok_or_else(unknown)
}

/// # Safety
/// Each is null or follows the header's rules.
unsafe fn check_options(
    options: *const rawbuf_check_options,
    extras: *const rawbuf_check_extras,
) -> Result<CheckOptions> {
    // SAFETY: as the caller promised.
    unsafe {
        let (options, extras) =
            (read_options(options, "options")?, read_options(extras, "extras")?);
        let width = unsigned(options.width, "options.width")?;
        let exempt =
            fence::slice(extras.exempt_results, extras.exempt_count, "extras.exempt_results");
        Ok(CheckOptions {
            name: fence::text(extras.name)?.map(String::from),
            width: if width == 0 { CheckOptions::default().width } else { width },
            modified_inputs: options.modified_inputs != RAWBUF_OFF,
            unwritten_results: options.unwritten_results != 0,
            strict: extras.strict != 0,
            pure: extras.is_pure != 0,
            stateful: extras.stateful != 0,
            exempt_results: exempt?.to_vec(),
        })
    }
}

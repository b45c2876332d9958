//! Slots for guarded buffers and their reports.

use std::ffi::c_char;
use std::ptr;

use super::convert::*;
use super::header::rawbuf_side::{RAWBUF_LEFT, RAWBUF_RIGHT};
use super::header::*;
use crate::abi::fence::{self, c_string};
use crate::error::{Result, error};
use crate::memory::{GuardOptions, Side, Violation};
use crate::redzone::{RedzoneAllocator, check_all_clients};

impl From<Vec<Violation>> for rawbuf_report {
    fn from(violations: Vec<Violation>) -> rawbuf_report {
        let names = violations.iter().map(|violation| c_string(&violation.name)).collect();
        rawbuf_report { names, message: c_string(&Violation::lines(&violations)), violations }
    }
}

/// Creates an allocator of guarded buffers. With NULL `options`, each guard is 8 MiB of 0xFF.
/// The caller owns `redzones`.
pub unsafe extern "C" fn redzones_create(
    space: Option<&rawbuf_memory_space>,
    options: *const rawbuf_redzone_options,
    redzones: Option<&mut *mut rawbuf_redzones>,
) -> *mut rawbuf_error {
    give(redzones, "redzones", || {
        let space = arg!(space).get();
        // SAFETY: the options are null or follow the header's rules.
        let given = unsafe { read_options(options, "options") }?;
        let limit = unsigned(given.limit_bytes, "options.limit_bytes")?;
        let allocator = RedzoneAllocator::new(&space, guard_options(given.width, given.pattern)?)?;
        Ok(rawbuf_redzones(allocator.with_limit(if limit == 0 { usize::MAX } else { limit })))
    })
}

/// A field that was never set is 0, so 0 means the default and a true zero is `RAWBUF_OFF`.
fn or_default(field: i64, default: i64) -> i64 {
    match field {
        0 => default,
        _ if field == i64::from(RAWBUF_OFF) => 0,
        _ => field,
    }
}

pub fn guard_options(width: i64, pattern: i32) -> Result<GuardOptions> {
    let default = GuardOptions::default();
    Ok(GuardOptions {
        width: unsigned(or_default(width, default.width as i64), "options.width")?,
        pattern: u8::try_from(or_default(pattern.into(), default.pattern.into()))
            .map_err(|_| error!(InvalidArgument, "the pattern {pattern} is not a byte"))?,
    })
}

/// Allocates `size` bytes with unspecified contents, and blocks until their guards are filled.
/// The right guard starts directly after the last byte. `name` is copied, for use in reports.
/// The caller owns `raw`.
pub unsafe extern "C" fn redzones_allocate(
    redzones: Option<&rawbuf_redzones>,
    name: *const c_char,
    size: i64,
    raw: Option<&mut *mut rawbuf_raw>,
) -> *mut rawbuf_error {
    give(raw, "raw", || {
        // SAFETY: the name is null or a C string.
        let name = need(unsafe { fence::text(name) }?, "name")?;
        arg!(redzones).0.allocate(&name, unsigned(size, "size")?)
    })
}

pub unsafe extern "C" fn redzones_allocate_shape<const ZEROED: bool>(
    redzones: Option<&rawbuf_redzones>,
    name: *const c_char,
    shape: Option<&rawbuf_shape>,
    raw: Option<&mut *mut rawbuf_raw>,
) -> *mut rawbuf_error {
    give(raw, "raw", || {
        // SAFETY: the name is null or a C string.
        let name = need(unsafe { fence::text(name) }?, "name")?;
        let (redzones, shape) = (&arg!(redzones).0, &arg!(shape).shape);
        if ZEROED {
            redzones.allocate_zeroed(&name, shape)
        } else {
            redzones.allocate_shape(&name, shape)
        }
    })
}

/// For a client with the option `redzone_bytes`: blocks, and reports damage to the guards of
/// every live allocation and of those freed since the last check. A NULL client means all
/// clients in the process. The caller owns `report`.
pub extern "C" fn client_check_redzones(
    client: Option<&rawbuf_client>,
    report: Option<&mut *mut rawbuf_report>,
) -> *mut rawbuf_error {
    give(report, "report", || {
        client.map_or_else(check_all_clients, |client| client.client.check_redzones())
    })
}

/// Blocks until `after` has succeeded and all guards are checked. Damage does not make the call
/// fail: it is listed in `report`, and then repaired so that the next check starts clean. The
/// caller owns `report`.
pub unsafe extern "C" fn redzones_check(
    redzones: Option<&rawbuf_redzones>,
    after: *const *mut rawbuf_event,
    after_count: usize,
    report: Option<&mut *mut rawbuf_report>,
) -> *mut rawbuf_error {
    // SAFETY: the list follows the header's rules.
    give(report, "report", || arg!(redzones).0.check(&unsafe { events(after, after_count) }?))
}

/// The number of violations. Each damaged side of a buffer is one.
pub extern "C" fn report_count(report: Option<&rawbuf_report>) -> usize {
    report.map_or(0, |report| report.names.len())
}

/// Fills the caller's `violation` with one of them. Its pointers are borrowed from the report.
pub unsafe extern "C" fn report_violation(
    report: Option<&rawbuf_report>,
    index: usize,
    violation: *mut rawbuf_violation,
) -> *mut rawbuf_error {
    let describe = |struct_size| {
        let report = arg!(report);
        let violation = nth(&report.violations, index, "violation")?;
        Ok(rawbuf_violation {
            struct_size,
            name: report.names[index].as_ptr(),
            index: violation.index,
            side: if violation.side == Side::Left { RAWBUF_LEFT } else { RAWBUF_RIGHT } as i32,
            expected: violation.expected.into(),
            first: violation.first,
            last: violation.last,
            count: violation.count as i64,
            found: violation.found.as_ptr(),
            found_size: violation.found.len(),
            has_element: violation.element.is_some(),
            element: violation.element.unwrap_or(0),
        })
    };
    // SAFETY: the struct follows the header's rules.
    fenced(|| unsafe { write_sized(violation, "violation", describe) })
}

/// A text with one line for each violation, borrowed from the report.
pub extern "C" fn report_message(report: Option<&rawbuf_report>) -> *const c_char {
    report.map_or(ptr::null(), |report| report.message.as_ptr())
}

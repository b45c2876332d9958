//! The pool of entry points. A handler gets no pointer of its own, so each wrapped one needs a
//! function that knows it by number.

use std::ptr;

use once_cell::race::OnceBox;

use super::frame::{self, Wrapped};
use crate::backend::BackendKind;
use crate::error::{Result, error};
use crate::redzone::checked_call::{CheckOptions, Checker};
use crate::sys::xla_ffi::{XLA_FFI_CallFrame, XLA_FFI_Error, XLA_FFI_Handler};

const ROW: usize = 16;
const COUNT: usize = ROW * ROW;

/// XLA never forgets a handler, so an entry is never given back.
static WRAPPED: [OnceBox<Wrapped>; COUNT] = [const { OnceBox::new() }; COUNT];

macro_rules! entry_points {
    ($($number:literal)*) => { entry_points!([$($number)*] $($number)*) };
    ($columns:tt $($row:literal)*) => { [$(entry_points!(@row $row $columns)),*] };
    (@row $row:literal [$($column:literal)*]) => { [$(enter::<{ $row * ROW + $column }>),*] };
}

static ENTRY_POINTS: [[XLA_FFI_Handler; ROW]; ROW] =
    entry_points!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

/// The handler that checks `handler`. The same arguments always give the same one.
pub fn checked(
    handler: XLA_FFI_Handler,
    backend: BackendKind,
    options: CheckOptions,
) -> Result<XLA_FFI_Handler> {
    let make = || Box::new(Wrapped { handler, backend, checker: Checker::new(options) });
    for (entry, &entry_point) in WRAPPED.iter().zip(ENTRY_POINTS.as_flattened()) {
        let held = entry.get_or_init(make);
        if ptr::fn_addr_eq(held.handler, handler)
            && (held.backend, held.checker.options) == (backend, options)
        {
            return Ok(entry_point);
        }
    }
    Err(error!(
        ResourceExhausted,
        "all {COUNT} entry points for checked handlers are taken: each combination of handler, \
         platform and options keeps one until the process ends"
    ))
}

unsafe extern "C" fn enter<const N: usize>(frame: *mut XLA_FFI_CallFrame) -> *mut XLA_FFI_Error {
    // SAFETY: XLA passes a valid frame. Nobody has this address before its entry is filled.
    WRAPPED[N].get().map_or(ptr::null_mut(), |wrapped| unsafe { frame::handle(wrapped, frame) })
}

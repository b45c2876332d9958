//! The driver's functions, under their current names only. cuda.h documents them.

#![allow(non_snake_case, reason = "the names are the driver's")]
#![allow(clippy::too_many_arguments, reason = "so are the signatures")]
#![allow(unsafe_op_in_unsafe_fn, reason = "each pointer is valid as cuda.h demands of the caller")]

use crate::failure::{Failure, Outcome, broken, require};

/// Exports functions, each marked with its [`Class`](crate::call::Class), and has the compiler hold
/// their arguments against `cudarc`'s, unless they are marked as newer than its declarations.
macro_rules! export {
    ($(
        #[class($class:ident $(, $newer:ident)?)]
        fn $name:ident($call:ident: &mut Call $(, $argument:ident: $type:ty)* $(,)?) -> $outcome:ty $body:block
    )*) => {$(
        #[doc = concat!("The driver's `", stringify!($name), "`.\n\n# Safety\nAs in cuda.h.")]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            const NAME: &std::ffi::CStr = $crate::api::c_text(concat!(stringify!($name), "\0"));
            $crate::call::enter(NAME, $crate::call::Class::$class, |$call: &mut Call| -> $outcome { $body })
        }

        export!(@check $($newer)? [$name: $($type),*]);
    )*};
    (@check newer $signature:tt) => {};
    (@check [$name:ident: $($type:ty),*]) => {
        const _: unsafe fn($($type),*) -> cudarc::driver::sys::CUresult = cudarc::driver::sys::$name;
    };
}

mod allocations;
mod captures;
mod contexts;
mod copies;
mod devices;
mod kernels;
mod pools;
mod streams;

pub use allocations::*;
pub use captures::*;
pub use contexts::*;
pub use copies::*;
pub use devices::*;
pub use kernels::*;
pub use pools::*;
pub use streams::*;

const fn c_text(text: &str) -> &std::ffi::CStr {
    match std::ffi::CStr::from_bytes_with_nul(text.as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("the text ends in its only NUL"),
    }
}

/// The place for a result.
unsafe fn out<'a, T>(pointer: *mut T) -> Outcome<&'a mut T> {
    pointer.as_mut().ok_or_else(|| broken!("a result's pointer is null"))
}

unsafe fn array<'a, T>(start: *const T, len: usize) -> Outcome<&'a [T]> {
    require!(!start.is_null() && len > 0, "an argument is null or empty");
    Ok(std::slice::from_raw_parts(start, len))
}

fn require_flags(flags: u32, known: u32) -> Outcome {
    require!(flags & !known == 0, "unknown flags in {flags:#x}");
    Ok(())
}

fn not_modelled(what: impl std::fmt::Debug) -> Failure {
    broken!("the fake does not model {what:?}")
}

//! What every entry point does first: keeps panics in, and checks the caller's pointers and numbers.

use std::borrow::Cow;
use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::error::{Result, catch_panic, error};
pub use crate::interop::pointers::{UserData, lossy, slice};
use crate::os::headroom;
use crate::shape::ArrayShape;

/// Keeps panics off the host's stderr; their text comes back in an error. The shared library has
/// its own copy of the Rust runtime, so this touches no other Rust code in the process.
pub fn silence_panics() {
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.swap(true, Ordering::Relaxed) {
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
}

/// Runs the body of an entry point that cannot return an error. A panic gives `fallback`.
#[inline]
pub fn quietly<T>(fallback: T, body: impl FnOnce() -> T) -> T {
    catch_panic(|| Ok(body())).unwrap_or(fallback)
}

/// Refuses a null argument, by name.
#[inline]
pub fn need<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| error!(InvalidArgument, "the argument `{name}` is null"))
}

/// Refuses a negative size or index, by name.
#[inline]
pub fn unsigned(value: i64, name: &str) -> Result<usize> {
    usize::try_from(value)
        .map_err(|_| error!(InvalidArgument, "the argument `{name}` is negative: {value}"))
}

/// A negative number of milliseconds means no limit.
#[inline]
pub fn timeout(milliseconds: i64) -> Option<Duration> {
    u64::try_from(milliseconds).ok().map(Duration::from_millis)
}

/// Like [`slice()`], for one number for each dimension. It checks the rank before it reads.
///
/// # Safety
/// As for [`slice()`].
pub unsafe fn dims<'a>(items: *const i64, rank: usize, name: &str) -> Result<&'a [i64]> {
    ArrayShape::check_rank(rank)?;
    // SAFETY: as the caller promised.
    unsafe { slice(items, rank, name) }
}

/// The text of a C string, with any bytes that are not UTF-8 replaced.
///
/// # Safety
/// `text` is null or ends in NUL, and stays unchanged during `'a`.
pub unsafe fn text<'a>(text: *const c_char) -> Result<Option<Cow<'a, str>>> {
    // SAFETY: as the caller promised.
    (!text.is_null()).then(|| lossy(unsafe { CStr::from_ptr(text) }.to_bytes())).transpose()
}

/// The path in a C string, whose bytes need not be UTF-8.
///
/// # Safety
/// As for [`text`].
pub unsafe fn path<'a>(path: *const c_char) -> Option<&'a Path> {
    // SAFETY: as the caller promised.
    (!path.is_null())
        .then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()).as_ref())
}

/// Claims the room to wait for so many events. A short list needs no more than its operation does.
#[inline]
pub fn claim_dependencies(count: usize) -> Result {
    headroom::claim_each(count.saturating_sub(4), 256)
}

/// A C string with the same text, in which any NUL has become a space.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// A static whose pointers never change.
#[repr(transparent)]
pub struct Shared<T>(pub T);

// SAFETY: it is used only for statics that would be `Sync` but for raw pointers, which nothing
// writes and which lead only to functions and other statics.
unsafe impl<T> Sync for Shared<T> {}

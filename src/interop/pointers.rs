//! Checks the lists and strings that C code gives us, whether it calls us or we call it.

use std::borrow::Cow;
use std::ffi::c_void;

use crate::error::{Result, ensure};
use crate::os::headroom;
use crate::sys::{List, Text};

/// The list that C gave as a pointer and a count. Null is fine for no items.
///
/// # Safety
/// A pointer that is not null leads to `count` items, which stay unchanged during `'a`.
#[inline]
pub unsafe fn slice<'a, T>(items: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    ensure!(
        !items.is_null(),
        InvalidArgument,
        "the argument `{name}` is null, but has {count} items"
    );
    ensure!(items.is_aligned(), InvalidArgument, "the argument `{name}` is not aligned");
    // No address space is this large, so such a count is a negative or garbage number.
    const MAX_BYTES: usize = 1 << 47;
    ensure!(
        count <= MAX_BYTES / size_of::<T>(),
        InvalidArgument,
        "the argument `{name}` cannot have {count} items"
    );
    // SAFETY: as the caller promised, and as checked above.
    Ok(unsafe { std::slice::from_raw_parts(items, count) })
}

impl<T> List<T> {
    /// The items.
    ///
    /// # Safety
    /// As for [`slice()`].
    pub(crate) unsafe fn read<'a>(self, name: &str) -> Result<&'a [T]> {
        // SAFETY: as the caller promised.
        unsafe { slice(self.items, self.count, name) }
    }
}

impl Text {
    /// The exact bytes.
    ///
    /// # Safety
    /// As for [`slice()`].
    pub(crate) unsafe fn bytes<'a>(self, name: &str) -> Result<&'a [u8]> {
        // SAFETY: as the caller promised.
        unsafe { slice(self.items.cast(), self.count, name) }
    }

    /// The caller's string, with any bytes that are not UTF-8 replaced.
    ///
    /// # Safety
    /// As for [`slice()`].
    pub(crate) unsafe fn string<'a>(self, name: &str) -> Result<Cow<'a, str>> {
        // SAFETY: as the caller promised.
        unsafe { self.bytes(name) }.and_then(lossy)
    }
}

/// The text of the caller's bytes, with any that are not UTF-8 replaced.
pub fn lossy(bytes: &[u8]) -> Result<Cow<'_, str>> {
    // A replacement takes three bytes, in a string that doubles.
    let replace = |_| headroom::claim_each(bytes.len(), 8).map(|()| String::from_utf8_lossy(bytes));
    str::from_utf8(bytes).map(Cow::Borrowed).or_else(replace)
}

/// The caller's pointer for a callback. Both tables require that it can be used from any thread.
#[derive(Clone, Copy)]
pub struct UserData(*mut c_void);

// SAFETY: we only hand the pointer back to the caller's own code.
unsafe impl Send for UserData {}
// SAFETY: as above.
unsafe impl Sync for UserData {}

impl UserData {
    pub fn new(pointer: *mut c_void) -> UserData {
        UserData(pointer)
    }

    pub fn get(self) -> *mut c_void {
        self.0
    }
}

//! Memory that must never be freed.

use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

/// Like `mem::forget`, but the value stays reachable, so the host's leak checker does not report it.
pub fn keep_for_ever<T: 'static>(value: T) {
    leak(value);
}

/// The same, in place of `Box::leak`.
pub fn leak<T: 'static>(value: T) -> &'static mut T {
    static NEWEST: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());
    let link = Box::leak(Box::new((value, ptr::null_mut())));
    link.1 = NEWEST.swap(ptr::from_mut(link).cast(), Ordering::Relaxed);
    &mut link.0
}

//! Tells what this process made from what it inherited through `fork`.
//!
//! A child has its parent's memory but none of its threads, so an inherited lock may stay held and
//! inherited work never ends. Nothing inherited may be locked, waited for or released.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};

use crate::error::{Error, Result, error};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Makes all that exists so far count as inherited.
pub extern "C" fn count_fork() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}

/// The process in which an object was made.
#[derive(Clone, Copy)]
pub struct Origin(u32);

impl Default for Origin {
    fn default() -> Origin {
        Origin::current()
    }
}

impl Origin {
    #[inline]
    pub fn current() -> Origin {
        static WATCHING: AtomicBool = AtomicBool::new(false);
        // Racing threads may each register: that is harmless, and a lock here would not be.
        if !WATCHING.load(Ordering::Acquire) {
            // SAFETY: the handler only touches an atomic, and its code is never unmapped.
            let failed = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) };
            WATCHING.store(failed == 0, Ordering::Release);
        }
        Origin(FORKS.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }

    /// Refuses new work on an inherited object.
    #[inline]
    pub fn check(self) -> Result {
        if self.is_inherited() { Err(inherited()) } else { Ok(()) }
    }
}

/// The message of [`inherited`].
pub const INHERITED: &str = "the handle was inherited through fork; create a new client instead";

#[cold]
pub fn inherited() -> Error {
    error!(FailedPrecondition, "{INHERITED}")
}

/// A value that is made on first use, and made anew in a forked child, where the old one leaks.
pub struct PerProcess<T> {
    slot: AtomicPtr<(Origin, T)>,
    owns: PhantomData<std::sync::Arc<T>>,
}

impl<T: Default> PerProcess<T> {
    pub const fn new() -> Self {
        PerProcess { slot: AtomicPtr::new(ptr::null_mut()), owns: PhantomData }
    }

    pub fn get(&self) -> &T {
        loop {
            let seen = self.slot.load(Ordering::Acquire);
            // SAFETY: a published box is freed only by `drop`, which needs `&mut self`.
            match unsafe { seen.as_ref() } {
                Some((origin, value)) if !origin.is_inherited() => return value,
                _ => self.replace(seen),
            }
        }
    }

    #[cold]
    fn replace(&self, seen: *mut (Origin, T)) {
        let fresh = Box::into_raw(Box::new((Origin::current(), T::default())));
        if self.slot.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire).is_err() {
            // SAFETY: another thread won, so `fresh` was never shared.
            drop(unsafe { Box::from_raw(fresh) });
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let slot = *self.slot.get_mut();
        // SAFETY: the slot is null or holds the box from `replace`, and nobody borrows it.
        unsafe {
            if slot.as_ref().is_some_and(|(origin, _)| !origin.is_inherited()) {
                drop(Box::from_raw(slot));
            }
        }
    }
}

/// Whether a process is known to have exited, even if its parent has yet to wait for it.
pub fn has_ended(pid: u64) -> bool {
    // SAFETY: the calls take plain numbers and one live struct, and the descriptor is ours.
    unsafe {
        let fd = libc::syscall(libc::SYS_pidfd_open, pid, 0) as libc::c_int;
        if fd < 0 {
            return std::io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH);
        }
        let ready = libc::poll(&mut libc::pollfd { fd, events: libc::POLLIN, revents: 0 }, 1, 0);
        libc::close(fd);
        ready > 0
    }
}

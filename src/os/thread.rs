//! Starts the library's threads, tells threads apart, and tells where one runs.

use std::mem::MaybeUninit;

use super::primitives::{Builder, pthread_self};
use crate::error::{Result, error};

/// Starts a detached thread that takes none of the host's signals.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result {
    let thread = Builder::new().name(name.to_owned());
    match with_signals_blocked(|| thread.spawn(body)) {
        Ok(_) => Ok(()),
        Err(cause) => Err(error!(ResourceExhausted, "cannot start the thread {name}: {cause}")),
    }
}

/// Names a thread while it lives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ThreadId(libc::pthread_t);

/// Unlike `std::thread::current`, this works in the destructors that run at exit.
pub fn current() -> ThreadId {
    // SAFETY: it has no precondition.
    ThreadId(unsafe { pthread_self() })
}

/// A new thread inherits its creator's signal mask.
fn with_signals_blocked<T>(body: impl FnOnce() -> T) -> T {
    let (mut blocked, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `blocked`, and `pthread_sigmask` initialises `before`.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        // Faults belong to the thread that causes them, and the host may handle them.
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSYS] {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), before.as_mut_ptr());
    }
    let result = body();
    // SAFETY: `before` was initialised above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    result
}

/// The number of the CPU that runs this thread, which may change at any moment.
pub fn current_cpu() -> usize {
    // SAFETY: the call has no conditions.
    (unsafe { libc::sched_getcpu() }) as usize
}

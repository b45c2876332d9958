//! Mends how UCX uses sockets, by redirecting three of its calls of libc.

use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::path::Path;

use crate::error::{Result, ensure, error};
use crate::os::{library, symbols};

/// The threads that NIXL starts take this name from the one that starts them.
pub const THREAD_NAME: &str = "rawbuf-serve";
const BROKEN: [c_int; 4] = [libc::EPIPE, libc::ECONNRESET, libc::ETIMEDOUT, libc::EHOSTUNREACH];

/// An engine opens about ten, and UCX may abort if it cannot.
const SPARE_DESCRIPTORS: usize = 32;

pub fn check_room() -> Result {
    let spare = (0..SPARE_DESCRIPTORS).map(|_| File::open("/")).collect::<io::Result<Vec<_>>>();
    let short = |cause| {
        error!(ResourceExhausted, "it needs {SPARE_DESCRIPTORS} free file descriptors: {cause}")
    };
    spare.map(drop).map_err(short)
}

/// Redirects the calls in each UCX that is loaded.
pub fn mend() -> Result {
    let (files, socket) = (library::mapped_files(), socket as *mut c_void);
    let calls = [
        ("ucs", "socket", socket),
        ("uct", "socket", socket),
        ("ucs", "accept", accept as _),
        ("ucs", "send", send as _),
    ];
    for (part, name, function) in calls {
        let names = [format!("/lib{part}-"), format!("/lib{part}.so")];
        let mut seen = BTreeSet::new();
        for (base, path) in &files {
            if names.iter().any(|it| path.contains(it)) && seen.insert(path) {
                let slot = symbols::import_slot(Path::new(path), name);
                // SAFETY: a library's first mapping is its base, and the slot is for this function.
                let done = slot.is_some_and(|it| unsafe { library::redirect(base + it, function) });
                ensure!(done, Unavailable, "{path} is not a UCX that we know");
            }
        }
    }
    Ok(())
}

/// A program that inherited a socket would hide our end from peers.
unsafe extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    // SAFETY: it has no precondition.
    unsafe { libc::socket(domain, kind | libc::SOCK_CLOEXEC, protocol) }
}

unsafe extern "C" fn accept(socket: c_int, from: *mut libc::sockaddr, len: *mut u32) -> c_int {
    // SAFETY: the arguments are those of a call of `accept`.
    unsafe { libc::accept4(socket, from, len, libc::SOCK_CLOEXEC) }
}

/// UCX aborts if it cannot send its reply to a reader that has gone, though it copes when it learns
/// of the same loss by receiving. So on the threads that answer our peers, and only there, what is
/// sent on a broken connection is dropped.
unsafe extern "C" fn send(socket: c_int, bytes: *const c_void, len: usize, flags: c_int) -> isize {
    let mut name = [0u8; 16];
    // SAFETY: the arguments are those of a call of `send`, and a thread's name has 16 bytes.
    unsafe {
        let sent = libc::send(socket, bytes, len, flags);
        let is_dropped = sent < 0
            && BROKEN.contains(&*libc::__errno_location())
            && libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) == 0
            && name.starts_with(THREAD_NAME.as_bytes());
        if is_dropped { len as isize } else { sent }
    }
}

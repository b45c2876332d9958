//! Keeps a reader that has gone from ending the process that it was reading.
//!
//! Over TCP, UCX aborts if it cannot send its reply to a read, though it copes when it learns of
//! the same loss by receiving. So on the threads that answer our peers, and only there, what UCX
//! sends on a broken connection is dropped.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::path::Path;

use crate::error::{Result, error};
use crate::os::{library, symbols};

/// The threads that NIXL starts take this name from the one that starts them.
pub const THREAD_NAME: &str = "rawbuf-serve";
const BROKEN: [c_int; 4] = [libc::EPIPE, libc::ECONNRESET, libc::ETIMEDOUT, libc::EHOSTUNREACH];

/// Redirects the calls of `send` in each UCX that is loaded.
pub fn make_harmless() -> Result {
    let mut bases = BTreeMap::new();
    for (start, path) in library::mapped_files() {
        if ["/libucs-", "/libucs.so"].iter().any(|name| path.contains(name)) {
            bases.entry(path).or_insert(start);
        }
    }
    for (path, base) in bases {
        let slot = symbols::import_slot(Path::new(&path), "send");
        // SAFETY: the slot holds the address of a function of this type.
        let done = slot.is_some_and(|it| unsafe { library::redirect(base + it, send as _) });
        done.then_some(())
            .ok_or_else(|| error!(Unavailable, "{path} is not a UCX that we know"))?;
    }
    Ok(())
}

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

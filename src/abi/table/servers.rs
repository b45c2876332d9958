//! Slots for files whose bytes the caller fetches.

use std::ffi::{c_char, c_void};

use super::convert::*;
use super::header::*;
use crate::abi::{error, fence};
use crate::backend::{Question, Server};
use crate::checkpoint::{Checkpoint, Store};
use crate::error::ensure;

/// Makes a server. Serve it from threads of your own, each of which calls `server_take` and
/// `server_answer` in a loop. One copy can keep about 32 threads busy. The caller owns
/// `server`.
pub extern "C" fn server_create(server: Option<&mut *mut rawbuf_server>) -> *mut rawbuf_error {
    give(server, "server", || Ok(rawbuf_server(Server::default())))
}

/// Takes the oldest request, or returns `RAWBUF_DEADLINE_EXCEEDED` after the timeout. It
/// returns `RAWBUF_CANCELLED` when the loop can end: everything that was opened through the
/// server has been freed, or has failed to open. The request's path is borrowed until it is
/// answered.
pub unsafe extern "C" fn server_take(
    server: Option<&rawbuf_server>,
    timeout_ms: i64,
    request: *mut rawbuf_request,
) -> *mut rawbuf_error {
    let take = |struct_size| {
        let (id, question, path) = arg!(server).0.take(fence::timeout(timeout_ms))?;
        let (kind, bytes) = match question {
            Question::Read(bytes) => (rawbuf_request_kind::RAWBUF_REQUEST_READ, bytes),
            Question::Describe => (rawbuf_request_kind::RAWBUF_REQUEST_DESCRIBE, 0..0),
            Question::List => (rawbuf_request_kind::RAWBUF_REQUEST_LIST, 0..0),
        };
        let (offset, size) = (bytes.start as i64, bytes.len() as i64);
        Ok(rawbuf_request { struct_size, id, kind: kind as i32, path: path.cast(), offset, size })
    };
    // SAFETY: the struct starts with its size.
    fenced(|| unsafe { write_sized(request, "request", take) })
}

/// Answers a request with `size` bytes, which are borrowed for the call. If `error` is not
/// NULL, it consumes that error and fails the request with it. The library does not retry.
pub unsafe extern "C" fn server_answer(
    server: Option<&rawbuf_server>,
    id: u64,
    data: *const c_void,
    size: usize,
    error: *mut rawbuf_error,
) -> *mut rawbuf_error {
    // SAFETY: the error is null or ours to take, and `data` has `size` bytes.
    fenced(|| unsafe {
        let failure = error::from_c(error);
        let (server, bytes) = (arg!(server), fence::slice(data.cast::<u8>(), size, "data")?);
        server.0.answer(id, failure.map(|()| bytes))
    })
}

/// Like `checkpoint_open`, but it reads through `server`, so `path` may be a URL or any other
/// name. It blocks until the headers have been served. `flags` is 0 or `RAWBUF_UNCHECKED`. The
/// caller owns `checkpoint`.
pub unsafe extern "C" fn checkpoint_open_served(
    server: Option<&rawbuf_server>,
    path: *const c_char,
    flags: u32,
    checkpoint: Option<&mut *mut rawbuf_checkpoint>,
) -> *mut rawbuf_error {
    give(checkpoint, "checkpoint", || {
        // This comes first, so that the server's threads are let go whatever fails.
        let store = Store::Server(arg!(server).0.asker()?);
        ensure!(flags & !RAWBUF_UNCHECKED == 0, InvalidArgument, "unknown flags {flags:#x}");
        // SAFETY: it is null or a C string.
        let path = need(unsafe { fence::path(path) }, "path")?;
        rawbuf_checkpoint::new(Checkpoint::open_in(&store, path, flags == 0)?)
    })
}

//! Slots for inboxes.

use super::convert::*;
use super::header::*;
use crate::abi::fence::timeout;
use crate::event::Inbox;

/// Creates an inbox, which lets one of the caller's threads wait for any of many events. The
/// caller owns `inbox`.
pub extern "C" fn inbox_create(inbox: Option<&mut *mut rawbuf_inbox>) -> *mut rawbuf_error {
    give(inbox, "inbox", || Ok(rawbuf_inbox(Inbox::default())))
}

/// Queues `token`, a number of the caller's choice, once `event` has succeeded or failed.
pub extern "C" fn inbox_watch(
    inbox: Option<&rawbuf_inbox>,
    event: Option<&rawbuf_event>,
    token: u64,
) -> *mut rawbuf_error {
    fenced(|| arg!(inbox).0.watch(&arg!(event).get(), token))
}

/// Blocks until a token is queued, and takes the oldest.
pub extern "C" fn inbox_take(
    inbox: Option<&rawbuf_inbox>,
    timeout_ms: i64,
    token: Option<&mut u64>,
) -> *mut rawbuf_error {
    answer(token, "token", || arg!(inbox).0.take(timeout(timeout_ms)))
}

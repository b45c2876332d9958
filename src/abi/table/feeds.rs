//! Slots for infeed and outfeed.

use super::convert::*;
use super::header::*;
use super::host_arrays::literal;
use crate::abi::fence::timeout;

/// Host side: copies a literal into the infeed. The host arrays are not read after the call.
/// The caller owns `taken`.
pub unsafe extern "C" fn infeed_push(
    device: Option<&rawbuf_device>,
    host_shape: Option<&rawbuf_shape>,
    arrays: *const rawbuf_host_array,
    array_count: usize,
    timeout_ms: i64,
    taken: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    answer(taken, "taken", || {
        // SAFETY: the arrays follow the header's rules.
        let (shape, arrays) = unsafe { literal(host_shape, None, arrays, array_count) }?;
        let infeed = arg!(device).device.infeed();
        infeed.push_literal(&shape, &arrays, timeout(timeout_ms)).map(rawbuf_event::new)
    })
}

/// Device side: takes the oldest value from the infeed. The caller owns `buffer`.
pub extern "C" fn infeed_pop(
    device: Option<&rawbuf_device>,
    timeout_ms: i64,
    buffer: Option<&mut *mut rawbuf_buffer>,
) -> *mut rawbuf_error {
    give(buffer, "buffer", || arg!(device).device.infeed().pop_buffer(timeout(timeout_ms)))
}

/// Device side: puts a copy of the buffer into the outfeed. The caller owns `taken`.
pub extern "C" fn outfeed_push(
    device: Option<&rawbuf_device>,
    buffer: Option<&rawbuf_buffer>,
    timeout_ms: i64,
    taken: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    answer(taken, "taken", || {
        let outfeed = arg!(device).device.outfeed();
        outfeed.push_buffer(&arg!(buffer).0, timeout(timeout_ms)).map(rawbuf_event::new)
    })
}

/// Host side: reads the oldest value of the outfeed into a literal. `event` settles when the
/// read is done. A value that does not fit the literal stays queued. The caller owns `event`.
pub unsafe extern "C" fn outfeed_pop(
    device: Option<&rawbuf_device>,
    host_shape: Option<&rawbuf_shape>,
    arrays: *const rawbuf_host_array,
    array_count: usize,
    timeout_ms: i64,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    give_event(event, || {
        // SAFETY: the arrays follow the header's rules.
        let (shape, arrays) = unsafe { literal(host_shape, None, arrays, array_count) }?;
        arg!(device).device.outfeed().pop_literal(&shape, &arrays, timeout(timeout_ms))
    })
}

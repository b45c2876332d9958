//! Slots for literals, regions and dynamic shapes.

use super::convert::*;
use super::header::*;
use super::host_arrays::{literal, region};
use crate::abi::fence;
use crate::buffer::{Buffer, RawBuffer};

// A write and its read take the same arguments, so one function fills both slots.
pub const WRITE: bool = true;
pub const READ: bool = false;

/// Allocates a buffer and starts to fill it from a literal. The host arrays must stay valid
/// until the buffer's ready event settles. The caller owns `buffer`.
pub unsafe extern "C" fn buffer_from_literal(
    space: Option<&rawbuf_memory_space>,
    device_shape: Option<&rawbuf_shape>,
    host_shape: Option<&rawbuf_shape>,
    arrays: *const rawbuf_host_array,
    array_count: usize,
    buffer: Option<&mut *mut rawbuf_buffer>,
) -> *mut rawbuf_error {
    give(buffer, "buffer", || {
        let device_shape = &arg!(device_shape).shape;
        // SAFETY: the arrays follow the header's rules.
        let (shape, arrays) =
            unsafe { literal(host_shape, Some(device_shape), arrays, array_count) }?;
        Buffer::from_literal(&arg!(space).get(), device_shape, &shape, &arrays)
    })
}

pub unsafe extern "C" fn buffer_literal<const WRITES: bool>(
    buffer: Option<&rawbuf_buffer>,
    host_shape: Option<&rawbuf_shape>,
    arrays: *const rawbuf_host_array,
    array_count: usize,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    unsafe {
        start(after, after_count, event, |after| {
            let buffer = &arg!(buffer).0;
            let (shape, arrays) = literal(host_shape, Some(buffer.shape()), arrays, array_count)?;
            let copy = if WRITES { Buffer::write_literal } else { Buffer::read_literal };
            copy(buffer, &shape, &arrays, after)
        })
    }
}

pub unsafe extern "C" fn buffer_region<const WRITES: bool>(
    buffer: Option<&rawbuf_buffer>,
    origin: *const i64,
    extent: *const i64,
    host: *const rawbuf_host_array,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    unsafe {
        start(after, after_count, event, |after| {
            let buffer = &arg!(buffer).0;
            let (region, host) = region(buffer.shape(), origin, extent, host)?;
            let copy = if WRITES { Buffer::write_region } else { Buffer::read_region };
            copy(buffer, region, &host, after)
        })
    }
}

pub unsafe extern "C" fn raw_region<const WRITES: bool>(
    raw: Option<&rawbuf_raw>,
    shape: Option<&rawbuf_shape>,
    origin: *const i64,
    extent: *const i64,
    host: *const rawbuf_host_array,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    unsafe {
        start(after, after_count, event, |after| {
            let shape = &arg!(shape).shape;
            let (region, host) = region(shape, origin, extent, host)?;
            let copy = if WRITES { RawBuffer::write_region } else { RawBuffer::read_region };
            copy(&arg!(raw).0, shape, region, &host, after)
        })
    }
}

/// Blocks until the contents are valid, and gives the shape with each dynamic dimension at its
/// run-time size. A size that is negative or above its bound is `RAWBUF_INVALID_ARGUMENT`. The
/// caller owns `logical`.
pub extern "C" fn buffer_logical_shape(
    buffer: Option<&rawbuf_buffer>,
    timeout_ms: i64,
    logical: Option<&mut *mut rawbuf_shape>,
) -> *mut rawbuf_error {
    give(logical, "logical", || {
        arg!(buffer).0.logical_shape()?.wait(fence::timeout(timeout_ms))?.try_clone()
    })
}

/// Like `buffer_logical_shape`, for the array of `shape` in `raw`. The caller owns `logical`.
pub extern "C" fn raw_logical_shape(
    raw: Option<&rawbuf_raw>,
    shape: Option<&rawbuf_shape>,
    timeout_ms: i64,
    logical: Option<&mut *mut rawbuf_shape>,
) -> *mut rawbuf_error {
    give(logical, "logical", || {
        let pending = arg!(raw).0.read_logical_shape(&arg!(shape).shape, &[])?;
        pending.wait(fence::timeout(timeout_ms))?.try_clone()
    })
}

/// Gives a slice of a dynamic array that has its values, without the unused space and the
/// stored sizes. `logical` is the static shape from `raw_logical_shape`. The caller owns
/// `data`.
pub extern "C" fn raw_without_metadata(
    raw: Option<&rawbuf_raw>,
    logical: Option<&rawbuf_shape>,
    data: Option<&mut *mut rawbuf_raw>,
) -> *mut rawbuf_error {
    give(data, "data", || arg!(raw).0.without_dynamic_metadata(&arg!(logical).shape))
}

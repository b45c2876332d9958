//! Slots for literals, regions and dynamic shapes.

use super::buffers::give_buffer;
use super::convert::*;
use super::header::*;
use super::host_arrays::{literal, region};
use crate::abi::fence;
use crate::buffer::Buffer;

pub unsafe extern "C" fn buffer_from_literal(
    space: Option<&rawbuf_memory_space>,
    device_shape: Option<&rawbuf_shape>,
    host_shape: Option<&rawbuf_shape>,
    arrays: *const rawbuf_host_array,
    array_count: usize,
    buffer: Option<&mut *mut rawbuf_buffer>,
) -> *mut rawbuf_error {
    give_buffer(buffer, "buffer", || {
        let device_shape = &need(device_shape, "device_shape")?.shape;
        // SAFETY: the arrays follow the header's rules.
        let literal = unsafe { literal(host_shape, Some(device_shape), arrays, array_count) }?;
        Buffer::from_literal(
            &need(space, "space")?.get(),
            device_shape,
            &literal.shape,
            &literal.arrays,
        )
    })
}

pub unsafe extern "C" fn buffer_write_literal(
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
            let buffer = &need(buffer, "buffer")?.0;
            let literal = literal(host_shape, Some(buffer.shape()), arrays, array_count)?;
            buffer.write_literal(&literal.shape, &literal.arrays, after)
        })
    }
}

pub unsafe extern "C" fn buffer_read_literal(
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
            let buffer = &need(buffer, "buffer")?.0;
            let literal = literal(host_shape, Some(buffer.shape()), arrays, array_count)?;
            buffer.read_literal(&literal.shape, &literal.arrays, after)
        })
    }
}

pub unsafe extern "C" fn buffer_write_region(
    buffer: Option<&rawbuf_buffer>,
    origin: *const i64,
    extent: *const i64,
    src: *const rawbuf_host_array,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    unsafe {
        start(after, after_count, event, |after| {
            let buffer = &need(buffer, "buffer")?.0;
            let (region, src) = region(buffer.shape(), origin, extent, src)?;
            buffer.write_region(region, &src, after)
        })
    }
}

pub unsafe extern "C" fn buffer_read_region(
    buffer: Option<&rawbuf_buffer>,
    origin: *const i64,
    extent: *const i64,
    dst: *const rawbuf_host_array,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    unsafe {
        start(after, after_count, event, |after| {
            let buffer = &need(buffer, "buffer")?.0;
            let (region, dst) = region(buffer.shape(), origin, extent, dst)?;
            buffer.read_region(region, &dst, after)
        })
    }
}

pub unsafe extern "C" fn raw_write_region(
    raw: Option<&rawbuf_raw>,
    shape: Option<&rawbuf_shape>,
    origin: *const i64,
    extent: *const i64,
    src: *const rawbuf_host_array,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    unsafe {
        start(after, after_count, event, |after| {
            let shape = &need(shape, "shape")?.shape;
            let (region, src) = region(shape, origin, extent, src)?;
            need(raw, "raw")?.0.write_region(shape, region, &src, after)
        })
    }
}

pub unsafe extern "C" fn raw_read_region(
    raw: Option<&rawbuf_raw>,
    shape: Option<&rawbuf_shape>,
    origin: *const i64,
    extent: *const i64,
    dst: *const rawbuf_host_array,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    unsafe {
        start(after, after_count, event, |after| {
            let shape = &need(shape, "shape")?.shape;
            let (region, dst) = region(shape, origin, extent, dst)?;
            need(raw, "raw")?.0.read_region(shape, region, &dst, after)
        })
    }
}

pub extern "C" fn buffer_logical_shape(
    buffer: Option<&rawbuf_buffer>,
    timeout_ms: i64,
    logical: Option<&mut *mut rawbuf_shape>,
) -> *mut rawbuf_error {
    let read = || {
        Ok(need(buffer, "buffer")?
            .0
            .logical_shape()?
            .wait(fence::timeout(timeout_ms))?
            .try_clone()?
            .into())
    };
    guard(|| give(logical, "logical", read))
}

pub extern "C" fn raw_logical_shape(
    raw: Option<&rawbuf_raw>,
    shape: Option<&rawbuf_shape>,
    timeout_ms: i64,
    logical: Option<&mut *mut rawbuf_shape>,
) -> *mut rawbuf_error {
    let read = || {
        let pending = need(raw, "raw")?.0.read_logical_shape(&need(shape, "shape")?.shape, &[])?;
        Ok(pending.wait(fence::timeout(timeout_ms))?.try_clone()?.into())
    };
    guard(|| give(logical, "logical", read))
}

pub extern "C" fn raw_without_metadata(
    raw: Option<&rawbuf_raw>,
    logical: Option<&rawbuf_shape>,
    data: Option<&mut *mut rawbuf_raw>,
) -> *mut rawbuf_error {
    guard(|| {
        give(data, "data", || {
            need(raw, "raw")?
                .0
                .without_dynamic_metadata(&need(logical, "logical")?.shape)
                .map(rawbuf_raw)
        })
    })
}

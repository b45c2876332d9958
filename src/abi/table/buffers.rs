//! Slots for tracked buffers.

use std::ffi::c_void;
use std::ptr;

use super::convert::*;
use super::header::*;
use crate::abi::{error, fence};
use crate::buffer::Buffer;
use crate::error::ensure;
use crate::shape::MAX_TUPLE_DEPTH;

pub extern "C" fn buffer_allocate(
    space: Option<&rawbuf_memory_space>,
    shape: Option<&rawbuf_shape>,
    buffer: Option<&mut *mut rawbuf_buffer>,
) -> *mut rawbuf_error {
    give(buffer, "buffer", || Buffer::allocate(&arg!(space).get(), &arg!(shape).shape))
}

pub unsafe extern "C" fn buffer_over_raw(
    raw: Option<&rawbuf_raw>,
    shape: Option<&rawbuf_shape>,
    after: *const *mut rawbuf_event,
    after_count: usize,
    buffer: Option<&mut *mut rawbuf_buffer>,
) -> *mut rawbuf_error {
    give(buffer, "buffer", || {
        // SAFETY: the list follows the header's rules.
        let definition = unsafe { events(after, after_count) }?;
        Buffer::over(&arg!(raw).0, &arg!(shape).shape, &definition)
    })
}

pub unsafe extern "C" fn buffer_failed(
    space: Option<&rawbuf_memory_space>,
    shape: Option<&rawbuf_shape>,
    error: *mut rawbuf_error,
    buffer: Option<&mut *mut rawbuf_buffer>,
) -> *mut rawbuf_error {
    // SAFETY: the caller gives up the error.
    let error = unsafe { required_error(error) };
    give(buffer, "buffer", || Buffer::failed(&arg!(space).get(), &arg!(shape).shape, error?))
}

pub extern "C" fn buffer_placeholder(
    space: Option<&rawbuf_memory_space>,
    shape: Option<&rawbuf_shape>,
    buffer: Option<&mut *mut rawbuf_buffer>,
    fulfiller: Option<&mut *mut rawbuf_fulfiller>,
) -> *mut rawbuf_error {
    fenced(|| {
        let (buffer, fulfiller) = (arg!(buffer), arg!(fulfiller));
        let (placeholder, right) = Buffer::placeholder(&arg!(space).get(), &arg!(shape).shape)?;
        (*buffer, *fulfiller) = (boxed(placeholder.into()), boxed(rawbuf_fulfiller(right)));
        Ok(())
    })
}

pub extern "C" fn fulfiller_set(
    fulfiller: Option<Box<rawbuf_fulfiller>>,
    source: Option<&rawbuf_buffer>,
) -> *mut rawbuf_error {
    fenced(|| {
        let fulfiller = arg!(fulfiller).0;
        match need(source, "source") {
            Ok(source) => fulfiller.fulfil(&source.0),
            Err(error) => {
                fulfiller.fail(error.clone());
                Err(error)
            }
        }
    })
}

pub unsafe extern "C" fn fulfiller_fail(
    fulfiller: Option<Box<rawbuf_fulfiller>>,
    error: *mut rawbuf_error,
) {
    quietly((), || {
        // SAFETY: the caller gives up the error.
        if let (Some(fulfiller), Err(error)) = (fulfiller, unsafe { error::from_c(error) }) {
            fulfiller.0.fail(error);
        }
    });
}

pub extern "C" fn buffer_delete(buffer: Option<&rawbuf_buffer>) {
    quietly((), || buffer.into_iter().for_each(|buffer| buffer.0.delete()));
}

pub extern "C" fn buffer_is_deleted(buffer: Option<&rawbuf_buffer>) -> bool {
    buffer.is_some_and(|buffer| buffer.0.is_deleted())
}

pub extern "C" fn buffer_shape(
    buffer: Option<&rawbuf_buffer>,
    shape: Option<&mut *mut rawbuf_shape>,
) -> *mut rawbuf_error {
    give(shape, "shape", || arg!(buffer).0.shape().try_clone())
}

pub extern "C" fn buffer_size(buffer: Option<&rawbuf_buffer>) -> i64 {
    buffer.map_or(0, |buffer| buffer.0.device_size() as i64)
}

pub extern "C" fn buffer_memory_space(
    buffer: Option<&rawbuf_buffer>,
) -> *const rawbuf_memory_space {
    buffer.map_or(ptr::null(), |buffer| rawbuf_memory_space::borrowed(buffer.0.space()))
}

pub extern "C" fn buffer_ready_event(
    buffer: Option<&rawbuf_buffer>,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    give_event(event, || Ok(arg!(buffer).0.ready_event()))
}

pub extern "C" fn buffer_idle_event(
    buffer: Option<&rawbuf_buffer>,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    give_event(event, || Ok(arg!(buffer).0.idle_event()))
}

pub extern "C" fn buffer_alias(
    buffer: Option<&rawbuf_buffer>,
    raw: Option<&mut *mut rawbuf_raw>,
) -> *mut rawbuf_error {
    give(raw, "raw", || arg!(buffer).0.raw_alias(&[]))
}

pub unsafe extern "C" fn buffer_alias_member(
    buffer: Option<&rawbuf_buffer>,
    path: *const usize,
    depth: usize,
    raw: Option<&mut *mut rawbuf_raw>,
) -> *mut rawbuf_error {
    give(raw, "raw", || {
        ensure!(
            depth <= MAX_TUPLE_DEPTH,
            InvalidArgument,
            "a path of {depth} indices is past the depth limit of {MAX_TUPLE_DEPTH}"
        );
        // SAFETY: the path has this many indices.
        arg!(buffer).0.raw_alias(unsafe { fence::slice(path, depth, "path") }?)
    })
}

pub unsafe extern "C" fn buffer_read_raw(
    buffer: Option<&rawbuf_buffer>,
    offset: i64,
    dst: *mut c_void,
    size: i64,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules, which keep `dst` valid until the event.
    unsafe {
        start(after, after_count, event, |after| {
            arg!(buffer).0.read_raw_to(offset as usize, dst.cast(), size as usize, after)
        })
    }
}

pub extern "C" fn buffer_copy_to_space(
    buffer: Option<&rawbuf_buffer>,
    space: Option<&rawbuf_memory_space>,
    copy: Option<&mut *mut rawbuf_buffer>,
) -> *mut rawbuf_error {
    give(copy, "copy", || arg!(buffer).0.copy_to_space(&arg!(space).get()))
}

pub extern "C" fn buffer_bitcast(
    buffer: Option<&rawbuf_buffer>,
    shape: Option<&rawbuf_shape>,
    heir: Option<&mut *mut rawbuf_buffer>,
) -> *mut rawbuf_error {
    give(heir, "heir", || arg!(buffer).0.bitcast(&arg!(shape).shape))
}

pub extern "C" fn buffer_donate_after(
    buffer: Option<&rawbuf_buffer>,
    dependency: Option<&rawbuf_event>,
    heir: Option<&mut *mut rawbuf_buffer>,
) -> *mut rawbuf_error {
    give(heir, "heir", || arg!(buffer).0.donate_after(&arg!(dependency).get()))
}

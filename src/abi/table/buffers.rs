//! Slots for tracked buffers.

use std::ffi::c_void;
use std::ptr;

use super::convert::*;
use super::header::*;
use crate::abi::{error, fence};
use crate::buffer::Buffer;
use crate::error::ensure;
use crate::shape::MAX_TUPLE_DEPTH;

/// Allocates a buffer with unspecified contents. Like every call that takes a device shape, it
/// keeps the shape's layouts, and packs sub-byte types unless their layout says `E(8)`. The
/// caller owns `buffer`.
pub extern "C" fn buffer_allocate(
    space: Option<&rawbuf_memory_space>,
    shape: Option<&rawbuf_shape>,
    buffer: Option<&mut *mut rawbuf_buffer>,
) -> *mut rawbuf_error {
    give(buffer, "buffer", || Buffer::allocate(&arg!(space).get(), &arg!(shape).shape))
}

/// Makes a buffer that shares the first bytes of `raw`. The shape may not be a tuple. The
/// buffer is ready once `after` has succeeded. The caller owns `buffer`.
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

/// A buffer with no memory, whose every use fails with `error`. Consumes the error. The caller
/// owns `buffer`.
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

/// Makes a buffer with no memory yet. Later, `fulfiller_set` makes it share another buffer's
/// memory. The shape may not be a tuple. The caller owns `buffer` and `fulfiller`.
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

/// Makes the placeholder share the memory of `source`, which must have the same shape. If this
/// returns an error, the placeholder fails with it too. Consumes the fulfiller.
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

/// Fails the placeholder: with `error`, or `RAWBUF_CANCELLED` if that is NULL. Consumes both.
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

/// Drops the buffer's reference to its memory, without blocking. The memory is freed once no
/// work or alias uses it. The handle still needs `buffer_destroy`.
pub extern "C" fn buffer_delete(buffer: Option<&rawbuf_buffer>) {
    quietly((), || buffer.into_iter().for_each(|buffer| buffer.0.delete()));
}

/// Whether the buffer has been deleted or donated, or a donation hold is open.
pub extern "C" fn buffer_is_deleted(buffer: Option<&rawbuf_buffer>) -> bool {
    buffer.is_some_and(|buffer| buffer.0.is_deleted())
}

/// A copy of the shape, with the layout that the bytes have on the device. The caller owns
/// `shape`.
pub extern "C" fn buffer_shape(
    buffer: Option<&rawbuf_buffer>,
    shape: Option<&mut *mut rawbuf_shape>,
) -> *mut rawbuf_error {
    give(shape, "shape", || arg!(buffer).0.shape().try_clone())
}

/// The size in bytes; for a tuple, that of its index table.
pub extern "C" fn buffer_size(buffer: Option<&rawbuf_buffer>) -> i64 {
    buffer.map_or(0, |buffer| buffer.0.device_size() as i64)
}

/// The borrowed space that the buffer is in.
pub extern "C" fn buffer_memory_space(
    buffer: Option<&rawbuf_buffer>,
) -> *const rawbuf_memory_space {
    buffer.map_or(ptr::null(), |buffer| rawbuf_memory_space::borrowed(buffer.0.space()))
}

/// Gives the definition event, which succeeds when the contents are valid. For a deleted buffer
/// it gives a failed event. The caller owns `event`.
pub extern "C" fn buffer_ready_event(
    buffer: Option<&rawbuf_buffer>,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    give_event(event, || Ok(arg!(buffer).0.ready_event()))
}

/// Gives an event that settles once the definition event and all usage events so far have. Its
/// result is that of the definition event. The caller owns `event`.
pub extern "C" fn buffer_idle_event(
    buffer: Option<&rawbuf_buffer>,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    give_event(event, || Ok(arg!(buffer).0.idle_event()))
}

/// XLA's `CreateRawAliasOfBuffer`: gives a raw buffer over the same memory. Copies through it
/// neither wait for the definition event nor add usage events. It keeps the memory even after
/// the buffer is deleted. The caller owns `raw`.
pub extern "C" fn buffer_alias(
    buffer: Option<&rawbuf_buffer>,
    raw: Option<&mut *mut rawbuf_raw>,
) -> *mut rawbuf_error {
    give(raw, "raw", || arg!(buffer).0.raw_alias(&[]))
}

/// Like `buffer_alias`, for the tuple member that the indices in `path` lead to. The caller
/// owns `raw`.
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

/// Like `raw_read`, but it waits for the definition event and adds a usage event. The caller
/// owns `event`.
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

/// A copy of the buffer in any space of any client. The caller owns `copy`.
pub extern "C" fn buffer_copy_to_space(
    buffer: Option<&rawbuf_buffer>,
    space: Option<&rawbuf_memory_space>,
    copy: Option<&mut *mut rawbuf_buffer>,
) -> *mut rawbuf_error {
    give(copy, "copy", || arg!(buffer).0.copy_to_space(&arg!(space).get()))
}

/// Donates the memory to a new buffer, `heir`, which interprets the same bytes as `shape`. The
/// size must stay the same. The caller owns `heir`.
pub extern "C" fn buffer_bitcast(
    buffer: Option<&rawbuf_buffer>,
    shape: Option<&rawbuf_shape>,
    heir: Option<&mut *mut rawbuf_buffer>,
) -> *mut rawbuf_error {
    give(heir, "heir", || arg!(buffer).0.bitcast(&arg!(shape).shape))
}

/// Donates the memory to a new buffer, `heir`, which is ready once `dependency` and all work so
/// far on `buffer` are done. The caller owns `heir`.
pub extern "C" fn buffer_donate_after(
    buffer: Option<&rawbuf_buffer>,
    dependency: Option<&rawbuf_event>,
    heir: Option<&mut *mut rawbuf_buffer>,
) -> *mut rawbuf_error {
    give(heir, "heir", || arg!(buffer).0.donate_after(&arg!(dependency).get()))
}

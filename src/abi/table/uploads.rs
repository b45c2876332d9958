//! Slots for uploads in chunks.

use std::ffi::c_void;

use super::convert::*;
use super::header::*;
use super::host_arrays::literal;
use crate::buffer::Buffer;

/// Allocates a buffer that is ready once the upload's last chunk, and all before it, have
/// arrived. The caller owns `buffer` and `upload`.
pub extern "C" fn upload_create(
    space: Option<&rawbuf_memory_space>,
    shape: Option<&rawbuf_shape>,
    buffer: Option<&mut *mut rawbuf_buffer>,
    upload: Option<&mut *mut rawbuf_upload>,
) -> *mut rawbuf_error {
    fenced(|| {
        let (buffer, upload) = (arg!(buffer), arg!(upload));
        let (pending, writer) = Buffer::for_upload(&arg!(space).get(), &arg!(shape).shape)?;
        (*buffer, *upload) = (boxed(pending.into()), boxed(rawbuf_upload(writer)));
        Ok(())
    })
}

/// Copies one chunk, which is already in the device's layout, to `offset`. Chunks may come in
/// any order, and `is_last` marks the final call. If a chunk is refused, the upload stays open.
/// The caller owns `event`.
pub unsafe extern "C" fn upload_write(
    upload: Option<&rawbuf_upload>,
    offset: i64,
    src: *const c_void,
    size: i64,
    is_last: bool,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    // SAFETY: the header keeps `src` valid until the event.
    give_event(event, || unsafe {
        arg!(upload).0.write_chunk(offset as usize, src.cast(), size as usize, is_last)
    })
}

/// Writes the whole buffer from a literal, and finishes the upload. The caller owns `event`.
pub unsafe extern "C" fn upload_write_literal(
    upload: Option<&rawbuf_upload>,
    host_shape: Option<&rawbuf_shape>,
    arrays: *const rawbuf_host_array,
    array_count: usize,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    give_event(event, || {
        let upload = &arg!(upload).0;
        // SAFETY: the arrays follow the header's rules.
        let (shape, host) =
            unsafe { literal(host_shape, Some(upload.shape()), arrays, array_count) }?;
        upload.write_literal(&shape, &host)
    })
}

/// Finishes the upload by failing its buffer. Consumes the error.
pub unsafe extern "C" fn upload_fail(
    upload: Option<&rawbuf_upload>,
    error: *mut rawbuf_error,
) -> *mut rawbuf_error {
    // SAFETY: the caller gives up the error.
    let error = unsafe { required_error(error) };
    fenced(|| arg!(upload).0.fail(error?))
}

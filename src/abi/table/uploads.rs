//! Slots for uploads in chunks.

use std::ffi::c_void;

use super::convert::*;
use super::header::*;
use super::host_arrays::literal;
use crate::buffer::Buffer;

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
        let literal = unsafe { literal(host_shape, Some(upload.shape()), arrays, array_count) }?;
        upload.write_literal(&literal.shape, &literal.arrays)
    })
}

pub unsafe extern "C" fn upload_fail(
    upload: Option<&rawbuf_upload>,
    error: *mut rawbuf_error,
) -> *mut rawbuf_error {
    // SAFETY: the caller gives up the error.
    let error = unsafe { required_error(error) };
    fenced(|| arg!(upload).0.fail(error?))
}

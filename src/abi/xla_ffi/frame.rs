//! Reads a call frame, and makes and ends XLA's errors.
//!
//! Every `unsafe fn` here needs a frame that is valid by XLA's rules, for the length of the call.

use std::ptr;

use crate::abi::fence::{self, c_string, need, unsigned};
use crate::backend::BackendKind;
use crate::error::{Error, Result, ensure, error};
use crate::shape::{ArrayShape, ElementType};
use crate::sys::SizedStruct;
use crate::sys::xla_ffi::*;

/// The attribute that Python gives a call without side effects. XLA sorts attributes, and this one
/// comes last.
const PURE_MARK: &[u8] = b"~rawbuf_pure";

pub unsafe fn has_pure_mark(attrs: &XLA_FFI_Attrs) -> bool {
    // SAFETY: there are `size` names.
    attrs.size > 0 && unsafe { is_named(attrs, attrs.size as usize - 1, PURE_MARK) }
}

unsafe fn is_named(attrs: &XLA_FFI_Attrs, index: usize, wanted: &[u8]) -> bool {
    // SAFETY: the caller gives the index of a name, which has `len` bytes.
    unsafe {
        let name = &**attrs.names.add(index);
        fence::slice(name.ptr.cast(), name.len, "name") == Ok(wanted)
    }
}

/// The attribute of that name, if there is one and it is an array of 32-bit integers.
pub unsafe fn words_named<'a>(attrs: &XLA_FFI_Attrs, wanted: &[u8]) -> Option<&'a [i32]> {
    // SAFETY: each list has `size` entries, and an attribute has the type that is given for it.
    unsafe {
        let index = (0..usize::try_from(attrs.size).ok()?).find(|&index| {
            *attrs.types.add(index) == XLA_FFI_AttrType_ARRAY && is_named(attrs, index, wanted)
        })?;
        let array = &*(*attrs.attrs.add(index)).cast::<XLA_FFI_Array>();
        (array.dtype == XLA_FFI_DataType_S32)
            .then(|| fence::slice(array.data.cast(), array.size, "data").ok())?
    }
}

pub unsafe fn metadata_query(frame: &XLA_FFI_CallFrame) -> Option<*mut XLA_FFI_Metadata> {
    let extension = frame.extension_start;
    // SAFETY: an extension of this type is the start of the larger struct.
    unsafe {
        (extension.as_ref()?.r#type == XLA_FFI_Extension_Metadata)
            .then(|| (*extension.cast::<XLA_FFI_Metadata_Extension>()).metadata)
    }
}

pub unsafe fn buffers_in(list: &XLA_FFI_Args) -> Result<Vec<XLA_FFI_Buffer>> {
    let count = unsigned(list.size, "size")?;
    // SAFETY: both lists have that many entries.
    let (kinds, pointers) = unsafe {
        (fence::slice(list.types, count, "types")?, fence::slice(list.args, count, "buffers")?)
    };
    ensure!(
        kinds.iter().all(|&kind| kind == XLA_FFI_ArgType_BUFFER),
        Unimplemented,
        "the call has an argument or a result that is not a buffer"
    );
    let read = |pointer: &*const XLA_FFI_Buffer| {
        // SAFETY: entries of that kind point to buffers.
        let buffer = *need(unsafe { pointer.as_ref() }, "buffers[i]")?;
        Ok(XLA_FFI_Buffer { struct_size: size_of::<XLA_FFI_Buffer>(), ..buffer })
    };
    pointers.iter().map(read).collect()
}

pub unsafe fn shape_of(buffer: &XLA_FFI_Buffer) -> Result<ArrayShape> {
    let number = buffer.dtype;
    let element_type = *(ElementType::ALL.iter().find(|known| known.xla_number() == number))
        .ok_or_else(|| error!(Unimplemented, "the size of XLA's type {number} is unknown"))?;
    // SAFETY: a buffer has one size for each dimension.
    let dims = unsafe { fence::dims(buffer.dims, unsigned(buffer.rank, "rank")?, "dims") }?;
    let shape = ArrayShape::new(element_type, dims).packed();
    shape.validate().map(|()| shape)
}

/// The call's stream, or 0 on the CPU. Only a GPU has one, which shows a wrong platform before any
/// of its pointers is followed.
pub unsafe fn stream_of(frame: &XLA_FFI_CallFrame, backend: BackendKind) -> Result<usize> {
    let mut args = XLA_FFI_Stream_Get_Args { ctx: frame.ctx, ..SizedStruct::ZEROED };
    // SAFETY: the table and the context are XLA's, and an error that it gives is ours to destroy.
    let has_stream =
        unsafe { succeeded(&*frame.api, ((*frame.api).XLA_FFI_Stream_Get)(&mut args)) };
    ensure!(
        has_stream == (backend == BackendKind::Cuda),
        FailedPrecondition,
        "the handler was wrapped for the platform \"{}\", but the call runs on {}",
        backend.name(),
        if has_stream { "a GPU" } else { "the CPU" }
    );
    Ok(args.stream as usize)
}

/// The device that XLA runs the call on, if it can tell.
pub unsafe fn device_of_call(frame: &XLA_FFI_CallFrame) -> Option<i32> {
    let mut args = XLA_FFI_DeviceOrdinal_Get_Args { ctx: frame.ctx, ..SizedStruct::ZEROED };
    // SAFETY: the table and the context are XLA's, and the table is long enough.
    let is_known = unsafe {
        (*frame.api).struct_size >= size_of::<XLA_FFI_Api>()
            && succeeded(&*frame.api, (*frame.api).XLA_FFI_DeviceOrdinal_Get?(&mut args))
    };
    is_known.then_some(args.device_ordinal)
}

/// Whether `error`, which is that table's, is null. Any other is destroyed.
pub unsafe fn succeeded(api: &XLA_FFI_Api, error: *mut XLA_FFI_Error) -> bool {
    if !error.is_null() {
        let mut args = XLA_FFI_Error_Destroy_Args { error, ..SizedStruct::ZEROED };
        // SAFETY: the error is this table's, and ours to destroy.
        unsafe { (api.XLA_FFI_Error_Destroy)(&mut args) };
    }
    error.is_null()
}

pub unsafe fn to_xla(api: &XLA_FFI_Api, error: &Error) -> *mut XLA_FFI_Error {
    let message = c_string(error.message());
    let mut args = XLA_FFI_Error_Create_Args::ZEROED;
    (args.message, args.errc) = (message.as_ptr(), error.code() as i32);
    // SAFETY: XLA copies the message.
    unsafe { (api.XLA_FFI_Error_Create)(&mut args) }
}

/// The message of an error of that table's, which is destroyed.
pub unsafe fn take_message(api: &XLA_FFI_Api, error: *mut XLA_FFI_Error) -> String {
    let (struct_size, extension_start) = (size_of::<ErrorDetails>(), ptr::null_mut());
    let mut args =
        ErrorDetails { struct_size, extension_start, error, message: ptr::null(), errc: 0 };
    // SAFETY: the message is null or lives as long as the error.
    unsafe {
        api.XLA_FFI_Error_GetMessage.inspect(|get| get(&mut args));
        let message = fence::text(args.message).ok().flatten().unwrap_or_default().into_owned();
        succeeded(api, error);
        message
    }
}

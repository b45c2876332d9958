//! Reads a call frame, and passes it on with the addresses of guarded copies.
//!
//! Every `unsafe fn` here needs a frame that is valid by XLA's rules, for the length of the call.

use std::{mem, ptr};

use crate::abi::fence::{self, c_string, need, unsigned};
use crate::backend::BackendKind;
use crate::error::{Error, Result, catch_panic, ensure, error};
use crate::interop::default_client;
use crate::os::leak::keep_for_ever;
use crate::redzone::checked_call::{Call, Checker, Operand, Outcome, device_for};
use crate::shape::{ArrayShape, ElementType};
use crate::sys::xla_ffi::*;

/// A handler, and how to check it.
pub struct Wrapped {
    pub handler: XLA_FFI_Handler,
    pub backend: BackendKind,
    pub checker: Checker,
}

/// The body of every entry point.
#[inline(never)]
pub unsafe fn handle(wrapped: &Wrapped, frame: *mut XLA_FFI_CallFrame) -> *mut XLA_FFI_Error {
    // SAFETY: the frame is valid, and so is all that it points to.
    unsafe {
        if let Some(metadata) = metadata_query(&*frame) {
            let failure = (wrapped.handler)(frame);
            if failure.is_null() && wrapped.backend == BackendKind::Cuda {
                // A check waits for the stream, which a command buffer cannot record.
                (*metadata).traits &= !XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE;
            }
            return failure;
        }
        if (*frame).stage != XLA_FFI_ExecutionStage_EXECUTE {
            return (wrapped.handler)(frame);
        }
        let mut failure = ptr::null_mut();
        match catch_panic(|| execute(wrapped, &mut *frame, &mut failure)) {
            Err(error) if failure.is_null() => {
                to_xla(&*(*frame).api, &error.context("rawbuf.checked"))
            }
            _ => failure,
        }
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

/// The handler's own error goes to `failure`, unchanged.
unsafe fn execute(
    wrapped: &Wrapped,
    frame: &mut XLA_FFI_CallFrame,
    failure: &mut *mut XLA_FFI_Error,
) -> Result {
    let (mut buffers, mut operands) = (Vec::new(), Vec::new());
    for (list, is_result) in [(&frame.args, false), (&frame.rets, true)] {
        // SAFETY: the list is part of the frame.
        for (index, buffer) in unsafe { buffers_in(list) }?.into_iter().enumerate() {
            let name = format!("{} {index}", if is_result { "result" } else { "argument" });
            if buffer.dtype != XLA_FFI_DataType_TOKEN {
                // SAFETY: so is the buffer.
                let shape = unsafe { shape_of(&buffer) }.map_err(|cause| cause.context(&name))?;
                operands.push(Operand { name, is_result, shape, address: buffer.data.cast() });
            }
            buffers.push(buffer);
        }
    }
    // SAFETY: the frame is valid.
    let stream = unsafe { stream_of(frame, wrapped.backend) }?;
    // SAFETY: as above.
    let ask_xla = || unsafe { device_of_call(frame) };
    let Some(device) = device_for(&operands, wrapped.backend)?.or_else(ask_xla) else {
        // SAFETY: as above.
        *failure = unsafe { (wrapped.handler)(frame) };
        return Ok(());
    };
    let space = default_client(wrapped.backend)?.device(device)?.default_memory().clone();
    let mut invoke = |addresses: &[*mut u8]| {
        let redirected = Redirected::new(&buffers, &operands, addresses);
        // SAFETY: the frame is valid, and the copies are as large as its buffers.
        *failure = unsafe { redirected.call(wrapped.handler, frame) };
        if !mem::replace(&mut frame.future, ptr::null_mut()).is_null() {
            keep_for_ever(redirected);
            return Outcome::Pending;
        }
        if failure.is_null() { Outcome::Succeeded } else { Outcome::Failed }
    };
    // SAFETY: XLA keeps the buffers and the stream until we return.
    unsafe { wrapped.checker.run(&Call { operands: &operands, space, stream }, &mut invoke) }
}

/// All of a frame's buffers, arguments first, at the addresses of their copies. It owns all that
/// they point to, since a handler that gave a future may read them after XLA's are gone.
struct Redirected {
    pointers: Vec<*const XLA_FFI_Buffer>,
    _buffers: Vec<XLA_FFI_Buffer>,
    _dims: Vec<Vec<i64>>,
}

impl Redirected {
    fn new(buffers: &[XLA_FFI_Buffer], operands: &[Operand], addresses: &[*mut u8]) -> Redirected {
        let mut buffers = buffers.to_vec();
        let dims: Vec<_> = operands.iter().map(|operand| operand.shape.dims.to_vec()).collect();
        let arrays = buffers.iter_mut().filter(|buffer| buffer.dtype != XLA_FFI_DataType_TOKEN);
        for ((buffer, address), dims) in arrays.zip(addresses).zip(&dims) {
            (buffer.data, buffer.dims) = (address.cast(), dims.as_ptr());
        }
        let pointers = buffers.iter().map(ptr::from_ref).collect();
        Redirected { pointers, _buffers: buffers, _dims: dims }
    }

    /// Lends the lists to XLA's own frame, so that fields newer than ours reach the handler too.
    unsafe fn call(
        &self,
        handler: XLA_FFI_Handler,
        frame: &mut XLA_FFI_CallFrame,
    ) -> *mut XLA_FFI_Error {
        let (arguments, results) = self.pointers.split_at(frame.args.size as usize);
        let before = (frame.args.args, frame.rets.args);
        (frame.args.args, frame.rets.args) = (arguments.as_ptr(), results.as_ptr());
        frame.future = ptr::null_mut();
        // SAFETY: the frame is still valid with these lists.
        let failure = unsafe { handler(frame) };
        (frame.args.args, frame.rets.args) = before;
        failure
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
    let (ctx, extension_start) = (frame.ctx, ptr::null_mut());
    let struct_size = size_of::<XLA_FFI_Stream_Get_Args>();
    let mut args =
        XLA_FFI_Stream_Get_Args { struct_size, extension_start, ctx, stream: ptr::null_mut() };
    // SAFETY: the table and the context are XLA's, and an error that it gives is ours to destroy.
    let has_stream = unsafe { succeeded(frame, ((*frame.api).XLA_FFI_Stream_Get)(&mut args)) };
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
unsafe fn device_of_call(frame: &XLA_FFI_CallFrame) -> Option<i32> {
    let mut args = XLA_FFI_DeviceOrdinal_Get_Args {
        struct_size: size_of::<XLA_FFI_DeviceOrdinal_Get_Args>(),
        extension_start: ptr::null_mut(),
        ctx: frame.ctx,
        device_ordinal: 0,
    };
    // SAFETY: the table and the context are XLA's, and the table is long enough.
    let is_known = unsafe {
        (*frame.api).struct_size >= size_of::<XLA_FFI_Api>()
            && succeeded(frame, (*frame.api).XLA_FFI_DeviceOrdinal_Get?(&mut args))
    };
    is_known.then_some(args.device_ordinal)
}

/// Whether a function of the frame's table gave no error. One that it gave is destroyed.
unsafe fn succeeded(frame: &XLA_FFI_CallFrame, error: *mut XLA_FFI_Error) -> bool {
    if !error.is_null() {
        let (struct_size, extension_start) =
            (size_of::<XLA_FFI_Error_Destroy_Args>(), ptr::null_mut());
        let mut args = XLA_FFI_Error_Destroy_Args { struct_size, extension_start, error };
        // SAFETY: the error is this table's, and ours to destroy.
        unsafe { ((*frame.api).XLA_FFI_Error_Destroy)(&mut args) };
    }
    error.is_null()
}

pub unsafe fn to_xla(api: &XLA_FFI_Api, error: &Error) -> *mut XLA_FFI_Error {
    let message = c_string(error.message());
    let mut args = XLA_FFI_Error_Create_Args {
        struct_size: size_of::<XLA_FFI_Error_Create_Args>(),
        extension_start: ptr::null_mut(),
        message: message.as_ptr(),
        errc: error.code() as i32,
    };
    // SAFETY: XLA copies the message.
    unsafe { (api.XLA_FFI_Error_Create)(&mut args) }
}

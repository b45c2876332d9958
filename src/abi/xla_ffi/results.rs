//! The handler whose results a waiting copy fills.

use std::ptr;

use super::frame::{buffers_in, metadata_query, shape_of, stream_of, to_xla};
use crate::backend::BackendKind;
use crate::error::{Result, catch_panic, ensure};
use crate::interop::xla_results::{ResultsCall, serve};
use crate::os::lists;
use crate::sys::xla_ffi::*;

/// The oldest version of XLA's FFI whose layouts we use.
const FFI_VERSION: (i32, i32) = (0, 3);

pub fn results_handler(backend: BackendKind) -> XLA_FFI_Handler {
    if backend == BackendKind::Cpu { fill_results::<false> } else { fill_results::<true> }
}

unsafe extern "C" fn fill_results<const IS_CUDA: bool>(
    frame: *mut XLA_FFI_CallFrame,
) -> *mut XLA_FFI_Error {
    let backend = if IS_CUDA { BackendKind::Cuda } else { BackendKind::Cpu };
    // SAFETY: XLA passes a valid frame, and keeps all that it points to until we return.
    unsafe {
        if let Some(metadata) = metadata_query(&*frame) {
            let version = &mut (*metadata).api_version;
            ((version.major_version, version.minor_version), (*metadata).traits) = (FFI_VERSION, 0);
            return ptr::null_mut();
        }
        match catch_panic(|| serve(&read_call(&*frame, backend)?)) {
            Ok(()) => ptr::null_mut(),
            Err(error) => to_xla(&*(*frame).api, &error.context("rawbuf")),
        }
    }
}

/// # Safety
/// The frame is valid.
unsafe fn read_call(frame: &XLA_FFI_CallFrame, backend: BackendKind) -> Result<ResultsCall> {
    // SAFETY: as the caller promised.
    unsafe {
        let bytes = |it: &XLA_FFI_Buffer| Ok((it.data as usize, shape_of(it)?.data_size()?));
        let arguments = buffers_in(&frame.args)?;
        let (ticket, size) = arguments.first().map_or(Ok((0, 0)), bytes)?;
        ensure!(size == 8, InvalidArgument, "the first argument must be a ticket of 8 bytes");
        let results = lists::collect(buffers_in(&frame.rets)?.iter().map(bytes))?;
        let (stream, is_fresh) = (stream_of(frame, backend)?, arguments.len() == 1);
        Ok(ResultsCall { backend, stream, ticket, results, is_fresh })
    }
}

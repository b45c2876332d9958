//! Slots that export DLPack tensors.

use std::ffi::{CStr, c_char, c_int, c_void};

use super::convert::*;
use super::header::*;
use crate::interop::DlpackExport;
use crate::shape::{ElementType, Shape};
use crate::sys::dlpack::{DLManagedTensor, DLManagedTensorVersioned};

/// Exports the start of `raw` as a DLPack tensor of `shape`, which must be static and untiled,
/// or of bytes if `shape` is NULL. The memory must exist already, and the call does not wait
/// for copies to it. `tensor` gets a `DLManagedTensorVersioned *` if `versioned`, or else a
/// `DLManagedTensor *`. The caller owns it, and it keeps the memory until its deleter is
/// called.
pub extern "C" fn raw_to_dlpack(
    raw: Option<&rawbuf_raw>,
    shape: Option<&rawbuf_shape>,
    versioned: bool,
    tensor: Option<&mut *mut c_void>,
) -> *mut rawbuf_error {
    // SAFETY: there is no stream.
    unsafe { raw_to_dlpack_for_stream(raw, shape, versioned, std::ptr::null_mut(), tensor) }
}

/// Like `raw_to_dlpack`, for a consumer that queues work in a `CUstream`. After the tensor's
/// deleter is called, the memory is kept until the work queued so far in that stream has ended.
/// So the stream must outlive the tensor. NULL means no stream; the legacy default stream is
/// `(void *)1`. The caller owns `tensor`.
pub unsafe extern "C" fn raw_to_dlpack_for_stream(
    raw: Option<&rawbuf_raw>,
    shape: Option<&rawbuf_shape>,
    versioned: bool,
    stream: *mut c_void,
    tensor: Option<&mut *mut c_void>,
) -> *mut rawbuf_error {
    fenced(|| {
        let (raw, tensor) = (&arg!(raw).0, arg!(tensor));
        let bytes = Shape::array(ElementType::U8, &[raw.len() as i64]);
        let mut export = DlpackExport::new(raw, shape.map_or(&bytes, |shape| &shape.shape))?;
        if !stream.is_null() {
            // SAFETY: the header asks for a stream that outlives the tensor.
            export = unsafe { export.for_stream(stream as usize) };
        }
        *tensor =
            if versioned { export.into_versioned().cast() } else { export.into_legacy()?.cast() };
        Ok(())
    })
}

/// A destructor for a Python capsule that holds such a tensor. Only Python may call it. It
/// frees a tensor that no consumer has taken.
pub unsafe extern "C" fn dlpack_capsule_destructor(capsule: *mut c_void) {
    // A consumer renames the capsule as it takes the tensor, so one with its first name owns it.
    // SAFETY: Python calls this with a capsule whose name tells which tensor it holds.
    unsafe {
        if let Some(tensor) = held::<DLManagedTensor>(capsule, c"dltensor") {
            tensor.deleter.into_iter().for_each(|deleter| deleter(tensor));
        }
        if let Some(tensor) = held::<DLManagedTensorVersioned>(capsule, c"dltensor_versioned") {
            tensor.deleter.into_iter().for_each(|deleter| deleter(tensor));
        }
    }
}

/// What the capsule holds, if it has this name. The library does not link Python, so it finds the
/// two functions in the process.
///
/// # Safety
/// `capsule` is a Python capsule, with a `T` if it has this name. This thread holds Python's lock.
unsafe fn held<'a, T>(capsule: *mut c_void, name: &CStr) -> Option<&'a mut T> {
    type Function<R> = Option<unsafe extern "C" fn(*mut c_void, *const c_char) -> R>;
    // SAFETY: these are the functions' types, and the caller is Python, which holds its lock.
    unsafe {
        let is_valid: Function<c_int> =
            std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"PyCapsule_IsValid".as_ptr()));
        let get_pointer: Function<*mut T> =
            std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"PyCapsule_GetPointer".as_ptr()));
        if is_valid?(capsule, name.as_ptr()) == 0 {
            return None;
        }
        get_pointer?(capsule, name.as_ptr()).as_mut()
    }
}

//! The slot that reads HLO text.

use std::ffi::c_char;

use super::convert::*;
use super::header::*;
use crate::abi::fence;
use crate::formats::{Signature, check_hlo_size};
use crate::shape::Shape;

pub unsafe extern "C" fn hlo_signature(
    text: *const c_char,
    size: usize,
    name: *const c_char,
    inputs: Option<&mut *mut rawbuf_shape>,
    result: Option<&mut *mut rawbuf_shape>,
) -> *mut rawbuf_error {
    fenced(|| {
        let (inputs, result) = (arg!(inputs), arg!(result));
        check_hlo_size(size)?;
        // SAFETY: the text has `size` bytes, and the name is null or a C string.
        let (text, name) =
            unsafe { (fence::slice(text.cast(), size, "text")?, fence::text(name)?) };
        let signature = Signature::from_hlo(&fence::lossy(text)?, name.as_deref())?;
        *inputs = boxed(Shape::tuple_of(&Vec::from_iter(&signature.inputs))?.into());
        *result = boxed(signature.result.into());
        Ok(())
    })
}

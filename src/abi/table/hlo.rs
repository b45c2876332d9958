//! The slot that reads HLO text.

use std::ffi::c_char;

use super::convert::*;
use super::header::*;
use crate::abi::fence;
use crate::formats::{Signature, check_hlo_size};
use crate::shape::Shape;

/// Reads shapes from `size` bytes (256 MiB at most) of HLO text as JAX prints it, before or
/// after compilation. `inputs` gets a tuple of the parameters or operands, and `result` the
/// result. The caller owns both. `name` chooses what to read:
/// - NULL: the entry computation. The text may also be a single instruction, if it gives its
///   operands' shapes.
/// - A name: the computation or instruction with that name. If the name is ambiguous, write
///   "computation/instruction" for an instruction, or "computation/" for a computation.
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

//! PJRT's strings, statuses and named values.

use std::borrow::Cow;
use std::ffi::c_char;

use crate::abi::fence;
use crate::client::OptionValue;
use crate::error::{Error, Result, error};
pub use crate::interop::pjrt::{attach, status};
use crate::os::lists;
use crate::sys::pjrt::*;

/// The pointer and the size that PJRT gives a string as.
pub fn sized(text: &str) -> (*const c_char, usize) {
    (text.as_ptr().cast(), text.len())
}

/// Like [`status`], where the caller must give an error.
///
/// # Safety
/// As for [`status`].
pub unsafe fn failure(code: PJRT_Error_Code, message: *const c_char, size: usize) -> Result<Error> {
    // SAFETY: as the caller promised.
    let given = unsafe { status(code, message, size) }.err();
    given.ok_or_else(|| error!(InvalidArgument, "the argument `error_code` is OK, not an error"))
}

/// One of the caller's named values.
pub struct Named<'a> {
    pub name: Cow<'a, str>,
    value: Value<'a>,
}

enum Value<'a> {
    /// A string's bytes, and the same as text.
    String(&'a [u8], Cow<'a, str>),
    Other(OptionValue<'a>),
}

impl Named<'_> {
    pub fn value(&self) -> OptionValue<'_> {
        match &self.value {
            Value::String(_, text) => OptionValue::Text(text),
            Value::Other(value) => *value,
        }
    }

    /// The exact bytes of a value that must be a string.
    pub fn bytes(&self) -> Result<&[u8]> {
        match self.value {
            Value::String(bytes, _) => Ok(bytes),
            Value::Other(value) => Err(error!(
                InvalidArgument,
                "the value of {:?} is {value}, not a string", self.name
            )),
        }
    }
}

/// # Safety
/// The list, and all that it points to, is valid during `'a`.
pub unsafe fn named<'a>(
    values: *const PJRT_NamedValue,
    count: usize,
    list: &str,
) -> Result<Vec<Named<'a>>> {
    // SAFETY: as the caller promised.
    unsafe {
        let read = |value| one_named(value).map_err(|cause| cause.context(list));
        lists::collect(fence::slice(values, count, list)?.iter().map(read))
    }
}

/// # Safety
/// All that `named` points to is valid during `'a`.
#[allow(non_upper_case_globals)]
unsafe fn one_named<'a>(named: &PJRT_NamedValue) -> Result<Named<'a>> {
    let PJRT_NamedValue { value, value_size: size, .. } = *named;
    // SAFETY: the type says which member of the union is set, and the pointers are valid.
    unsafe {
        let name = fence::sized_text(named.name, named.name_size, "name")?;
        let value = match named.r#type {
            PJRT_NamedValue_kString => {
                let bytes = fence::slice(value.string_value.cast(), size, &name)?;
                Value::String(bytes, fence::lossy(bytes)?)
            }
            PJRT_NamedValue_kInt64 => Value::Other(OptionValue::Integer(value.int64_value)),
            PJRT_NamedValue_kInt64List => Value::Other(OptionValue::Integers(fence::slice(
                value.int64_array_value,
                size,
                &name,
            )?)),
            PJRT_NamedValue_kFloat => Value::Other(OptionValue::Float(value.float_value)),
            PJRT_NamedValue_kBool => Value::Other(OptionValue::Flag(value.bool_value.into())),
            other => return Err(error!(InvalidArgument, "{name:?} has the unknown type {other}")),
        };
        Ok(Named { name, value })
    }
}

//! PJRT's statuses and named values.

use std::borrow::Cow;

use crate::abi::fence;
use crate::client::OptionValue;
use crate::error::{Error, Result, error};
pub use crate::interop::pjrt::{attach, status};
use crate::os::lists;
use crate::sys::pjrt::*;

/// Like [`status`], where the caller must give an error.
///
/// # Safety
/// As for [`status`].
pub unsafe fn failure(code: PJRT_Error_Code, message: Text) -> Result<Error> {
    // SAFETY: as the caller promised.
    let given = unsafe { status(code, message) }.err();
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
pub unsafe fn named<'a>(values: List<PJRT_NamedValue>, list: &str) -> Result<Vec<Named<'a>>> {
    // SAFETY: as the caller promised.
    unsafe {
        let read = |value| one_named(value).map_err(|cause| cause.context(list));
        lists::collect(values.read(list)?.iter().map(read))
    }
}

/// # Safety
/// All that `named` points to is valid during `'a`.
#[allow(non_upper_case_globals)]
unsafe fn one_named<'a>(named: &PJRT_NamedValue) -> Result<Named<'a>> {
    let PJRT_NamedValue { value, value_size: size, .. } = *named;
    // SAFETY: the type says which member of the union is set, and the pointers are valid.
    unsafe {
        let name = named.name.string("name")?;
        let value = match named.r#type {
            PJRT_NamedValue_kString => {
                let bytes = fence::slice(value.string_value.cast(), size, &name)?;
                return Ok(Named { name, value: Value::String(bytes, fence::lossy(bytes)?) });
            }
            PJRT_NamedValue_kInt64 => OptionValue::Integer(value.int64_value),
            PJRT_NamedValue_kInt64List => {
                OptionValue::Integers(fence::slice(value.int64_array_value, size, &name)?)
            }
            PJRT_NamedValue_kFloat => OptionValue::Float(value.float_value),
            PJRT_NamedValue_kBool => OptionValue::Flag(value.bool_value.into()),
            other => return Err(error!(InvalidArgument, "{name:?} has the unknown type {other}")),
        };
        Ok(Named { name, value: Value::Other(value) })
    }
}

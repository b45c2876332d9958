//! Declarations of other projects' C interfaces, under those projects' own names.

#![allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals)]

pub mod cuda;
mod declare;
pub mod dlpack;
pub(crate) mod nixl;
pub mod pjrt;
pub mod xla_ffi;

use std::ffi::c_char;

/// A function that returns nothing, or null.
pub type Callback<T> = Option<unsafe extern "C" fn(*mut T)>;

/// Two neighbouring fields of a C struct: a pointer, and the count of its items.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct List<T> {
    pub items: *const T,
    pub count: usize,
}

/// A string and its size. It need not end in NUL.
pub type Text = List<c_char>;

impl<T> List<T> {
    pub const fn of(items: &[T]) -> List<T> {
        List { items: items.as_ptr(), count: items.len() }
    }
}

impl Text {
    pub fn new(text: &str) -> Text {
        List { items: text.as_ptr().cast(), count: text.len() }
    }
}

/// A C `bool` that may hold any byte, as one that the caller never wrote does.
#[repr(transparent)]
#[derive(Clone, Copy, Debug)]
pub struct CBool(pub u8);

impl From<bool> for CBool {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<CBool> for bool {
    fn from(value: CBool) -> Self {
        value.0 != 0
    }
}

/// A C struct whose first word is its own size, which tells what version of it a caller has.
pub trait SizedStruct: Copy {
    /// The struct's name in C.
    const NAME: &'static str;
    /// Its fields, in order.
    const FIELDS: &'static [Field];
    /// The end of its last field. Unlike `size_of`, this leaves out trailing padding.
    const STRUCT_SIZE: usize = Self::FIELDS[Self::FIELDS.len() - 1].end();
    /// A value with the size set and everything else zero or null.
    const ZEROED: Self;
}

/// Where a field lies in its struct, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// The name as Rust spells it, so `r#type` for C's `type`.
    pub name: &'static str,
    pub type_name: &'static str,
    pub offset: usize,
    pub size: usize,
}

impl Field {
    /// The offset of the first byte after the field.
    pub const fn end(&self) -> usize {
        self.offset + self.size
    }
}

/// One thing that we claim about a C interface, in a form that a test can hold against its header.
#[derive(Clone, Copy, Debug)]
pub enum Declaration {
    /// A macro or an enumerator.
    Constant { name: &'static str, value: i64 },
    /// An enum's name and its size.
    Enum { name: &'static str, size: usize },
    /// The name of a type whose size C does not know.
    Opaque { name: &'static str },
    /// The size and the fields of a struct, and its [`SizedStruct::STRUCT_SIZE`] if it has one.
    Struct { name: &'static str, size: usize, fields: &'static [Field], struct_size: Option<usize> },
    /// A union without a name in C. Rust reaches its members through a field of `parent`.
    Union { parent: &'static str, members: &'static [Field] },
}

#[cfg(test)]
mod tests {
    use super::pjrt::*;
    use super::*;

    #[test]
    fn zeroed_sets_the_size_without_trailing_padding() {
        let args = PJRT_Event_IsReady::ZEROED;
        assert_eq!((args.struct_size, size_of_val(&args)), (25, 32));
        assert!(args.extension_start.is_null() && args.event.is_null());
    }

    #[test]
    fn zeroed_extension_has_its_whole_size_in_its_base() {
        let extension = PJRT_RawBuffer_Extension::ZEROED;
        assert_eq!(extension.base.struct_size, 80);
        assert!(extension.PJRT_RawBuffer_Destroy.is_none());
    }

    #[test]
    fn any_byte_but_zero_is_true() {
        assert_eq!([0, 1, 2, 255].map(|byte| bool::from(CBool(byte))), [false, true, true, true]);
    }
}

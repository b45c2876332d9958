//! Slots for shapes.

use std::ffi::c_char;
use std::ptr;

use super::convert::*;
use super::header::rawbuf_shape_kind::*;
use super::header::*;
use crate::abi::fence::{self, c_string};
use crate::error::{Result, ensure};
use crate::os::lists;
use crate::shape::{ArrayShape, ElementType, Layout, MAX_LEAVES, Shape};

/// Parses XLA's shape text, such as `(f32[2,<=3]{0,1}, s4[5])`. Like XLA it checks only the
/// syntax; the calls that use a shape check the rest. The caller owns `shape`.
pub unsafe extern "C" fn shape_parse(
    text: *const c_char,
    shape: Option<&mut *mut rawbuf_shape>,
) -> *mut rawbuf_error {
    give(shape, "shape", || {
        // SAFETY: the text is null or a C string.
        need(unsafe { fence::text(text) }?, "text")?.parse::<Shape>()
    })
}

/// Makes the shape of a static array of a `rawbuf_element_type`. A NULL `minor_to_major` means
/// row-major. The caller owns `shape`.
pub unsafe extern "C" fn shape_array(
    element_type: i32,
    dims: *const i64,
    minor_to_major: *const i64,
    rank: usize,
    shape: Option<&mut *mut rawbuf_shape>,
) -> *mut rawbuf_error {
    give(shape, "shape", || {
        // SAFETY: each list that is given has `rank` numbers.
        let list = |items, name| unsafe { fence::dims(items, rank, name) };
        let mut array =
            ArrayShape::new(ElementType::from_number(element_type)?, list(dims, "dims")?);
        if !minor_to_major.is_null() {
            array.layout = Layout::new(list(minor_to_major, "minor_to_major")?);
        }
        array.validate()?;
        Ok(Shape::from(array))
    })
}

/// A tuple of copies of `members`. The caller owns `shape`.
pub unsafe extern "C" fn shape_tuple(
    members: *const *const rawbuf_shape,
    member_count: usize,
    shape: Option<&mut *mut rawbuf_shape>,
) -> *mut rawbuf_error {
    give(shape, "shape", || {
        ensure!(
            member_count <= MAX_LEAVES,
            InvalidArgument,
            "{member_count} members are past the limit of {MAX_LEAVES} leaves"
        );
        // SAFETY: the list has this many pointers, each null or a live shape.
        let members: Vec<&Shape> = unsafe {
            let shape_of =
                |member: &*const rawbuf_shape| Ok(&need(member.as_ref(), "members[i]")?.shape);
            lists::collect(fence::slice(members, member_count, "members")?.iter().map(shape_of))?
        };
        Shape::tuple_of(&members)
    })
}

/// The shape as XLA prints it, borrowed from the shape. It is empty if memory has run out.
pub extern "C" fn shape_text(shape: Option<&rawbuf_shape>) -> *const c_char {
    let text = |shape: &rawbuf_shape| {
        shape.text.get_or_init(|| c_string(&shape.shape.to_string()).into()).as_ptr()
    };
    quietly(ptr::null(), || shape.map_or(ptr::null(), text))
}

/// Fills the caller's `info`, whose pointers are borrowed from the shape.
pub unsafe extern "C" fn shape_describe(
    shape: Option<&rawbuf_shape>,
    info: *mut rawbuf_shape_info,
) -> *mut rawbuf_error {
    // SAFETY: the struct follows the header's rules.
    fenced(|| unsafe { write_sized(info, "info", |size| Ok(describe(&arg!(shape).shape, size))) })
}

fn describe(shape: &Shape, struct_size: usize) -> rawbuf_shape_info {
    let kind = match shape {
        Shape::Array(_) => RAWBUF_SHAPE_ARRAY,
        Shape::Tuple(_) => RAWBUF_SHAPE_TUPLE,
        Shape::Token => RAWBUF_SHAPE_TOKEN,
        Shape::Opaque => RAWBUF_SHAPE_OPAQUE,
        Shape::Buffer(_) => RAWBUF_SHAPE_BUFFER,
    };
    let array = shape.as_array();
    rawbuf_shape_info {
        struct_size,
        kind: kind as i32,
        element_type: array.map_or(0, |array| array.element_type as i32),
        rank: array.map_or(0, ArrayShape::rank),
        dims: array.map_or(ptr::null(), |array| array.dims.as_ptr()),
        minor_to_major: array.map_or(ptr::null(), |array| array.layout.minor_to_major.as_ptr()),
        dynamic_mask: array.map_or(0, |array| array.dynamic_mask),
        element_bits: array.map_or(0, |array| array.element_bits() as i64),
        member_count: shape.members().len(),
        array_count: shape.arrays().count(),
    }
}

/// A copy of one member of a tuple. The caller owns `member`.
pub extern "C" fn shape_member(
    shape: Option<&rawbuf_shape>,
    index: usize,
    member: Option<&mut *mut rawbuf_shape>,
) -> *mut rawbuf_error {
    give(member, "member", || arg!(shape).shape.member(index)?.try_clone())
}

/// Gives the size on the device, in the shape's own layout. It includes tile padding and the
/// stored sizes of a dynamic array. For a tuple, it is the size of the index table alone.
pub extern "C" fn shape_device_size(
    shape: Option<&rawbuf_shape>,
    size: Option<&mut i64>,
) -> *mut rawbuf_error {
    answer(size, "size", || Ok(valid(shape)?.device_size()? as i64))
}

/// Gives the size of a dense array on the host, with dynamic dimensions at their bounds.
pub extern "C" fn shape_host_size(
    shape: Option<&rawbuf_shape>,
    size: Option<&mut i64>,
) -> *mut rawbuf_error {
    answer(size, "size", || Ok(valid(shape)?.expect_array()?.host_size()? as i64))
}

fn valid(shape: Option<&rawbuf_shape>) -> Result<&Shape> {
    let shape = &arg!(shape).shape;
    shape.validate().map(|()| shape)
}

/// XLA's `HostShapeToDeviceShape`: keeps each `minor_to_major`, drops all other layout
/// attributes, and packs sub-byte types. The caller owns `device_shape`.
pub extern "C" fn shape_to_device(
    shape: Option<&rawbuf_shape>,
    device_shape: Option<&mut *mut rawbuf_shape>,
) -> *mut rawbuf_error {
    give(device_shape, "device_shape", || arg!(shape).shape.to_device_shape())
}

/// Makes every array row-major, and packs sub-byte types. The caller owns `compact_shape`.
pub extern "C" fn shape_to_compact(
    shape: Option<&rawbuf_shape>,
    compact_shape: Option<&mut *mut rawbuf_shape>,
) -> *mut rawbuf_error {
    give(compact_shape, "compact_shape", || arg!(shape).shape.to_compact_shape())
}

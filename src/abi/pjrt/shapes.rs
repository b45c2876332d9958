//! PJRT's element types, dimensions and layouts, as shapes.

use crate::abi::fence;
use crate::error::{Result, ensure, error};
use crate::shape::{ArrayShape, Dims, ElementType, Layout, Shape};
use crate::sys::pjrt::*;

/// The two ways in which PJRT says where an array's elements are.
enum Arrangement<'a> {
    Order(Layout),
    Strides(&'a [i64]),
}

/// The shape of a buffer. Its layout may have tiles, and is row-major by default.
///
/// # Safety
/// The pointers are null or valid.
pub unsafe fn on_device(
    element_type: PJRT_Buffer_Type,
    dims: List<i64>,
    layout: *const PJRT_Buffer_MemoryLayout,
) -> Result<Shape> {
    // SAFETY: as the caller promised.
    match unsafe { (row_major(element_type, dims)?, arrangement(layout)?) } {
        (Shape::Array(array), Some(Arrangement::Order(layout))) => {
            Shape::from(array.with_layout(layout)).to_buffer_shape()
        }
        (_, Some(Arrangement::Strides(_))) => Err(error!(
            InvalidArgument,
            "a device layout must give minor_to_major, not byte strides"
        )),
        (shape, _) => shape.to_buffer_shape(),
    }
}

/// # Safety
/// The dimensions are null or valid.
pub unsafe fn row_major(element_type: PJRT_Buffer_Type, dims: List<i64>) -> Result<Shape> {
    // SAFETY: as the caller promised.
    let dims = unsafe { fence::dims(dims.items, dims.count, "dims") }?;
    if element_type == PJRT_Buffer_Type_TOKEN {
        ensure!(dims.is_empty(), InvalidArgument, "a token cannot have dimensions {dims:?}");
        return Ok(Shape::Token);
    }
    Ok(Shape::array(ElementType::from_number(element_type)?, dims))
}

/// `shape` in the order of a host layout, or else with that layout's strides. Null changes nothing.
///
/// # Safety
/// The layout is null or valid during `'a`.
pub unsafe fn with_host_layout<'a>(
    shape: Shape,
    layout: *const PJRT_Buffer_MemoryLayout,
) -> Result<(Shape, Option<&'a [i64]>)> {
    // SAFETY: as the caller promised.
    let (shape, strides) = match (shape, unsafe { arrangement(layout) }?) {
        (Shape::Array(array), Some(Arrangement::Order(layout))) => {
            ensure!(layout.tiles.is_empty(), Unimplemented, "a host layout cannot have tiles");
            (array.with_layout(layout).into(), None)
        }
        (shape @ Shape::Array(_), Some(Arrangement::Strides(strides))) => (shape, Some(strides)),
        (shape, _) => (shape, None),
    };
    shape.validate()?;
    Ok((shape, strides))
}

/// JAX does not set the `struct_size` fields of a layout, so they are not read.
///
/// # Safety
/// The layout is null or valid during `'a`.
#[allow(non_upper_case_globals)]
unsafe fn arrangement<'a>(
    layout: *const PJRT_Buffer_MemoryLayout,
) -> Result<Option<Arrangement<'a>>> {
    // SAFETY: the layout is null or valid, and its type says which member of the union is set.
    unsafe {
        let Some(PJRT_Buffer_MemoryLayout { value, r#type, .. }) = layout.as_ref() else {
            return Ok(None);
        };
        Ok(Some(match *r#type {
            PJRT_Buffer_MemoryLayout_Type_Tiled => Arrangement::Order(tiled(&value.tiled)?),
            PJRT_Buffer_MemoryLayout_Type_Strides => {
                let List { items, count } = value.strides.byte_strides;
                Arrangement::Strides(fence::dims(items, count, "strides")?)
            }
            other => return Err(error!(InvalidArgument, "unknown kind of layout {other}")),
        }))
    }
}

/// # Safety
/// Each list is null or as long as `given` says.
unsafe fn tiled(given: &PJRT_Buffer_MemoryLayout_Tiled) -> Result<Layout> {
    ArrayShape::check_rank(given.tile_dim_sizes.count)
        .map_err(|cause| cause.context("num_tiles"))?;
    // SAFETY: the lists are valid, and `tile_dims` holds all tiles, one after the other.
    unsafe {
        let order =
            fence::dims(given.minor_to_major.items, given.minor_to_major.count, "minor_to_major")?;
        let (mut layout, mut next) = (Layout::new(order), given.tile_dims);
        for &rank in given.tile_dim_sizes.read("tile_dim_sizes")? {
            layout.tiles.push(Dims::from_slice(fence::dims(next, rank, "tile_dims")?));
            next = next.wrapping_add(rank);
        }
        Ok(layout)
    }
}

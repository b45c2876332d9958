//! PJRT's element types, dimensions and layouts, as shapes.

use crate::abi::fence;
use crate::error::{Result, ensure, error};
use crate::shape::{ArrayShape, Dims, ElementType, Layout, Shape};
use crate::sys::pjrt::*;

/// A shape as the arguments of a slot give it. The layout may be null.
pub struct ShapeArgs {
    pub element_type: PJRT_Buffer_Type,
    pub dims: (*const i64, usize),
    pub layout: *const PJRT_Buffer_MemoryLayout,
}

/// The [`ShapeArgs`] of a struct whose fields for them start with `shape_`.
macro_rules! shape_args {
    ($args:expr) => {
        $crate::abi::pjrt::shapes::ShapeArgs {
            element_type: $args.shape_element_type,
            dims: ($args.shape_dims, $args.shape_num_dims),
            layout: $args.shape_layout,
        }
    };
}

pub(super) use shape_args;

/// The two ways in which PJRT says where an array's elements are.
enum Arrangement<'a> {
    Order(Layout),
    Strides(&'a [i64]),
}

impl ShapeArgs {
    /// The shape of a buffer. Its layout may have tiles, and is row-major by default.
    ///
    /// # Safety
    /// The pointers are null or valid.
    pub unsafe fn on_device(&self) -> Result<Shape> {
        // SAFETY: as the caller promised.
        let shape = match unsafe { (self.row_major()?, arrangement(self.layout)?) } {
            (Shape::Array(array), Some(Arrangement::Order(layout))) => {
                array.with_layout(layout).into()
            }
            (_, Some(Arrangement::Strides(_))) => {
                return Err(error!(
                    InvalidArgument,
                    "a device layout must give minor_to_major, not byte strides"
                ));
            }
            (shape, _) => shape,
        };
        shape.to_buffer_shape()
    }

    /// The shape of a host array, and its byte strides if the layout gives any.
    ///
    /// # Safety
    /// The pointers are null or valid during `'a`.
    pub unsafe fn on_host<'a>(&self) -> Result<(Shape, Option<&'a [i64]>)> {
        // SAFETY: as the caller promised.
        unsafe { with_host_layout(self.row_major()?, self.layout) }
    }

    /// # Safety
    /// The dimensions are null or valid.
    unsafe fn row_major(&self) -> Result<Shape> {
        // SAFETY: as the caller promised.
        let dims = unsafe { fence::dims(self.dims.0, self.dims.1, "dims") }?;
        if self.element_type == PJRT_Buffer_Type_TOKEN {
            ensure!(dims.is_empty(), InvalidArgument, "a token cannot have dimensions {dims:?}");
            return Ok(Shape::Token);
        }
        Ok(Shape::array(ElementType::from_number(self.element_type)?, dims))
    }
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
                let given = &value.strides;
                let strides = fence::dims(given.byte_strides, given.num_byte_strides, "strides")?;
                Arrangement::Strides(strides)
            }
            other => return Err(error!(InvalidArgument, "unknown kind of layout {other}")),
        }))
    }
}

/// # Safety
/// Each list is null or as long as `given` says.
unsafe fn tiled(given: &PJRT_Buffer_MemoryLayout_Tiled) -> Result<Layout> {
    ArrayShape::check_rank(given.num_tiles).map_err(|cause| cause.context("num_tiles"))?;
    // SAFETY: the lists are valid, and `tile_dims` holds all tiles, one after the other.
    unsafe {
        let order = fence::dims(given.minor_to_major, given.minor_to_major_size, "minor_to_major")?;
        let (mut layout, mut next) = (Layout::new(order), given.tile_dims);
        for &rank in fence::slice(given.tile_dim_sizes, given.num_tiles, "tile_dim_sizes")? {
            layout.tiles.push(Dims::from_slice(fence::dims(next, rank, "tile_dims")?));
            next = next.wrapping_add(rank);
        }
        Ok(layout)
    }
}

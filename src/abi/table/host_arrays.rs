//! Reads the host side of literals and regions from the table's arguments.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::convert::*;
use super::header::*;
use crate::abi::fence;
use crate::error::Result;
use crate::shape::Shape;
use crate::transfer::{HostArray, Region};

/// A host shape and its arrays. Without a `host_shape`, it is `device_shape` in row-major order.
///
/// # Safety
/// The arrays follow the header's rules.
pub unsafe fn literal<'a>(
    host_shape: Option<&'a rawbuf_shape>,
    device_shape: Option<&Shape>,
    arrays: *const rawbuf_host_array,
    count: usize,
) -> Result<(Cow<'a, Shape>, SmallVec<[HostArray; 1]>)> {
    let shape = match host_shape {
        Some(given) => Cow::Borrowed(&given.shape),
        None => {
            let shape = need(device_shape, "host_shape")?;
            shape.claim_copies(2)?;
            Cow::Owned(shape.to_host_shape())
        }
    };
    HostArray::check_count(&shape, count)?;
    // SAFETY: the list has `count` entries, each for the array of the shape in the same position.
    let arrays = unsafe {
        let given = fence::slice(arrays, count, "arrays")?.iter().zip(shape.arrays());
        given.map(|(array, shape)| host_array(array, shape.rank())).collect::<Result<_>>()?
    };
    Ok((shape, arrays))
}

/// # Safety
/// The lists and the host array follow the header's rules for an array of `shape`.
pub unsafe fn region<'a>(
    shape: &Shape,
    origin: *const i64,
    extent: *const i64,
    host: *const rawbuf_host_array,
) -> Result<(Region<'a>, HostArray)> {
    let rank = shape.expect_array()?.rank();
    // SAFETY: as the caller promised.
    unsafe {
        let region = Region {
            origin: fence::dims(origin, rank, "origin")?,
            extent: fence::dims(extent, rank, "extent")?,
        };
        Ok((region, host_array(need(host.as_ref(), "host array")?, rank)?))
    }
}

/// # Safety
/// The array follows the header's rules for `rank` dimensions.
unsafe fn host_array(array: &rawbuf_host_array, rank: usize) -> Result<HostArray> {
    let (size, offset) =
        (unsigned(array.size, "arrays[i].size")?, unsigned(array.offset, "arrays[i].offset")?);
    // SAFETY: the header keeps the data valid until the event, and strides come one for each dimension.
    unsafe {
        let dense = HostArray::new(array.data.cast(), size).with_offset(offset);
        match array.byte_strides.is_null() {
            true => Ok(dense),
            false => Ok(dense.with_strides(fence::dims(array.byte_strides, rank, "byte_strides")?)),
        }
    }
}

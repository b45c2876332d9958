//! Reads and writes boxes of an array by element coordinates, whatever its layout.

use super::HostArray;
use super::array::ArrayTransfer;
use crate::buffer::{Buffer, RawBuffer};
use crate::error::{Result, ensure};
use crate::event::Event;
use crate::host_ops::Direction;
use crate::shape::{ArrayShape, Shape};

/// A box of an array's elements.
#[derive(Clone, Copy, Debug)]
pub struct Region<'a> {
    /// The indices of the box's first element.
    pub origin: &'a [i64],
    /// The box's size in each dimension.
    pub extent: &'a [i64],
}

impl Region<'_> {
    pub(super) fn check_within(&self, array: &ArrayShape) -> Result {
        let Region { origin, extent } = *self;
        ensure!(
            !array.is_dynamic(),
            InvalidArgument,
            "a region of the dynamic array {array} needs its logical shape and a raw alias"
        );
        let fits = |dim: usize| {
            origin[dim] >= 0 && extent[dim] >= 0 && extent[dim] <= array.dims[dim] - origin[dim]
        };
        ensure!(
            origin.len() == array.rank()
                && extent.len() == array.rank()
                && (0..array.rank()).all(fits),
            InvalidArgument,
            "the region of size {extent:?} at {origin:?} does not lie within {array}"
        );
        Ok(())
    }
}

impl RawBuffer {
    /// Writes `region` of the array of `shape` that this buffer holds. Everything else stays as it
    /// was, even neighbours in the same byte. A host array without strides is row-major.
    pub fn write_region(
        &self,
        shape: &Shape,
        region: Region<'_>,
        src: &HostArray,
        after: &[Event],
    ) -> Result<Event> {
        let shape = shape.to_buffer_shape()?;
        Ok(ArrayTransfer::region(self, shape.expect_array()?, region, src, Direction::ToDevice)?
            .start(after))
    }

    /// Reads `region` of the array of `shape` that this buffer holds.
    pub fn read_region(
        &self,
        shape: &Shape,
        region: Region<'_>,
        dst: &HostArray,
        after: &[Event],
    ) -> Result<Event> {
        let shape = shape.to_buffer_shape()?;
        Ok(ArrayTransfer::region(self, shape.expect_array()?, region, dst, Direction::ToHost)?
            .start(after))
    }
}

impl Buffer {
    /// Writes `region` after all work so far. The write becomes the buffer's definition.
    pub fn write_region(
        &self,
        region: Region<'_>,
        src: &HostArray,
        after: &[Event],
    ) -> Result<Event> {
        let array = self.shape().expect_array()?;
        self.write_with(after, |nodes| {
            let transfer =
                ArrayTransfer::region(&nodes[0], array, region, src, Direction::ToDevice)?;
            Ok(move |after: &[Event]| transfer.start(after))
        })
    }

    /// Reads `region` once the contents are valid.
    pub fn read_region(
        &self,
        region: Region<'_>,
        dst: &HostArray,
        after: &[Event],
    ) -> Result<Event> {
        self.read_with(after, |nodes, after| nodes[0].read_region(self.shape(), region, dst, after))
    }
}

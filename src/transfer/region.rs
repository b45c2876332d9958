//! Reads and writes boxes of an array by element coordinates, whatever its layout.

use super::HostArray;
use super::array::{ArrayTransfer, Region};
use crate::buffer::{Buffer, RawBuffer};
use crate::error::Result;
use crate::event::Event;
use crate::host_ops::Direction::{ToDevice, ToHost};
use crate::shape::Shape;

impl RawBuffer {
    /// Writes `region` of the array of `shape` that this buffer holds. Everything else stays as it
    /// was, even neighbours in the same byte, but a region that is the whole array also clears the
    /// padding. A host array without strides is row-major.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn write_region(
        &self,
        shape: &Shape,
        region: Region<'_>,
        src: &HostArray,
        after: &[Event],
    ) -> Result<Event> {
        let shape = shape.to_buffer_shape()?;
        Ok(ArrayTransfer::region(self, shape.expect_array()?, region, src, ToDevice)?.start(after))
    }

    /// Reads `region` of the array of `shape` that this buffer holds.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn read_region(
        &self,
        shape: &Shape,
        region: Region<'_>,
        dst: &HostArray,
        after: &[Event],
    ) -> Result<Event> {
        let shape = shape.to_buffer_shape()?;
        Ok(ArrayTransfer::region(self, shape.expect_array()?, region, dst, ToHost)?.start(after))
    }
}

impl Buffer {
    /// Writes `region` after all work so far. The write becomes the buffer's definition.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn write_region(
        &self,
        region: Region<'_>,
        src: &HostArray,
        after: &[Event],
    ) -> Result<Event> {
        let array = self.shape().expect_array()?;
        self.write_with(after, |nodes| {
            let transfer = ArrayTransfer::region(&nodes[0], array, region, src, ToDevice)?;
            Ok(move |after: &[Event]| transfer.start(after))
        })
    }

    /// Reads `region` once the contents are valid.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn read_region(
        &self,
        region: Region<'_>,
        dst: &HostArray,
        after: &[Event],
    ) -> Result<Event> {
        self.read_with(after, |nodes, after| nodes[0].read_region(self.shape(), region, dst, after))
    }
}

//! The transfer of one array, or of a box of one, checked in full before it starts.

use std::ops::Range;

use super::{HostArray, tiling};
use crate::backend::{Address, ArrayCopy, CopyRange, Place, Work};
use crate::buffer::RawBuffer;
use crate::error::{Result, ensure};
use crate::event::Event;
use crate::guards::checked_after;
use crate::host_ops::{Block, Direction};
use crate::schedule::{End, Held, Mover, schedule};
use crate::shape::{ArrayShape, Dims, Layout};

/// A box of an array's elements.
#[derive(Clone, Copy, Debug)]
pub struct Region<'a> {
    /// The indices of the box's first element.
    pub origin: &'a [i64],
    /// The box's size in each dimension.
    pub extent: &'a [i64],
}

impl Region<'_> {
    fn check_within(&self, array: &ArrayShape) -> Result {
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

/// A transfer that can no longer be refused.
pub struct ArrayTransfer {
    raw: RawBuffer,
    direction: Direction,
    element_bits: usize,
    blocks: Vec<Block>,
    host: Address,
    host_extent: Range<usize>,
    /// Whether the transfer defines all of `raw`, padding included.
    overwrites: bool,
}

impl ArrayTransfer {
    /// Plans the transfer of all of the static `array`, which lies at the start of `raw`.
    /// `host_order` is the `minor_to_major` of a host array that has no strides.
    pub fn whole(
        raw: &RawBuffer,
        array: &ArrayShape,
        host: &HostArray,
        host_order: &[i64],
        direction: Direction,
    ) -> Result<ArrayTransfer> {
        let on_host =
            ArrayShape::new(array.element_type, &array.dims).with_layout(Layout::new(host_order));
        let origin = Dims::from_elem(0, array.rank());
        let transfer = Self::plan(raw, array, &origin, &on_host, host, direction)?;
        Ok(ArrayTransfer { overwrites: direction == Direction::ToDevice, ..transfer })
    }

    /// Plans the transfer of a box. A host array that has no strides is row-major.
    pub fn region(
        raw: &RawBuffer,
        array: &ArrayShape,
        region: Region<'_>,
        host: &HostArray,
        direction: Direction,
    ) -> Result<ArrayTransfer> {
        region.check_within(array)?;
        let on_host = ArrayShape::new(array.element_type, region.extent);
        let transfer = Self::plan(raw, array, region.origin, &on_host, host, direction)?;
        let overwrites = direction == Direction::ToDevice && on_host.dims == array.dims;
        Ok(ArrayTransfer { overwrites, ..transfer })
    }

    fn plan(
        raw: &RawBuffer,
        array: &ArrayShape,
        origin: &[i64],
        on_host: &ArrayShape,
        host: &HostArray,
        direction: Direction,
    ) -> Result<ArrayTransfer> {
        tiling::check_transferable(array)?;
        let raw = raw.holding(array, array.data_size()?)?;
        if direction == Direction::ToDevice {
            raw.check_write(0, 0)?;
        }
        let located = host.locate(on_host, direction)?;
        let transfer = ArrayTransfer {
            raw,
            direction,
            element_bits: array.element_bits(),
            blocks: tiling::cover(array, origin, &on_host.dims, &located.strides)?,
            host: Address { place: Place::Host, value: located.first },
            host_extent: located.extent,
            overwrites: false,
        };
        transfer.check_overlap()?;
        Ok(transfer)
    }

    /// Whether `host`, which without strides is row-major, has exactly the bytes of `array` on a device.
    pub fn is_device_form(array: &ArrayShape, host: &HostArray) -> Result<bool> {
        let on_host = ArrayShape::new(array.element_type, &array.dims);
        let strides = host.locate(&on_host, Direction::ToDevice)?.strides;
        let same_steps =
            |(dim, &dense): (usize, &i64)| array.dims[dim] == 1 || strides[dim] == dense;
        let plain = array.layout.tiles.is_empty()
            && array.device_size()? == on_host.host_size()?
            && array.element_bits() >= 8;
        Ok(plain && array.host_strides().iter().enumerate().all(same_steps))
    }

    fn is_identity(&self) -> bool {
        self.plain_offset() == Some(0) && self.host_extent.len() == self.raw.len()
    }

    pub fn start(self, after: &[Event]) -> Event {
        let raw = self.raw.clone();
        let (mover, held) =
            (Mover::between(End::Host(self.host.value), raw.end(0)), Held::of([&raw.memory]));
        let is_checked = self.direction == Direction::ToHost && raw.space().guard_mode().is_some();
        // SAFETY: planning checked the blocks against the raw buffer, which is held, and against
        // the host array, whose maker vouches for it.
        let moved = unsafe { schedule(mover, held, after, move || self.into_work()) };
        checked_after(moved, Vec::from_iter(is_checked.then_some(raw.memory)))
    }

    /// The device offset in bytes, if the transfer is one run of bytes that needs no change.
    fn plain_offset(&self) -> Option<usize> {
        let bytes = self.element_bits / 8;
        let [block] = self.blocks.as_slice() else { return None };
        (bytes > 0 && tiling::is_contiguous(block, bytes)).then_some(block.device_offset * bytes)
    }

    /// A plain copy behaves like `memmove`, but elements cannot be rearranged in place.
    fn check_overlap(&self) -> Result {
        let Some(start) = self.raw.host_pointer().map(|start| start as usize) else {
            return Ok(());
        };
        let overlaps =
            start < self.host_extent.end && self.host_extent.start < start + self.raw.len();
        ensure!(
            !overlaps || self.plain_copy_offset().is_some(),
            InvalidArgument,
            "the host array overlaps the device array, and its elements would have to be rearranged"
        );
        Ok(())
    }

    /// Like `plain_offset`, unless there is also padding to clear.
    fn plain_copy_offset(&self) -> Option<usize> {
        self.plain_offset().filter(|_| !self.overwrites || self.is_identity())
    }

    fn into_work(self) -> Result<Work> {
        // Delayed memory had no address when the transfer was planned.
        self.check_overlap()?;
        let (host, device) = (self.host, self.raw.allocated_address());
        let Some(offset) = self.plain_copy_offset() else {
            let ArrayTransfer { direction, element_bits, blocks, .. } = self;
            let overwritten_bytes = if self.overwrites { self.raw.len() } else { 0 };
            return Ok(Work::Array(ArrayCopy {
                direction,
                element_bits,
                blocks,
                host,
                device,
                overwritten_bytes,
            }));
        };
        let (src, dst) = match self.direction {
            Direction::ToDevice => (host, device.plus(offset)),
            Direction::ToHost => (device.plus(offset), host),
        };
        Ok(Work::Copy([CopyRange { src, dst, len: self.host_extent.len() }].into()))
    }
}

//! The transfer of one array, or of a box of one, checked in full before it starts.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{HostArray, tiling};
use crate::backend::{Address, ArrayCopy, Place, Work};
use crate::buffer::RawBuffer;
use crate::error::{Result, ensure};
use crate::event::Event;
use crate::guards::checked_after;
use crate::host_ops::{Block, Cast, Direction};
use crate::os::lists;
use crate::schedule::{Copies, End, Held, Mover, schedule};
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
    cast: Option<Cast>,
    blocks: Vec<Block>,
    host: Address,
    host_extent: Range<usize>,
    /// The buffer that the host array lies in, if it is not the caller's to keep alive.
    host_owner: Option<RawBuffer>,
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
        Self::plan(raw, array, &origin, &on_host, host, direction)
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

    /// Plans the transfer of the box at `origin`, which lies in `array`. If `on_host` has another
    /// element type, the transfer casts.
    pub fn plan(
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
        let cast = match direction {
            Direction::ToDevice => Cast::new(on_host.element_type, array.element_type),
            Direction::ToHost => Cast::new(array.element_type, on_host.element_type),
        };
        let transfer = ArrayTransfer {
            raw,
            direction,
            element_bits: array.element_bits(),
            cast: cast?,
            blocks: tiling::cover(array, origin, &on_host.dims, &located.strides)?,
            host: Address { place: Place::Host, value: located.first },
            host_extent: located.extent,
            host_owner: None,
            overwrites: direction == Direction::ToDevice && on_host.dims == array.dims,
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

    /// Makes the transfer hold, and wait for, the buffer that its host array lies in.
    pub fn holding(self, host_owner: &RawBuffer) -> ArrayTransfer {
        ArrayTransfer { host_owner: Some(host_owner.clone()), ..self }
    }

    pub fn start(self, after: &[Event]) -> Event {
        Self::start_all([self], after).unwrap_or_else(Event::failed)
    }

    /// Starts the transfers as one piece of work for each mover and direction, so that small ones
    /// are shared out among threads too.
    pub fn start_all(all: impl IntoIterator<Item = Self>, after: &[Event]) -> Result<Event> {
        let (mut copies, mut read_back) = (Copies::default(), Held::default());
        let mut groups: Vec<(Held, Vec<ArrayTransfer>)> = Vec::new();
        for transfer in all {
            if let Some(source) = transfer.source().filter(|it| it.space().guard_mode().is_some()) {
                read_back.insert(&source.memory)?;
            }
            if let Some(offset) = transfer.plain_copy_offset() {
                let (src, dst) = transfer.ends(offset);
                copies.push(src, dst, transfer.host_extent.len())?;
                continue;
            }
            let is_alike = |other: &Self| {
                other.direction == transfer.direction && other.mover() == transfer.mover()
            };
            let found = groups.iter().position(|(_, members)| is_alike(&members[0]));
            let index = found.unwrap_or(groups.len());
            groups.resize_with(groups.len().max(index + 1), Default::default);
            for raw in transfer.host_owner.iter().chain([&transfer.raw]) {
                groups[index].0.insert(&raw.memory)?;
            }
            lists::push(&mut groups[index].1, transfer)?;
        }
        // SAFETY: planning checked the blocks against the raw buffer, which is held, and against
        // the host array, which is held or whose maker vouches for it.
        let started: SmallVec<[Event; 2]> = unsafe {
            let rearrange = |(held, members): (Held, Vec<ArrayTransfer>)| {
                let space = members[0].raw.space().clone();
                let build =
                    || lists::collect(members.into_iter().map(Self::into_copy)).map(Work::Arrays);
                schedule(Mover::of(&space), Arc::new(held), after, build)
            };
            let plain = (groups.is_empty() || !copies.is_empty()).then(|| copies.submit(after));
            groups.into_iter().map(rearrange).chain(plain).collect()
        };
        Ok(checked_after(Event::join(&started), read_back.iter().cloned().collect()))
    }

    fn source(&self) -> Option<&RawBuffer> {
        if self.direction == Direction::ToHost { Some(&self.raw) } else { self.host_owner.as_ref() }
    }

    fn mover(&self) -> Mover<'_> {
        let (src, dst) = self.ends(0);
        Mover::between(src, dst)
    }

    /// The source and the destination, of which the device's end is `offset` bytes into the array.
    fn ends(&self, offset: usize) -> (End<'_>, End<'_>) {
        let in_owner = |raw: &RawBuffer| self.host.value - raw.allocated_address().value;
        let host = self.host_owner.as_ref().map(|raw| raw.end(in_owner(raw)));
        let (host, device) = (host.unwrap_or(End::Host(self.host.value)), self.raw.end(offset));
        if self.direction == Direction::ToDevice { (host, device) } else { (device, host) }
    }

    /// The device offset in bytes, if the transfer is one run of bytes that needs no change.
    fn plain_offset(&self) -> Option<usize> {
        let bytes = self.element_bits / 8;
        let [block] = self.blocks.as_slice() else { return None };
        (bytes > 0 && self.cast.is_none() && tiling::is_contiguous(block, bytes))
            .then_some(block.device_offset * bytes)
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

    fn into_copy(self) -> Result<ArrayCopy> {
        // Delayed memory had no address when the transfer was planned.
        self.check_overlap()?;
        let overwritten_bytes = if self.overwrites { self.raw.len() } else { 0 };
        let ArrayTransfer { raw, direction, element_bits, cast, blocks, host, .. } = self;
        let device = raw.allocated_address();
        Ok(ArrayCopy { direction, element_bits, cast, blocks, host, device, overwritten_bytes })
    }
}

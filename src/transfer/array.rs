//! The transfer of one array, or of a box of one, checked in full before it starts.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{HostArray, tiling};
use crate::backend::{ArrayCopy, Place, Work, in_order};
use crate::buffer::{Batch, RawBuffer};
use crate::error::{Result, ensure};
use crate::event::Event;
use crate::guards::checked_after;
use crate::host_ops::Direction;
use crate::memory::{End, Kept, Touch};
use crate::os::lists;
use crate::schedule::{Held, Mover, schedule};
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
    /// Its addresses count from the start of `raw`, and of any `host_owner`.
    copy: ArrayCopy,
    /// Likewise.
    host_extent: Range<usize>,
    /// The buffer that the host array lies in, if it is not the caller's to keep alive.
    host_owner: Option<RawBuffer>,
}

impl ArrayTransfer {
    /// Plans the transfer of all of the static `array`, which lies at the start of `raw`.
    /// `host_layout` gives the `minor_to_major` of a host array that has no strides.
    pub fn whole(
        raw: &RawBuffer,
        array: &ArrayShape,
        host: &HostArray,
        host_layout: &Layout,
        direction: Direction,
    ) -> Result<ArrayTransfer> {
        let order = Layout::new(&host_layout.minor_to_major);
        let on_host = ArrayShape::new(array.element_type, &array.dims).with_layout(order);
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
        Self::plan(raw, array, region.origin, &on_host, host, direction)
    }

    /// Plans the transfer of the box at `origin`, which lies in `array`.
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
        let blocks = tiling::cover(array, origin, &on_host.dims, &located.strides)?;
        let mut copy = ArrayCopy::new(direction, array.element_bits(), blocks, located.first);
        if direction == Direction::ToDevice && on_host.dims == array.dims {
            copy.overwritten_bytes = raw.len();
        }
        let transfer = ArrayTransfer { raw, copy, host_extent: located.extent, host_owner: None };
        transfer.check_overlap().map(|()| transfer)
    }

    /// One run of a planned copy, between two buffers that hold all its elements.
    pub fn between(host: &RawBuffer, raw: &RawBuffer, mut copy: ArrayCopy) -> ArrayTransfer {
        copy.host.place = host.space().place();
        let (raw, host_owner) = (raw.clone(), Some(host.clone()));
        ArrayTransfer { raw, copy, host_extent: 0..host.len(), host_owner }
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

    pub fn start(self, after: &[Event]) -> Event {
        let Some(offset) = self.plain_offset() else {
            return Self::start_all([self], after).unwrap_or_else(Event::failed);
        };
        let (host, device) = (End::Host.at(self.copy.host.value), self.raw.at(offset));
        let ([src, dst], mut batch) = (in_order(self.copy.direction, host, device), Batch::new());
        match batch.push(src, dst, self.host_extent.len()) {
            // SAFETY: the maker of the host array vouches for it, and the caller orders other uses.
            Ok(()) => unsafe { batch.submit(after) },
            Err(error) => Event::failed(error),
        }
    }

    /// Starts at least one transfer, as one piece of work for each mover and direction, so that small ones
    /// are shared out among threads too.
    pub fn start_all(all: impl IntoIterator<Item = Self>, after: &[Event]) -> Result<Event> {
        let (mut kept, mut read_back) = (Kept::default(), Held::default());
        let mut groups: Vec<(Held, Vec<ArrayTransfer>)> = Vec::new();
        for transfer in all {
            transfer.note(&mut kept)?;
            let [source, _] = transfer.source_and_destination();
            if let Some(source) = source.filter(|it| it.space().guard_mode().is_some()) {
                read_back.insert(&source.memory)?;
            }
            let is_alike = |other: &Self| {
                other.copy.direction == transfer.copy.direction
                    && other.copy.host.place == transfer.copy.host.place
                    && Mover::of(other.raw.space()) == Mover::of(transfer.raw.space())
            };
            let found = groups.iter().position(|(_, members)| is_alike(&members[0]));
            let index = found.unwrap_or(groups.len());
            groups.resize_with(groups.len().max(index + 1), Default::default);
            for raw in transfer.buffers() {
                groups[index].0.insert(&raw.memory)?;
            }
            lists::push(&mut groups[index].1, transfer)?;
        }
        // SAFETY: planning checked the blocks against the raw buffer, which is held, and against
        // the host array, which is held or whose maker vouches for it.
        let moved = kept.start(after, |after| unsafe {
            let rearrange = |(held, members): (Held, Vec<ArrayTransfer>)| {
                let space = members[0].raw.space().clone();
                let build =
                    || lists::collect(members.into_iter().map(Self::into_copy)).map(Work::Arrays);
                schedule(Mover::of(&space), Arc::new(held), after, build)
            };
            let started: SmallVec<[Event; 2]> = groups.into_iter().map(rearrange).collect();
            Event::join(&started)
        });
        Ok(checked_after(moved, read_back.iter().cloned().collect()))
    }

    /// A keeper sees all of each buffer as read, and the span of the elements as written.
    fn note(&self, kept: &mut Kept) -> Result {
        for raw in self.buffers() {
            kept.note(raw.at(0), raw.len(), Touch::Reads)?;
        }
        let [_, dst] = self.source_and_destination();
        let Some(dst) = dst.filter(|it| it.at(0).keeper().is_some()) else { return Ok(()) };
        let (span, is_full) = self.copy.written_span();
        let touch = if is_full { Touch::Writes } else { Touch::WritesSome };
        kept.note(dst.at(span.start), span.len(), touch)
    }

    fn buffers(&self) -> impl Iterator<Item = &RawBuffer> {
        self.host_owner.iter().chain([&self.raw])
    }

    fn source_and_destination(&self) -> [Option<&RawBuffer>; 2] {
        in_order(self.copy.direction, self.host_owner.as_ref(), Some(&self.raw))
    }

    /// The device offset in bytes, if the transfer is one run of the caller's bytes that needs no
    /// change, and has no padding to clear.
    fn plain_offset(&self) -> Option<usize> {
        let ArrayCopy { element_bits, blocks, overwritten_bytes, .. } = &self.copy;
        let ([block], None) = (blocks.as_slice(), &self.host_owner) else { return None };
        let (bytes, is_padded) = (element_bits / 8, *overwritten_bytes > self.host_extent.len());
        (bytes > 0 && !is_padded && tiling::is_contiguous(block, bytes))
            .then_some(block.device_offset * bytes)
    }

    /// A plain copy behaves like `memmove`, but elements cannot be rearranged in place.
    fn check_overlap(&self) -> Result {
        match &self.host_owner {
            Some(host) => check_apart(host, &self.raw),
            None if self.plain_offset().is_some() => Ok(()),
            None => check_outside(Place::Host, &self.host_extent, &self.raw),
        }
    }

    fn into_copy(self) -> Result<ArrayCopy> {
        // Delayed memory had no address when the transfer was planned.
        self.check_overlap()?;
        let ArrayTransfer { raw, mut copy, host_owner, .. } = self;
        copy.device = raw.allocated_address().plus(copy.device.value);
        copy.host.value += host_owner.map_or(0, |it| it.allocated_address().value);
        Ok(copy)
    }
}

/// Refuses two buffers that share bytes, as far as their memory exists.
pub fn check_apart(a: &RawBuffer, b: &RawBuffer) -> Result {
    a.address().map_or(Ok(()), |it| check_outside(it.place, &(it.value..it.value + a.len()), b))
}

fn check_outside(place: Place, host: &Range<usize>, raw: &RawBuffer) -> Result {
    let start = raw.address().filter(|it| it.place == place).map(|it| it.value);
    ensure!(
        start.is_none_or(|start| start >= host.end || host.start >= start + raw.len()),
        InvalidArgument,
        "the host array overlaps the device array, and its elements would have to be rearranged"
    );
    Ok(())
}

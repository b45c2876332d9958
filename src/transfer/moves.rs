//! The move of one box in one pass, planned without addresses, and rounds of such moves.

use smallvec::SmallVec;

use super::array::ArrayTransfer;
use super::bounds::Bounds;
use super::form::Form;
use super::tiling;
use crate::backend::{self, ArrayCopy, MOST_BOX_AXES, Place};
use crate::buffer::Batch;
use crate::error::Result;
use crate::event::Event;
use crate::host_ops::{Cast, Direction};
use crate::memory::Endpoint;
use crate::os::lists;

/// Shorter runs cost more to list than to move.
const LONG_RUN: usize = 64;
/// Between an accelerator and the host, shorter runs are better left to a kernel, as one box.
const LONG_DMA: usize = 32 << 10;

#[derive(Clone, Debug)]
pub enum Move {
    /// Bytes that stay as they are.
    Runs(Runs),
    /// Elements that the host or a kernel rearranges, packs or casts. Its addresses are offsets.
    Array(ArrayCopy),
}

/// Runs of bytes of one length, at regular distances on each side.
#[derive(Clone, Debug)]
pub struct Runs {
    pub starts: [i64; 2],
    /// The count, and the stride on each side, of the loops round a run, from the inside out.
    pub loops: SmallVec<[(i64, [i64; 2]); 4]>,
    pub len: usize,
}

impl Move {
    /// The best way for a box between two forms in memory, if one pass can do it.
    pub fn plan(src: &Form, dst: &Form, bounds: &Bounds) -> Result<Option<Move>> {
        let runs = Runs::between(src, dst, bounds);
        if let Some(only) = runs.as_ref().filter(|runs| runs.loops.is_empty()) {
            return Ok(Some(Move::Runs(only.clone())));
        }
        let runs = || runs.filter(|runs| runs.len >= LONG_RUN).map(Move::Runs);
        Ok(array_copy(src, dst, bounds)?.map(Move::Array).or_else(runs))
    }

    /// The same, for memory that a GPU reaches directly, so that long runs need no staging.
    pub fn plan_in_runs(src: &Form, dst: &Form, bounds: &Bounds) -> Result<Option<Move>> {
        let long = match [src, dst].map(|it| it.place == Some(Place::Host)) {
            [true, true] => LONG_RUN,
            [false, false] => usize::MAX,
            _ => LONG_DMA,
        };
        match Runs::between(src, dst, bounds) {
            Some(runs) if runs.len >= long => Ok(Some(Move::Runs(runs))),
            runs => Ok(Move::plan(src, dst, bounds)?.or(runs.map(Move::Runs))),
        }
    }

    /// How many entries it adds to a round.
    pub fn entries(&self) -> usize {
        if let Move::Runs(runs) = self { runs.count() } else { 1 }
    }
}

/// One side must pass for a host array, and the other have a device layout.
fn array_copy(src: &Form, dst: &Form, bounds: &Bounds) -> Result<Option<ArrayCopy>> {
    let cast = Cast::new(src.shape.element_type, dst.shape.element_type);
    let mut ways = [(src, dst, Direction::ToDevice), (dst, src, Direction::ToHost)];
    ways.sort_by_key(|(_, device, _)| device.has_strides());
    for (host, device, direction) in ways {
        let is_on_host = host.place == Some(Place::Host) && device.place.is_some();
        let can_move = || is_on_host || suits_kernel(host, device, direction, cast);
        let found = host.bytes_from(&bounds.origin).filter(|_| can_move()).zip(device.layout());
        let Some(((first, strides), layout)) = found else { continue };
        // A cast writes whole elements, at multiples of their size.
        let size = dst.shape.element_type.host_bytes() as i64;
        let can_cast = match direction {
            Direction::ToDevice => layout.element_bits() >= 8,
            Direction::ToHost => strides.iter().all(|stride| stride % size == 0),
        };
        if cast.is_none() || can_cast {
            let blocks =
                tiling::cover(&layout, &device.within(&bounds.origin), &bounds.extent, &strides)?;
            if !is_on_host && blocks.iter().any(|block| block.axes.len() > MOST_BOX_AXES) {
                continue;
            }
            let relayouts = (blocks.len() == 1).then(Default::default);
            let plain = ArrayCopy::new(direction, layout.element_bits(), blocks, first);
            return Ok(Some(ArrayCopy { cast, relayouts, ..plain }));
        }
    }
    Ok(None)
}

/// Whether kernels can take `host` for a host array, though it is on an accelerator.
fn suits_kernel(host: &Form, device: &Form, direction: Direction, cast: Option<Cast>) -> bool {
    (host.place == device.place || direction == Direction::ToDevice)
        && device.shape.element_bits() >= 8
        && cast.is_none_or(backend::can_cast_on_device)
        && [host, device].iter().all(|it| it.place.is_some_and(|place| place != Place::Host))
        && [host, device].iter().all(|it| it.place.is_some_and(backend::has_kernels))
}

impl Runs {
    /// The box as runs, if both forms have its elements alike and in whole bytes.
    pub fn between(src: &Form, dst: &Form, bounds: &Bounds) -> Option<Runs> {
        let element = |form: &Form| (form.shape.element_type, form.shape.element_bits());
        let (from, to) = (src.bits_from(&bounds.origin)?, dst.bits_from(&bounds.origin)?);
        let long = (0..bounds.extent.len()).filter(|&dim| bounds.extent[dim] > 1);
        let mut loops: SmallVec<[_; 4]> =
            long.map(|it| (bounds.extent[it], [from.1[it], to.1[it]])).collect();
        loops.sort_by_key(|(_, strides)| strides[1].unsigned_abs());
        let mut bits = element(dst).1 as i64;
        while loops.first().is_some_and(|(_, strides)| *strides == [bits; 2]) {
            bits *= loops.remove(0).0;
        }
        let edges = loops.iter().flat_map(|(_, strides)| strides).chain([&bits]);
        let is_whole = edges.map(|&it| it.into()).chain([from.0, to.0]).all(|it: i128| it % 8 == 0);
        loops.iter_mut().for_each(|(_, strides)| *strides = strides.map(|it| it / 8));
        let starts = [from.0, to.0].map(|start| (start / 8) as i64);
        let len = bits as usize / 8;
        (is_whole && element(src) == element(dst)).then_some(Runs { starts, loops, len })
    }

    /// The same runs, from the destination to the source.
    pub fn reversed(&self) -> Runs {
        let loops = self.loops.iter().map(|&(count, [src, dst])| (count, [dst, src])).collect();
        Runs { starts: [self.starts[1], self.starts[0]], loops, len: self.len }
    }

    fn count(&self) -> usize {
        self.loops.iter().fold(1, |all, (count, _)| all.saturating_mul(*count as usize))
    }

    fn push(&self, batch: &mut Batch, ends: [Endpoint<'_>; 2], depth: usize) -> Result {
        let (count, strides) = self.loops[..depth].last().copied().unwrap_or((1, [0; 2]));
        if depth <= 1 {
            return batch.push_row(ends, (count, strides), self.len);
        }
        (0..count).try_for_each(|index| {
            self.push(batch, [0, 1].map(|it| ends[it].plus(index * strides[it])), depth - 1)
        })
    }
}

/// Moves that run side by side.
#[derive(Default)]
pub struct Round {
    transfers: Vec<ArrayTransfer>,
    batch: Batch,
}

impl Round {
    /// Adds one run of `planned`, whose forms start at these two points and lie within their ends.
    pub fn push(&mut self, planned: &Move, [src, dst]: [Endpoint<'_>; 2]) -> Result {
        let mut copy = match planned {
            Move::Array(copy) => copy.clone(),
            Move::Runs(runs) => {
                let ends = [src.plus(runs.starts[0]), dst.plus(runs.starts[1])];
                return runs.push(&mut self.batch, ends, runs.loops.len());
            }
        };
        dst.check_write(0)?;
        let (host, device) =
            if copy.direction == Direction::ToDevice { (src, dst) } else { (dst, src) };
        copy.host.value = copy.host.value.wrapping_add(host.position);
        copy.device.value = device.position;
        let (host, device) = host.raw().zip(device.raw()).expect("arrays move between buffers");
        lists::push(&mut self.transfers, ArrayTransfer::between(host, device, copy))
    }

    pub fn is_empty(&self) -> bool {
        self.transfers.is_empty() && self.batch.is_empty()
    }

    /// It leaves it to the caller to check that any media that it reads are unchanged.
    pub fn start(self, after: &[Event]) -> Event {
        // SAFETY: only an `unsafe` call, whose caller orders the work on its bytes, makes a round.
        let copied = unsafe { self.batch.without_source_checks().submit(after) };
        if self.transfers.is_empty() {
            return copied;
        }
        let moved = ArrayTransfer::start_all(self.transfers, after).unwrap_or_else(Event::failed);
        Event::join([&moved, &copied])
    }
}

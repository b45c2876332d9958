//! Plans the move of a strided box between its host and device forms.

use super::block::{Block, Direction};
use super::bytes::Stores;
use super::cast::Cast;
use super::dims::{PerDim, Region};
use super::fold::Fold;
use super::kernels::ahead::Ahead;
use super::kernels::casting::CAST_SCRATCH;
use super::kernels::rows::{PACK_SCRATCH, RowOp, RowState};
use super::plan::staged::{Element, Staged};
use super::plan::tiling::{RunLengths, choose_extents, count_boxes, nth_box};
use super::plan::walk::Walk;
use super::rounding::DefaultRounding;
use super::scalar;
use super::tiles::{Tiles, finish_rows, run_rows};
use super::vector::{Isa, LINE, fence};
use super::workspace::Workspace;

/// Bytes in a part, give or take a half: small enough to share out work that fits the cache.
const CACHED_PART: usize = 512 << 10;
/// Likewise for work that does not, where the partial lines at a part's edges cost more.
const STREAMED_PART: usize = 1400 << 10;
/// A block of this many elements moves in less time than it takes to plan its tiles.
const TINY_VOLUME: usize = 1536;
/// Dense rows of this many bytes are moved where they lie, even if that leaves a partial line at each end.
const LONG_ROW: usize = 2048;
/// Likewise for rows that are packed or unpacked, whose ends cost more.
const LONG_PACKED_ROW: usize = 8192;
/// Shorter runs between gaps have too many partial lines to gain from streaming.
const MIN_STREAMED_RUN: usize = 1024;

/// A plan that moves one [`Block`], cut into independent parts.
#[derive(Clone, Debug)]
pub struct Relayout {
    direction: Direction,
    element: Element,
    region: Region,
    route: Route,
    /// The extents of a part.
    part: PerDim<usize>,
    parts: usize,
    streaming: bool,
}

/// The way from the source to the destination.
#[derive(Clone, Debug)]
enum Route {
    Scalar,
    Direct(Isa, RowOp),
    Staged(Isa, Box<Staged>, Box<Walk>),
}

impl Relayout {
    /// Plans the move of elements of 1, 2, 4, 8, 16, 32, 64 or 128 bits, with any cast in the same
    /// pass. `element_bits` are the device's, and with a cast the strides of a host destination are
    /// multiples of its elements.
    ///
    /// # Panics
    /// If the elements have another size.
    pub fn new(
        direction: Direction,
        element_bits: usize,
        block: &Block,
        stores: Stores,
        cast: Option<Cast>,
    ) -> Relayout {
        let part_bytes = if stores == Stores::Streaming { STREAMED_PART } else { CACHED_PART };
        Relayout::with_parts_of(part_bytes, direction, element_bits, block, stores, cast)
    }

    pub(super) fn with_parts_of(
        part_bytes: usize,
        direction: Direction,
        element_bits: usize,
        block: &Block,
        stores: Stores,
        cast: Option<Cast>,
    ) -> Relayout {
        assert!(
            element_bits.is_power_of_two() && element_bits <= 128,
            "no element has {element_bits} bits"
        );
        let size = cast.map_or(element_bits.div_ceil(8), Cast::src_size);
        let dst_size = cast.map_or(size, Cast::dst_size);
        let (src_bits, dst_bits) = match direction {
            Direction::ToDevice if cast.is_some() => (size * 8, size * 8),
            Direction::ToDevice => (size * 8, element_bits),
            Direction::ToHost => (element_bits, size * 8),
        };
        let empty = block.axes.iter().any(|axis| axis.len == 0);
        let mut region =
            if empty { Region::default() } else { Region::of_block(direction, size, block) };
        if cast.is_some() && direction == Direction::ToHost {
            region = region.with_dst_scaled(size, dst_size);
        }
        let isa = Isa::active();
        let fold = isa.filter(|_| dst_bits < 8).and_then(|_| Fold::apply(&mut region, dst_bits));
        let dst_bits = fold.map_or(dst_bits, |_| 8);
        let element = Element { size, src_bits, dst_bits, fold, cast };
        // Only stages can unpack before a cast, and a single element has none.
        let isa = isa.filter(|_| cast.is_none() || !region.dims.is_empty());
        let streaming = stores == Stores::Streaming
            && (dense_destination_bits(&region, element) >= MIN_STREAMED_RUN * 8
                || has_whole_lines(&region, element));
        let staged = isa.and_then(|isa| stages(isa, &region, element, streaming));
        let element_unit = PerDim::from_elem(1, region.dims.len());
        let unit = staged.as_ref().map_or(&element_unit, |staged| &staged.tile);
        // Each destination row of a part may end in partial lines, so those rows are the longer ones.
        let runs = RunLengths { src: 1, dst: 4 };
        let volume = part_bytes / size.max(dst_size) / fold.map_or(1, |fold| fold.dim().len);
        let part = choose_extents(&region, unit, runs, volume);
        let route = match (isa, staged) {
            (None, _) => Route::Scalar,
            (Some(isa), None) => Route::Direct(isa, direct_op(&region, element, streaming)),
            (Some(isa), Some(staged)) => {
                let walk = Walk::new(&region, element, &staged, &part, streaming);
                Route::Staged(isa, staged, Box::new(walk))
            }
        };
        let parts = if empty { 0 } else { count_boxes(&region.dims, &part) };
        Relayout { direction, element, region, route, part, parts, streaming }
    }

    /// The same plan as it runs when there is no memory for scratch.
    #[cfg(test)]
    pub(super) fn without_scratch(self) -> Relayout {
        Relayout { route: Route::Scalar, ..self }
    }

    #[cfg(test)]
    pub(super) fn is_folded(&self) -> bool {
        self.element.fold.is_some()
    }

    /// The number of parts, which may run on any threads in any order. An empty block has none.
    pub fn parts(&self) -> usize {
        self.parts
    }

    /// Moves one part.
    ///
    /// # Safety
    /// Every element of the block lies in valid memory, counted from `host` and from `device`, and the two sides do
    /// not overlap. No part runs twice at once.
    ///
    /// # Panics
    /// If `part` is not below [`parts`](Self::parts).
    pub unsafe fn run_part(&self, part: usize, host: *mut u8, device: *mut u8) {
        assert!(part < self.parts, "part {part} of a relayout that has {}", self.parts);
        let (src, dst) =
            if self.direction == Direction::ToDevice { (host, device) } else { (device, host) };
        let part =
            if self.parts == 1 { &self.region } else { &nth_box(&self.region, &self.part, part) };
        let _rounding = self.element.cast.map(|_| DefaultRounding::enter());
        // SAFETY: the part lies in the block, which the caller vouches for.
        unsafe {
            // The scalar code needs no scratch, so it also serves when memory has run out.
            if self.run_vectorised(part, src, dst).is_none() {
                self.run_scalar(part, src, dst);
            }
        }
    }

    /// # Safety
    /// As for [`run_part`](Self::run_part).
    unsafe fn run_scalar(&self, part: &Region, src: *const u8, dst: *mut u8) {
        let Element { src_bits, dst_bits, fold, cast, .. } = self.element;
        let bits = fold.map_or(src_bits.min(dst_bits), |fold| fold.bits);
        let part = fold.map_or_else(|| part.clone(), |fold| fold.undo(part));
        // SAFETY: the caller vouches for the block.
        unsafe {
            match cast {
                Some(cast) => scalar::cast(cast, src_bits, &part, src, dst),
                None => scalar::relayout(self.direction, bits, &part, src, dst),
            }
        }
    }

    /// Moves the part, or returns `None` with nothing written.
    ///
    /// # Safety
    /// As for [`run_part`](Self::run_part).
    unsafe fn run_vectorised(&self, part: &Region, src: *const u8, dst: *mut u8) -> Option<()> {
        let mut workspace = None;
        let mut state =
            RowState { ahead: Ahead::default(), writer: None, scratch: std::ptr::null_mut() };
        let (isa, last_op, open_rows, tile_bytes) = match &self.route {
            Route::Scalar => return None,
            Route::Direct(isa, op) => (*isa, *op, 1, 0),
            Route::Staged(isa, stages, walk) => {
                (*isa, stages.scatter, walk.open_rows, Tiles::scratch_bytes(stages))
            }
        };
        let row_bytes = if self.element.cast.is_some() { CAST_SCRATCH } else { PACK_SCRATCH };
        if tile_bytes > 0 || matches!(last_op, RowOp::Pack(_) | RowOp::Cast(_)) {
            let workspace = workspace.insert(Workspace::take());
            state.scratch = workspace.scratch(row_bytes + tile_bytes)?;
            if self.streaming {
                state.writer = Some(workspace.writer.open(open_rows)?);
            }
        }
        // SAFETY: the caller vouches for the block, and the state and the scratch are what the route needs.
        unsafe {
            if let Route::Staged(_, stages, walk) = &self.route {
                let scratch = state.scratch.add(row_bytes);
                Tiles { isa, element: self.element, stages, walk, part, src, dst, scratch }
                    .run(&mut state);
            } else {
                run_rows(isa, last_op, part, src, dst, &mut state);
            }
            finish_rows(isa, &mut state);
        }
        if self.streaming {
            fence();
        }
        if let Some(workspace) = workspace {
            workspace.give_back();
        }
        Some(())
    }
}

/// The length of the destination's runs that have no gap.
fn dense_destination_bits(region: &Region, element: Element) -> usize {
    let mut span = element.size;
    for dim in &region.dims {
        if dim.dst != span as isize {
            break;
        }
        span *= dim.len;
    }
    (span / element.size).saturating_mul(element.dst_bits)
}

/// Whether dense rows go to whole lines, as between shards, if the destination starts on one.
fn has_whole_lines(region: &Region, element: Element) -> bool {
    let Some((row, others)) = region.dims.split_first() else { return false };
    let row_bytes = row.len * element.size;
    let mut edges = others.iter().map(|dim| dim.dst).chain([region.dst, row_bytes as isize]);
    let is_plain = element.cast.is_none() && element.src_bits.min(element.dst_bits) >= 8;
    (is_plain && element.fold.is_none() && row.is_dense(element.size) && row_bytes >= 4 * LINE)
        && edges.all(|edge| edge % LINE as isize == 0)
}

/// What moves the rows of a region that needs no scratch.
fn direct_op(region: &Region, element: Element, streaming: bool) -> RowOp {
    let Element { size, src_bits, dst_bits, cast, .. } = element;
    if let Some(cast) = cast {
        return RowOp::Cast(cast);
    }
    let streams_rows_of = |bytes: usize| {
        streaming
            && region.dims.first().is_some_and(|row| row.is_dense(size) && row.len * size >= bytes)
    };
    match (src_bits, dst_bits) {
        (..8, _) if streams_rows_of(LONG_PACKED_ROW) => RowOp::StreamUnpacked(src_bits),
        (..8, _) => RowOp::Unpack(src_bits),
        (_, ..8) => RowOp::Pack(dst_bits),
        _ if streams_rows_of(LONG_ROW) => RowOp::Stream(size),
        _ if streaming && has_whole_lines(region, element) => RowOp::Stream(size),
        _ => RowOp::Move(size),
    }
}

/// The stages through scratch, unless the region is better moved row by row where it lies.
fn stages(isa: Isa, region: &Region, element: Element, streaming: bool) -> Option<Box<Staged>> {
    let Element { size, src_bits, .. } = element;
    let (row, direct) = (*region.dims.first()?, direct_op(region, element, streaming));
    // Only a gather can fold, so a folded region is staged however small it is.
    let is_tiny = region.volume() <= TINY_VOLUME && element.fold.is_none();
    let unpacks_to_cast = element.cast.is_some() && src_bits < 8;
    if is_tiny && !unpacks_to_cast && (direct == RowOp::Move(size) || row.is_dense(size)) {
        return None;
    }
    let row_bytes = row.len * size;
    let innermost_on_both = row.src == 0 || region.source_order()[0] == 0;
    // Short rows are moved as the cells of a matrix.
    let short = region.dims.len() > 1
        && row_bytes < if row.is_dense(size) && src_bits >= 8 { 4 * LINE } else { LINE / 2 };
    let shuffled =
        element.fold.is_some() || !innermost_on_both || short || src_bits < 8 && row.src < 0;
    let (direct_is_best, scatter) = match direct {
        RowOp::Pack(_) => {
            (row.src == 1 && (row_bytes >= LONG_PACKED_ROW || region.dims.len() == 1), direct)
        }
        RowOp::Cast(_) => (!unpacks_to_cast && row.src == size as isize, direct),
        RowOp::Stream(_) | RowOp::StreamUnpacked(_) => (true, RowOp::WriteLines(size)),
        _ if streaming => (false, RowOp::WriteLines(size)),
        RowOp::Unpack(_) => (row.dst == 1, RowOp::Move(size)),
        _ => (true, direct),
    };
    (shuffled || !direct_is_best)
        .then(|| Box::new(Staged::new(isa, region, element, shuffled, scatter)))
}

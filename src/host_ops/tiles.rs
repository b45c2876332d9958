//! Runs a part of a relayout: as plain rows, or tile by tile through scratch.

use super::dims::{Dim, PerDim, Region, for_each_offset};
use super::kernels::ahead::Ahead;
use super::kernels::casting::CastRows;
use super::kernels::rows::{FinishLines, RowOp, RowState, Rows};
use super::kernels::shuffle::Shuffle;
use super::plan::staged::{Element, Staged};
use super::plan::walk::Walk;
use super::vector::{Isa, LINE};

/// Applies `op` to each row of a region. Its innermost dimension makes the rows, unless that would break the demand
/// of `op` for a dense side: then each element is a row.
///
/// # Safety
/// Every element of the region is valid on both sides, and `state` has what `op` needs.
pub unsafe fn run_rows(
    isa: Isa,
    op: RowOp,
    region: &Region,
    src: *const u8,
    dst: *mut u8,
    state: &mut RowState,
) {
    let (size, fits): (usize, fn(&Dim, usize) -> bool) = match op {
        RowOp::Move(size) => (size, |_, _| true),
        RowOp::Stream(size) | RowOp::WriteLines(size) => (size, Dim::is_dense),
        RowOp::Fold(_) | RowOp::StreamUnpacked(_) => (1, Dim::is_dense),
        RowOp::Pack(_) => (1, |row, _| row.src == 1),
        RowOp::Unpack(_) => (1, |row, _| row.dst == 1),
        RowOp::Cast(cast) => (cast.src_size(), |row, size| row.src == size as isize),
    };
    let (row, outer) = match region.dims.split_first() {
        Some((row, outer)) if fits(row, size) => (*row, outer),
        _ => (Dim { len: 1, src: size as isize, dst: size as isize }, &region.dims[..]),
    };
    let (&rows, outer) = outer.split_first().unwrap_or((&Dim::UNIT, &[]));
    for_each_offset(outer, region.src, region.dst, &mut |src_offset, dst_offset| {
        let rows = Rows { op, src, dst, src_offset, dst_offset, row, rows, state };
        // SAFETY: the caller's promise.
        unsafe {
            match op {
                RowOp::Cast(cast) => isa.run(CastRows(cast, rows)),
                _ => isa.run(rows),
            }
        }
    });
}

/// Writes out what the line writer holds, if there is one.
///
/// # Safety
/// The destinations of its rows are still valid.
pub unsafe fn finish_rows(isa: Isa, state: &mut RowState) {
    if let Some(writer) = &mut state.writer {
        // SAFETY: the caller's promise.
        unsafe { isa.run(FinishLines(writer)) }
    }
}

/// One part of a staged plan.
pub struct Tiles<'a> {
    pub isa: Isa,
    pub element: Element,
    pub stages: &'a Staged,
    pub walk: &'a Walk,
    pub part: &'a Region,
    pub src: *const u8,
    pub dst: *mut u8,
    /// [`Tiles::scratch_bytes`] bytes, aligned to a line.
    pub scratch: *mut u8,
}

impl<'a> Tiles<'a> {
    /// The scratch that a plan needs: one or two buffers for a tile, each with a line to spare on both sides.
    pub fn scratch_bytes(stages: &Staged) -> usize {
        stages.passes().min(2) * Tiles::buffer_pitch(stages) + LINE
    }

    fn buffer_pitch(stages: &Staged) -> usize {
        stages.ready.bytes.next_multiple_of(LINE) + LINE
    }

    /// Moves the part.
    ///
    /// # Safety
    /// Every element of the plan's region is valid on both sides, and `state` has what the scatter needs.
    pub unsafe fn run(&self, state: &mut RowState<'a>) {
        let Walk { order, along, .. } = self.walk;
        let mut start = PerDim::from_elem(0, self.stages.tile.len());
        let mut source = self.source_offset(&start);
        loop {
            let fresh = self.fresh_elements(&start);
            let stepped = self.advance(&mut start);
            let next_source = self.source_offset(&start);
            // SAFETY: the tile lies in the region, and the caller vouches for the rest.
            unsafe { self.move_tile(source, stepped.map(|_| next_source), &fresh, state) };
            let Some(stepped) = stepped else { return };
            // Where a tile spans the next dimension too, its rows end here, each at the start of its neighbour.
            if stepped > *along && self.stages.tile[order[*along] + 1] > 1 {
                // SAFETY: the caller vouches for the destination.
                unsafe { finish_rows(self.isa, state) };
            }
            if let Some(writer) = state.writer.as_mut().filter(|_| stepped >= *along) {
                writer.rewind();
            }
            source = next_source;
        }
    }

    /// Steps `start` to the next tile, if any, and gives the place in the walk of the slowest dimension that changed.
    fn advance(&self, start: &mut [usize]) -> Option<usize> {
        self.walk.order.iter().position(|&i| {
            let next = start[i] + self.stages.tile[i];
            start[i] = if next < self.part.dims[i].len { next } else { 0 };
            start[i] != 0
        })
    }

    /// Where a tile is read from. One that would cross the part's edge is moved back, perhaps into an earlier part.
    fn source_offset(&self, start: &[usize]) -> isize {
        let offset = |&i: &usize| {
            let dim = self.part.dims[i];
            (start[i] as isize).min(dim.len as isize - self.stages.tile[i] as isize) * dim.src
        };
        self.part.src + self.walk.order.iter().map(offset).sum::<isize>()
    }

    /// The elements of a tile that no earlier one covers, from scratch to the destination.
    fn fresh_elements(&self, start: &[usize]) -> Region {
        let mut fresh = Region { dims: PerDim::new(), src: 0, dst: self.part.dst };
        let tile = self.stages.tile.iter().zip(&self.stages.ready.strides);
        for ((dim, &start), (&extent, &stride)) in self.part.dims.iter().zip(start).zip(tile) {
            let len = extent.min(dim.len - start);
            fresh.src += (extent - len) as isize * stride;
            fresh.dst += start as isize * dim.dst;
            fresh.push(Dim { len, src: stride, dst: dim.dst });
        }
        fresh
    }

    /// # Safety
    /// As for [`run`](Self::run), and the tile at `source` lies in the region.
    unsafe fn move_tile(
        &self,
        source: isize,
        next_source: Option<isize>,
        fresh: &Region,
        state: &mut RowState<'a>,
    ) {
        let Staged { tile, gather, shuffles, scatter, .. } = self.stages;
        let bytes = tile.iter().product::<usize>() * self.element.size;
        let early_bytes = bytes * self.stages.passes();
        let fetch_source = |bytes| {
            let base = |offset| byte_at(self.src, offset, self.element.src_bits);
            next_source.map_or(Ahead::default(), |next| {
                Ahead::new(base(next), &self.walk.source_lines, bytes)
            })
        };
        // A destination that goes through the cache is fetched first, and the next source during the scatter.
        let fetches_destination = !self.walk.destination_lines.is_empty();
        state.ahead = if fetches_destination {
            let base = byte_at(self.dst, self.element.real_dst(fresh.dst), self.element.dst_bits);
            Ahead::new(base, &self.walk.destination_lines, early_bytes)
        } else {
            fetch_source(early_bytes + bytes)
        };
        // Passes take turns at the two buffers.
        let buffer = |pass: usize| {
            self.scratch.wrapping_add(LINE + pass % 2 * Tiles::buffer_pitch(self.stages))
        };
        let (mut src, mut pass) = (self.src.wrapping_offset(source), 0);
        // SAFETY: the caller vouches for the tile, and no layout of it is larger than a buffer.
        unsafe {
            if let Some(gather) = gather {
                let region = Region { src: source + gather.region.src, ..gather.region.clone() };
                run_rows(self.isa, gather.op, &region, self.src, buffer(pass), state);
                (src, pass) = (buffer(pass), pass + 1);
            }
            for (isa, matrices) in shuffles {
                isa.run(Shuffle { matrices, src, dst: buffer(pass), ahead: &mut state.ahead });
                (src, pass) = (buffer(pass), pass + 1);
            }
            if fetches_destination {
                state.ahead = fetch_source(bytes);
            }
            run_rows(self.isa, *scatter, fresh, src, self.dst, state);
        }
    }
}

/// The byte that holds the element at `offset`, which counts elements if they are packed.
fn byte_at(base: *const u8, offset: isize, bits: usize) -> *const u8 {
    base.wrapping_offset(offset >> (8 / bits).max(1).ilog2())
}

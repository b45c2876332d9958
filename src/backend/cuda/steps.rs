//! Cuts an array copy into steps that each fit a slot.
//!
//! A step is usually one window of the device's bytes. But where the host's neighbours lie in long
//! rows of the device, each such window would read all of the source for a few bytes of each cache
//! line. A step is then a *stripe*: the same window of several rows.

use std::ops::Range;

use super::pipeline::TABLE_ENTRIES;
use crate::backend::ArrayCopy;
use crate::backend::window::{self, Window};
use crate::error::Result;
use crate::host_ops::{Axis, Block};

/// A step shorter than this costs more in calls than its overlap with the next one gains.
const SHORTEST_STEP: usize = 1 << 20;
/// Windows start at multiples of this, which is between elements and suits the vector kernels.
const WINDOW_ALIGNMENT: usize = 64;
/// A stripe has the rows of this many bytes of the host, if each then gets enough of a slot.
const STRIPE_HOST_BYTES: usize = 256;
const LEAST_STRIPE_WIDTH: usize = 1024;
const CACHE_LINE: usize = 64;

pub struct Step {
    /// The elements, with device offsets in the slot.
    pub blocks: Vec<Block>,
    /// Within this many bytes of the slot, what no block writes is to be cleared.
    pub overwritten_bytes: usize,
    pub pieces: Vec<Piece>,
    /// Single bytes of the pieces, in which bits that are not ours must survive.
    pub shared: Vec<Piece>,
}

/// Bytes of the device's array, and their place in the slot.
pub struct Piece {
    pub device: usize,
    pub slot: usize,
    pub len: usize,
}

pub type Visit<'a> = dyn FnMut(Step) -> Result + 'a;

/// How many of `total` bytes to stage at once: few enough that the host and the DMA overlap.
pub fn step_bytes(slot_bytes: usize, total: usize) -> usize {
    (total / 4).max(SHORTEST_STEP).next_multiple_of(4096).min(slot_bytes)
}

pub struct Steps {
    blocks: Vec<Block>,
    element_bits: usize,
    overwritten_bytes: usize,
    step: usize,
    /// Whether the caller must clear the overwritten bytes first: stripes leave out padding.
    pub needs_clearing: bool,
}

impl Steps {
    pub fn new(array: &mut ArrayCopy, slot_bytes: usize) -> Steps {
        let ArrayCopy { element_bits, overwritten_bytes, .. } = *array;
        let has_padding = array.element_count() * element_bits < 8 * overwritten_bytes;
        let mut blocks = std::mem::take(&mut array.blocks);
        blocks.iter_mut().for_each(window::sort_axes);
        let span = window::byte_span(&blocks, element_bits).len().max(overwritten_bytes);
        let step = step_bytes(slot_bytes, span);
        let mut steps =
            Steps { blocks, element_bits, overwritten_bytes, step, needs_clearing: false };
        if steps.blocks.iter().any(|block| steps.stripe_of(block).is_some()) {
            (steps.overwritten_bytes, steps.needs_clearing) = (0, has_padding);
        }
        steps
    }

    pub fn each(mut self, visit: &mut Visit<'_>) -> Result {
        let all = std::mem::take(&mut self.blocks).into_iter();
        let (striped, plain): (Vec<_>, Vec<_>) = all.partition(|it| self.stripe_of(it).is_some());
        self.windows(&plain, Axis { len: 1, host_stride: 0, device_stride: 0 }, visit)?;
        striped.into_iter().try_for_each(|block| self.stripes(block, visit))
    }

    /// The axis of a block's stripes and how many of its rows each has, if it needs stripes.
    fn stripe_of(&self, block: &Block) -> Option<(usize, usize)> {
        let moving = block.axes.iter().enumerate().filter(|(_, axis)| axis.host_stride != 0);
        let (at, axis) = moving.min_by_key(|(_, axis)| axis.host_stride.unsigned_abs())?;
        let (near, bits) =
            (axis.host_stride.unsigned_abs(), axis.device_stride * self.element_bits);
        let rows = (STRIPE_HOST_BYTES / near).min(axis.len).min(self.step / LEAST_STRIPE_WIDTH);
        let is_needed = near < CACHE_LINE && rows > 1 && rows * bits / 8 > self.step;
        (is_needed && bits % 8 == 0 && at + 1 < block.axes.len()).then_some((at, rows))
    }

    fn stripes(&self, block: Block, visit: &mut Visit<'_>) -> Result {
        let outer = block.axes[0];
        let Some((0, rows)) = self.stripe_of(&block) else {
            let row = |index| window::rows(&block, index..index + 1);
            return (0..outer.len).try_for_each(|index| self.stripes(row(index), visit));
        };
        (0..outer.len).step_by(rows).try_for_each(|first| {
            let rows = Axis { len: rows.min(outer.len - first), ..outer };
            self.windows(&[window::rows(&block, first..first + 1)], rows, visit)
        })
    }

    /// The windows of `blocks`, which are the first of `rows`.
    fn windows(&self, blocks: &[Block], rows: Axis, visit: &mut Visit<'_>) -> Result {
        let (bits, overwrites) = (self.element_bits, self.overwritten_bytes > 0);
        let span =
            if overwrites { 0..self.overwritten_bytes } else { window::byte_span(blocks, bits) };
        // An odd number of lines keeps the rows of a stripe in different sets of the cache.
        let lines = self.step / rows.len / WINDOW_ALIGNMENT;
        let mut width = WINDOW_ALIGNMENT * if rows.len > 1 { (lines - 1) | 1 } else { lines };
        let mut start = span.start - span.start % WINDOW_ALIGNMENT;
        while start < span.end {
            let bytes = start..span.end.min(start + width);
            let window = Window::new(blocks, bits, &bytes);
            // Each run may have a shared byte at both ends.
            if !overwrites
                && 2 * rows.len * window.run_count() > TABLE_ENTRIES
                && width > WINDOW_ALIGNMENT
            {
                width = (width / 2).next_multiple_of(WINDOW_ALIGNMENT);
                continue;
            }
            start = bytes.end;
            if overwrites || !window.blocks.is_empty() {
                visit(self.step_of(window, bytes, rows, width))?;
            }
        }
        Ok(())
    }

    fn step_of(&self, mut window: Window, bytes: Range<usize>, rows: Axis, width: usize) -> Step {
        let (bits, overwrites) = (self.element_bits, self.overwritten_bytes > 0);
        let in_each_row = |runs: Vec<Range<usize>>| {
            let piece = |row: usize, run: &Range<usize>| Piece {
                device: bytes.start + row * rows.device_stride * bits / 8 + run.start,
                slot: row * width + run.start,
                len: run.len(),
            };
            Vec::from_iter(
                (0..rows.len).flat_map(|row| runs.iter().map(move |run| piece(row, run))),
            )
        };
        let whole = std::iter::once(0..bytes.len());
        let pieces = in_each_row(if overwrites { whole.collect() } else { window.runs() });
        let shared = if overwrites || bits >= 8 { Vec::new() } else { window.shared_bytes() };
        let shared = in_each_row(shared.into_iter().map(|at| at..at + 1).collect());
        for block in window.blocks.iter_mut().filter(|_| rows.len > 1) {
            block.axes.insert(0, Axis { device_stride: width * 8 / bits, ..rows });
        }
        let overwritten_bytes = if overwrites { bytes.len() } else { 0 };
        Step { blocks: window.blocks, overwritten_bytes, pieces, shared }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host_ops::Direction;

    #[test]
    fn a_tall_transposition_reads_each_line_of_its_source_once() {
        for (rows, size) in [(1 << 20, 4), (4 << 20, 1)] {
            let axes = [
                Axis { len: 64, host_stride: size as isize, device_stride: rows },
                Axis { len: rows, host_stride: 64 * size as isize, device_stride: 1 },
            ];
            let block = Block { axes: axes[..].into(), host_offset: 0, device_offset: 0 };
            let mut array = ArrayCopy::new(Direction::ToDevice, 8 * size, vec![block], 0);
            let bytes = 64 * rows * size;
            array.overwritten_bytes = bytes;
            let (mut lines, mut moved) = (0, 0);
            let mut count = |step: Step| {
                for block in &step.blocks {
                    let near = block.axes.iter().find(|axis| axis.host_stride == size as isize);
                    let across = near.map_or(1, |axis| axis.len);
                    lines += block.volume() / across * (across * size).div_ceil(CACHE_LINE);
                }
                moved += step.pieces.iter().map(|piece| piece.len).sum::<usize>();
                Ok(())
            };
            Steps::new(&mut array, 8 << 20).each(&mut count).unwrap();
            assert_eq!((lines * CACHE_LINE, moved), (bytes, bytes));
        }
    }
}

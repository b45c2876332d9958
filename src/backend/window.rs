//! The part of an array copy that falls in one window of device bytes, and which of those it covers.

use std::ops::Range;

use crate::host_ops::{Axis, Block};

/// Blocks whose device offsets count from the window's first byte.
pub struct Window {
    pub blocks: Vec<Block>,
    element_bits: usize,
}

/// Puts the outermost device axis first, as the other functions need.
pub fn sort_axes(block: &mut Block) {
    block.axes.retain(|axis| axis.len != 1);
    block.axes.sort_unstable_by_key(|axis| std::cmp::Reverse(axis.device_stride));
}

/// The device elements from the first of any block to the last.
pub fn element_span(blocks: &[Block]) -> Range<usize> {
    let start = blocks.iter().map(|block| block.device_offset).min().unwrap_or(0);
    start..blocks.iter().map(|block| block.device_offset + span(&block.axes)).max().unwrap_or(0)
}

/// The device bytes from the first element of any block to the last.
pub fn byte_span(blocks: &[Block], element_bits: usize) -> Range<usize> {
    bytes_of(element_span(blocks), element_bits)
}

impl Window {
    /// `bytes` starts and ends between elements.
    pub fn new(blocks: &[Block], element_bits: usize, bytes: &Range<usize>) -> Window {
        let elements = bytes.start * 8 / element_bits..bytes.end * 8 / element_bits;
        let mut inside = Vec::new();
        blocks.iter().for_each(|block| clip(block.clone(), &elements, &mut inside));
        inside.iter_mut().for_each(|block| block.device_offset -= elements.start);
        Window { blocks: inside, element_bits }
    }

    /// At least the length of [`runs`](Self::runs), without making them.
    pub fn run_count(&self) -> usize {
        let count =
            |block: &Block| split_run(&block.axes).0.iter().map(|axis| axis.len).product::<usize>();
        self.blocks.iter().map(count).sum()
    }

    /// The window's bytes that hold any element, as disjoint ranges in order.
    pub fn runs(&self) -> Vec<Range<usize>> {
        self.merged(|elements| bytes_of(elements, self.element_bits))
    }

    /// The bytes that hold both one of the window's elements and some other bits, in order.
    pub fn shared_bytes(&self) -> Vec<usize> {
        let bits = self.element_bits;
        let ends =
            self.merged(|elements| elements).into_iter().flat_map(|run| [run.start, run.end]);
        let mut shared: Vec<_> =
            ends.filter(|end| !(*end * bits).is_multiple_of(8)).map(|end| end * bits / 8).collect();
        shared.dedup();
        shared
    }

    /// The runs of elements, as `convert` sees them, in order and with those that touch joined.
    fn merged(&self, convert: impl Fn(Range<usize>) -> Range<usize>) -> Vec<Range<usize>> {
        let mut runs = Vec::new();
        for block in &self.blocks {
            let (outer, len) = split_run(&block.axes);
            for_each_offset(outer, block.device_offset, &mut |at| runs.push(convert(at..at + len)));
        }
        joined(runs, 1)
    }
}

/// The ranges in order, with those joined that are less than `reach` apart.
pub fn joined(mut ranges: Vec<Range<usize>>, reach: usize) -> Vec<Range<usize>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let joins = next.start.saturating_sub(kept.end) < reach;
        if joins {
            kept.end = kept.end.max(next.end);
        }
        joins
    });
    ranges
}

fn bytes_of(elements: Range<usize>, element_bits: usize) -> Range<usize> {
    elements.start * element_bits / 8..(elements.end * element_bits).div_ceil(8)
}

/// The device elements from a box's first to its last.
fn span(axes: &[Axis]) -> usize {
    1 + axes.iter().map(|axis| axis.len.saturating_sub(1) * axis.device_stride).sum::<usize>()
}

/// Adds the boxes that make up the part of `block` within `elements`: whole rows of its outermost
/// axis, and the parts of at most two more.
fn clip(block: Block, elements: &Range<usize>, inside: &mut Vec<Block>) {
    let (start, end) = (block.device_offset, block.device_offset + span(&block.axes));
    if end <= elements.start || elements.end <= start {
        return;
    }
    if elements.start <= start && end <= elements.end {
        return inside.push(block);
    }
    let (outer, row_span) = (block.axes[0], span(&block.axes[1..]));
    let first = elements.start.saturating_sub(start).div_ceil(outer.device_stride);
    let past = (elements.end - start)
        .checked_sub(row_span)
        .map_or(0, |room| room / outer.device_stride + 1)
        .min(outer.len);
    if first < past {
        inside.push(rows(&block, first..past));
    }
    let cut_at_end = (first <= past && past < outer.len).then_some(past);
    for row in first.checked_sub(1).into_iter().chain(cut_at_end) {
        clip(rows(&block, row..row + 1), elements, inside);
    }
}

pub fn rows(block: &Block, rows: Range<usize>) -> Block {
    let (mut block, outer) = (block.clone(), block.axes[0]);
    block.host_offset += rows.start as isize * outer.host_stride;
    block.device_offset += rows.start * outer.device_stride;
    block.axes[0].len = rows.len();
    block.axes.retain(|axis| axis.len != 1);
    block
}

/// The axes that leave gaps on the device, and the elements in each run that the others form.
fn split_run(mut axes: &[Axis]) -> (&[Axis], usize) {
    let mut len = 1;
    while let Some((inner, outer)) =
        axes.split_last().filter(|(inner, _)| inner.device_stride == len)
    {
        (axes, len) = (outer, len * inner.len);
    }
    (axes, len)
}

fn for_each_offset(axes: &[Axis], offset: usize, visit: &mut impl FnMut(usize)) {
    let Some((outer, inner)) = axes.split_first() else { return visit(offset) };
    (0..outer.len)
        .for_each(|index| for_each_offset(inner, offset + index * outer.device_stride, visit));
}

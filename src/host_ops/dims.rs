//! Boxes described by source and destination strides, whichever side is the device.

use smallvec::SmallVec;

use super::block::{Block, Direction};

/// One value for each dimension.
pub type PerDim<T> = SmallVec<[T; 6]>;

/// A dimension. Strides count bytes, or elements on a packed side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dim {
    pub len: usize,
    pub src: isize,
    pub dst: isize,
}

impl Dim {
    /// Stands in for a dimension that a box lacks.
    pub const UNIT: Dim = Dim { len: 1, src: 0, dst: 0 };

    /// Whether elements of this size lie end to end on both sides.
    #[inline(always)]
    pub fn is_dense(&self, size: usize) -> bool {
        self.src == size as isize && self.dst == size as isize
    }
}

/// A box that is not empty, with its dimensions innermost first.
#[derive(Clone, Debug, Default)]
pub struct Region {
    pub dims: PerDim<Dim>,
    /// The source offset of the first element.
    pub src: isize,
    /// The destination offset of the first element.
    pub dst: isize,
}

impl Region {
    /// The simplest form of a block that is not empty: in the order of the destination, which is written forwards.
    pub fn of_block(direction: Direction, element_size: usize, block: &Block) -> Region {
        let sides = |host: isize, device: usize| match direction {
            Direction::ToDevice => (host, (device * element_size) as isize),
            Direction::ToHost => ((device * element_size) as isize, host),
        };
        let (src, dst) = sides(block.host_offset, block.device_offset);
        let dims = block.axes.iter().filter(|axis| axis.len > 1).map(|axis| {
            let (src, dst) = sides(axis.host_stride, axis.device_stride);
            Dim { len: axis.len, src, dst }
        });
        Region { dims: dims.collect(), src, dst }.in_destination_order()
    }

    /// The same elements with destination strides that are positive and ascending, in as few dimensions as can be.
    pub fn in_destination_order(mut self) -> Region {
        for dim in self.dims.iter_mut().filter(|dim| dim.dst < 0) {
            self.src += (dim.len as isize - 1) * dim.src;
            self.dst += (dim.len as isize - 1) * dim.dst;
            (dim.src, dim.dst) = (-dim.src, -dim.dst);
        }
        self.dims.sort_unstable_by_key(|dim| dim.dst);
        let mut merged = Region { dims: PerDim::new(), ..self };
        self.dims.iter().for_each(|&dim| merged.push(dim));
        merged
    }

    /// The region with a destination whose elements take `size` bytes instead of `old_size`.
    pub fn with_dst_scaled(mut self, size: usize, old_size: usize) -> Region {
        let offsets = self.dims.iter_mut().map(|dim| &mut dim.dst).chain([&mut self.dst]);
        offsets.for_each(|offset| *offset = *offset / old_size as isize * size as isize);
        self
    }

    /// Adds an outer dimension, or lengthens the last one if the new one continues it on both sides.
    #[inline]
    pub fn push(&mut self, dim: Dim) {
        let continues = |last: &Dim| {
            (last.src.wrapping_mul(last.len as isize), last.dst.wrapping_mul(last.len as isize))
                == (dim.src, dim.dst)
        };
        match self.dims.last_mut() {
            _ if dim.len == 1 => {}
            Some(last) if continues(last) => last.len *= dim.len,
            _ => self.dims.push(dim),
        }
    }

    /// The number of elements.
    pub fn volume(&self) -> usize {
        self.dims.iter().map(|dim| dim.len).product()
    }

    /// The indices of the dimensions in the order in which the source lies in memory. Broadcasts come last.
    pub fn source_order(&self) -> PerDim<usize> {
        let mut order: PerDim<usize> = (0..self.dims.len()).collect();
        order.sort_by_key(|&i| self.dims[i].src.unsigned_abs().wrapping_sub(1));
        order
    }
}

/// Calls `visit` with the source and destination offset of each element of a box, innermost dimension fastest.
pub fn for_each_offset(dims: &[Dim], src: isize, dst: isize, visit: &mut impl FnMut(isize, isize)) {
    match dims {
        [] => visit(src, dst),
        [dim] => (0..dim.len as isize).for_each(|i| visit(src + i * dim.src, dst + i * dim.dst)),
        [inner @ .., dim] => {
            (0..dim.len as isize)
                .for_each(|i| for_each_offset(inner, src + i * dim.src, dst + i * dim.dst, visit));
        }
    }
}

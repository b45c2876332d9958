//! Where one shard's share of a block lies: in its cache, in a slot, and staged without gaps.

use smallvec::SmallVec;

use crate::buffer::{Batch, RawBuffer};
use crate::error::{Result, ensure};
use crate::shape::{ArrayShape, Dims};
use crate::transfer::Bounds;

/// One of the pool's arrays.
pub struct Array {
    pub shape: ArrayShape,
    pub axis: usize,
    /// Where its block starts in a slot.
    pub offset: usize,
}

/// A box of one of the pool's arrays.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shard {
    pub array: usize,
    pub bounds: Bounds,
}

/// A shard's share of a block, in some memory: the bit of its first element, and strides in bits.
#[derive(Clone)]
pub struct Share {
    pub start: i64,
    pub strides: Dims,
}

/// The copies that move a share from one form to another, but for their buffers and offsets.
pub struct Runs {
    /// The count, and the stride in bytes on each side, of the loops round a run.
    loops: SmallVec<[(i64, [i64; 2]); 4]>,
    starts: [i64; 2],
    bytes: usize,
}

impl Shard {
    pub fn overlaps(&self, other: &Shard) -> bool {
        self.array == other.array && self.bounds.intersect(&other.bounds).is_some()
    }
}

impl Array {
    pub fn block_count(&self) -> i64 {
        self.shape.dims[self.axis]
    }

    /// Checks that an array of `shape` at `origin` is a shard of this one.
    pub fn bounds_of(&self, shape: &ArrayShape, origin: &[i64]) -> Result<Bounds> {
        let form = |it: &ArrayShape| (it.element_type, it.element_bits(), it.rank());
        let fits = |dim: usize| {
            let room = self.shape.dims[dim].saturating_sub(origin[dim]);
            origin[dim] >= 0 && (0..=room).contains(&shape.dims[dim])
        };
        ensure!(
            form(shape) == form(&self.shape)
                && origin.len() == shape.rank()
                && (0..origin.len()).all(fits),
            InvalidArgument,
            "{shape} at {origin:?} is not a shard of the pool's {}",
            self.shape
        );
        Ok(Bounds { origin: Dims::from_slice(origin), extent: shape.dims.clone() })
    }

    /// The bytes of one block of an array with these dimensions.
    pub fn block_bytes(&self, dims: &[i64]) -> usize {
        let others = dims.iter().enumerate().filter(|&(dim, _)| dim != self.axis);
        let bits = self.shape.element_bits() as u128;
        let bits = others.fold(bits, |bits, (_, &size)| bits.saturating_mul(size as u128));
        usize::try_from(bits.div_ceil(8)).unwrap_or(usize::MAX)
    }

    pub fn in_slot(&self, bounds: &Bounds) -> Share {
        let strides = self.row_major(&self.shape.dims);
        let skipped: i64 = bounds.origin.iter().zip(&strides).map(|(at, by)| at * by).sum();
        Share { start: 8 * self.offset as i64 + skipped, strides }
    }

    pub fn staged(&self, bounds: &Bounds) -> Share {
        Share { start: 0, strides: self.row_major(&bounds.extent) }
    }

    /// The strides within one block, which is why that of the block axis is 0.
    fn row_major(&self, dims: &[i64]) -> Dims {
        let (mut strides, mut stride) =
            (Dims::from_elem(0, dims.len()), self.shape.element_bits() as i64);
        for dim in (0..dims.len()).rev().filter(|&dim| dim != self.axis) {
            strides[dim] = stride;
            stride = stride.saturating_mul(dims[dim]);
        }
        strides
    }

    /// Joins the dimensions that are without gaps on both sides into one run.
    pub fn runs(&self, bounds: &Bounds, sides: [&Share; 2]) -> Result<Runs> {
        let (mut bits, mut loops) = (self.shape.element_bits() as i64, SmallVec::new());
        let mut edges: Vec<i64> = sides.iter().map(|side| side.start).collect();
        for (dim, &count) in bounds.extent.iter().enumerate().rev() {
            let strides = sides.map(|side| side.strides[dim]);
            if count > 1 && dim != self.axis && loops.is_empty() && strides == [bits; 2] {
                bits *= count;
            } else if count > 1 {
                edges.extend(strides);
                loops.extend((dim != self.axis).then(|| (count, strides.map(|it| it / 8))));
            }
        }
        ensure!(
            edges.iter().chain([&bits]).all(|edge| edge % 8 == 0),
            Unimplemented,
            "a shard {:?} of {} does not keep its blocks in whole bytes",
            bounds.extent,
            self.shape
        );
        Ok(Runs { loops, starts: sides.map(|side| side.start / 8), bytes: bits as usize / 8 })
    }
}

impl Runs {
    pub fn reversed(&self) -> Runs {
        let loops = self.loops.iter().map(|&(count, [from, to])| (count, [to, from])).collect();
        Runs { loops, starts: [self.starts[1], self.starts[0]], bytes: self.bytes }
    }

    /// Adds the copies of one share, which is `offsets` bytes further on in each buffer.
    pub fn push(&self, batch: &mut Batch, buffers: [&RawBuffer; 2], offsets: [i64; 2]) -> Result {
        let first = [self.starts[0] + offsets[0], self.starts[1] + offsets[1]];
        self.push_loops(batch, &self.loops, buffers, first)
    }

    fn push_loops(
        &self,
        batch: &mut Batch,
        loops: &[(i64, [i64; 2])],
        buffers: [&RawBuffer; 2],
        [from, to]: [i64; 2],
    ) -> Result {
        let (&(count, strides), inner) = loops.split_last().unwrap_or((&(1, [0; 2]), &[]));
        if inner.is_empty() {
            return batch.push_row(buffers, [from, to], (count, strides), self.bytes);
        }
        (0..count).try_for_each(|index| {
            let first = [from + index * strides[0], to + index * strides[1]];
            self.push_loops(batch, inner, buffers, first)
        })
    }
}

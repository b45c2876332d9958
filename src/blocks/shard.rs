//! The forms of one shard's share of a block: in a slot, and staged without gaps.

use std::ops::Range;

use crate::backend::Place;
use crate::error::{Error, Result, ensure, error};
use crate::shape::{ArrayShape, Dims};
use crate::transfer::{Bounds, Form, Move, Runs};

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

impl Shard {
    pub fn range(&self, dim: usize) -> Range<i64> {
        self.bounds.origin[dim]..self.bounds.origin[dim] + self.bounds.extent[dim]
    }

    pub fn with(&self, dim: usize, range: Range<i64>) -> Shard {
        let mut other = self.clone();
        (other.bounds.origin[dim], other.bounds.extent[dim]) =
            (range.start, range.end - range.start);
        other
    }

    pub fn overlaps(&self, other: &Shard) -> bool {
        self.array == other.array && self.bounds.intersect(&other.bounds).is_some()
    }
}

impl Array {
    /// Whether the two could be layers of one cache.
    pub fn is_like(&self, other: &Array) -> bool {
        self.shape == other.shape && self.axis == other.axis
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

    /// The first block of a shard.
    pub fn first_block(&self, shard: &Bounds) -> Bounds {
        let mut block = shard.clone();
        block.extent[self.axis] = 1;
        block
    }

    /// The form in a slot of the whole block that `block` is part of.
    pub fn in_slot(&self, block: &Bounds) -> Result<Form> {
        let origin = Dims::from_elem(0, self.shape.rank());
        let mut whole = self.first_block(&Bounds { origin, extent: self.shape.dims.clone() });
        whole.origin[self.axis] = block.origin[self.axis];
        self.dense(&whole, Place::Host)
    }

    /// The row-major form of a box.
    pub fn dense(&self, bounds: &Bounds, place: Place) -> Result<Form> {
        let mut shape = ArrayShape::new(self.shape.element_type, &bounds.extent);
        shape.layout.element_bits = self.shape.element_bits() as i64;
        Form::laid_out(&shape, place)?.at(&bounds.origin)
    }

    /// The move of a share. Devices write theirs at the same time, so no two may have bits of one byte.
    pub fn plan(&self, src: &Form, dst: &Form, block: &Bounds) -> Result<Move> {
        let way = match self.shape.element_bits() {
            8.. => Move::plan_in_runs(src, dst, block)?,
            _ => Runs::between(src, dst, block).map(Move::Runs),
        };
        way.ok_or_else(|| self.not_in_whole_bytes(block))
    }

    pub fn not_in_whole_bytes(&self, shard: &Bounds) -> Error {
        let (extent, shape) = (&shard.extent, &self.shape);
        error!(
            Unimplemented,
            "a shard {extent:?} of {shape} does not keep its blocks in whole bytes"
        )
    }
}

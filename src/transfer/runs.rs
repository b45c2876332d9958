//! A box of a view in a medium, as runs of bytes, and where those land in memory.

use smallvec::SmallVec;

use super::view::{Bounds, View};
use crate::backend::{Flow, Place};
use crate::buffer::{Batch, RawBuffer};
use crate::error::Result;
use crate::memory::Medium;
use crate::shape::{ArrayShape, Dims, Layout};

/// A gap of up to this many bytes is read through, which costs less than another call.
const MOST_SKIPPED: usize = 128;

pub struct Runs<'a> {
    medium: &'a Medium,
    bounds: &'a Bounds,
    shape: ArrayShape,
    /// The offset of the box's first element, and its strides, in the medium.
    first: usize,
    strides: Dims,
    /// The dimensions of more than one element, by rising stride. The first `folded` are in a run.
    pub dims: SmallVec<[usize; 6]>,
    folded: usize,
    /// The bytes of a run, and how many of them lie below its first element.
    len: usize,
    below: usize,
}

impl<'a> Runs<'a> {
    pub fn new(view: &'a View, bounds: &'a Bounds, flow: Flow) -> Runs<'a> {
        let found = view.medium().zip(view.strides_from(&bounds.origin));
        let (medium, (first, strides)) = found.expect("the view is in a medium");
        let shape = ArrayShape::new(view.shape.element_type, &bounds.extent);
        let mut dims: SmallVec<_> = (0..shape.rank()).filter(|&dim| shape.dims[dim] > 1).collect();
        dims.sort_by_key(|&dim: &usize| strides[dim].unsigned_abs());
        let gap = if flow == Flow::Read { MOST_SKIPPED } else { 0 };
        let (mut folded, mut len, mut below) = (0, shape.element_type.host_bytes(), 0);
        while let Some(&dim) = dims.get(folded)
            && strides[dim].unsigned_abs() as usize <= len + gap
        {
            let reach = (shape.dims[dim] - 1) as usize * strides[dim].unsigned_abs() as usize;
            (folded, len) = (folded + 1, len + reach);
            below += if strides[dim] < 0 { reach } else { 0 };
        }
        Runs { medium, bounds, shape, first, strides, dims, folded, len, below }
    }

    pub fn count(&self) -> usize {
        self.outer().iter().map(|&dim| self.shape.dims[dim] as usize).product()
    }

    /// The bytes of all runs, end to end.
    pub fn bytes(&self) -> usize {
        self.count().saturating_mul(self.len)
    }

    fn outer(&self) -> &[usize] {
        &self.dims[self.folded..]
    }

    /// Whether the first `count` dimensions fill their bytes, in order, with these strides.
    fn is_dense(&self, count: usize, strides: &[i64]) -> bool {
        let step = |size, &dim: &usize| (strides[dim] == size).then(|| size * self.shape.dims[dim]);
        let element = self.shape.element_type.host_bytes() as i64;
        self.dims[..count].iter().try_fold(element, step).is_some()
    }

    /// Whether `view` has each run as the medium does, so that it needs no staging.
    pub fn fit(&self, view: &View) -> bool {
        let is_alike = |(_, strides): (_, Dims)| self.is_dense(self.folded, &strides);
        view.place() == Some(Place::Host)
            && view.shape.element_type == self.shape.element_type
            && self.is_dense(self.folded, &self.strides)
            && view.strides_from(&self.bounds.origin).is_some_and(is_alike)
    }

    /// The view of the box in `staging`, with the runs end to end.
    pub fn staged(&self, staging: &RawBuffer) -> Result<View> {
        let (mut strides, mut size) = (self.strides.clone(), self.len as i64);
        for &dim in self.outer() {
            (strides[dim], size) = (size, size * self.shape.dims[dim]);
        }
        // With a layout, it takes one pass to a view that has strides too.
        let view = if self.is_dense(self.dims.len(), &strides)
            && !self.shape.element_type.is_packed()
        {
            let ones = (0..strides.len()).filter(|dim| !self.dims.contains(dim));
            let order: Dims = self.dims.iter().copied().chain(ones).map(|it| it as i64).collect();
            View::new(staging, &self.shape.clone().with_layout(Layout::new(&order)))
        } else {
            View::strided(staging, &self.shape, self.below, &strides)
        };
        view?.at(&self.bounds.origin)
    }

    /// The copies between the medium and `view`, which the runs fit or are staged in.
    pub fn batch(&self, flow: Flow, view: &View) -> Result<Batch> {
        let found = view.raw().zip(view.strides_from(&self.bounds.origin));
        let (raw, (first, strides)) = found.expect("the view is in memory, and has whole bytes");
        let mut batch = Batch::new();
        for mut run in 0..self.count() {
            let (mut far, mut near) = (self.first - self.below, first - self.below);
            for &dim in self.outer() {
                let size = self.shape.dims[dim] as usize;
                let index = (run % size) as i64;
                far = far.wrapping_add_signed((index * self.strides[dim]) as isize);
                near = near.wrapping_add_signed((index * strides[dim]) as isize);
                run /= size;
            }
            let (far, near) = (self.medium.at(far), raw.at(near));
            let (src, dst) = if flow == Flow::Read { (far, near) } else { (near, far) };
            batch.push(src, dst, self.len)?;
        }
        Ok(batch)
    }
}

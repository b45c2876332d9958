//! A box in a medium, as spans of bytes, and where those land in memory.

use smallvec::SmallVec;

use super::bounds::Bounds;
use super::form::Form;
use super::moves::{Move, Runs};
use crate::backend::{Flow, Place};
use crate::error::Result;
use crate::shape::{ArrayShape, Dims};

/// A gap of up to this many bytes is read through, which costs less than another call.
const MOST_SKIPPED: usize = 128;

pub struct Spans<'a> {
    flow: Flow,
    bounds: &'a Bounds,
    shape: ArrayShape,
    /// The offset of the box's first element, and its strides, in the medium.
    first: usize,
    strides: Dims,
    /// The dimensions of more than one element, by rising stride. The first `folded` are in a span.
    pub dims: SmallVec<[usize; 6]>,
    folded: usize,
    /// The bytes of a span, and how many of them lie below its first element.
    len: usize,
    below: usize,
}

impl<'a> Spans<'a> {
    pub fn new(form: &Form, bounds: &'a Bounds, flow: Flow) -> Spans<'a> {
        let (first, strides) = form.bytes_from(&bounds.origin).expect("a medium has strides");
        let shape = ArrayShape::new(form.shape.element_type, &bounds.extent);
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
        Spans { flow, bounds, shape, first, strides, dims, folded, len, below }
    }

    pub fn count(&self) -> usize {
        self.outer().iter().map(|&dim| self.shape.dims[dim] as usize).product()
    }

    /// The bytes of all spans, end to end.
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

    /// Whether `form` has each span as the medium does, so that it needs no staging.
    pub fn fit(&self, form: &Form) -> bool {
        let is_alike = |(_, strides): (_, Dims)| self.is_dense(self.folded, &strides);
        form.place == Some(Place::Host)
            && form.shape.element_type == self.shape.element_type
            && self.is_dense(self.folded, &self.strides)
            && form.bytes_from(&self.bounds.origin).is_some_and(is_alike)
    }

    /// The form of the box in staging memory, with the spans end to end.
    pub fn staged(&self) -> Result<Form> {
        let (mut strides, mut size) = (self.strides.clone(), self.len as i64);
        for &dim in self.outer() {
            (strides[dim], size) = (size, size * self.shape.dims[dim]);
        }
        Form::strided(&self.shape, &strides, Place::Host)?.at(&self.bounds.origin)
    }

    /// The move between the medium and `near`, which the spans fit or are staged in.
    pub fn move_with(&self, near: &Form) -> Move {
        let (first, strides) = near.bytes_from(&self.bounds.origin).expect("it has whole bytes");
        let in_order = |far, near| if self.flow == Flow::Read { [far, near] } else { [near, far] };
        let step = |&dim: &usize| (self.shape.dims[dim], in_order(self.strides[dim], strides[dim]));
        let starts = in_order(self.first as i64, first as i64).map(|it| it - self.below as i64);
        Move::Runs(Runs { starts, loops: self.outer().iter().map(step).collect(), len: self.len })
    }
}

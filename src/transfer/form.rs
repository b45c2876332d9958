//! How one box of an array lies in memory or in a medium, apart from its address.

use std::ops::Range;

use super::bounds::Bounds;
use super::{HostArray, tiling};
use crate::backend::{Flow, Place};
use crate::error::{Result, ensure};
use crate::memory::End;
use crate::shape::{ArrayShape, Dims, Layout};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Form {
    pub shape: ArrayShape,
    /// The indices of its first element in the whole array.
    pub origin: Dims,
    /// In bytes. Without them, the shape's layout counts.
    strides: Option<Dims>,
    /// The offset of the first element.
    pub first: usize,
    /// The bytes that it reaches. In memory they start at 0.
    pub span: Range<usize>,
    /// `None` is a medium.
    pub place: Option<Place>,
}

impl Form {
    /// The static array `shape` in its device layout.
    pub fn laid_out(shape: &ArrayShape, place: Place) -> Result<Form> {
        let origin = zeros(shape)?;
        tiling::check_transferable(shape)?;
        let shape = shape.clone().packed();
        let span = 0..shape.data_size()?;
        Ok(Form { shape, origin, strides: None, first: 0, span, place: Some(place) })
    }

    /// An array in which a sub-byte element takes a byte. On an accelerator it can only be read.
    pub fn strided(shape: &ArrayShape, strides: &[i64], place: Place) -> Result<Form> {
        let (origin, (first, size)) = (zeros(shape)?, HostArray::reach(shape, strides)?);
        let (shape, strides) =
            (ArrayShape::new(shape.element_type, &shape.dims), Some(strides.into()));
        Ok(Form { shape, origin, strides, first, span: 0..size, place: Some(place) })
    }

    /// The same in a medium. Without strides, the array is dense, in the order of its layout.
    pub fn in_medium(shape: &ArrayShape, first: usize, strides: Option<&[i64]>) -> Result<Form> {
        shape.validate()?;
        ensure!(
            shape.layout.tiles.is_empty(),
            Unimplemented,
            "{shape} has tiles, and is not in memory"
        );
        ensure!(
            strides.is_some() || !(1..8).contains(&shape.layout.element_bits),
            Unimplemented,
            "{shape} is packed: read its bytes into memory, and make a view of those"
        );
        let form = Form::strided(shape, strides.unwrap_or(&shape.host_strides()), Place::Host)?;
        let start = first.wrapping_sub(form.first);
        Ok(Form { first, span: start..start.wrapping_add(form.span.end), place: None, ..form })
    }

    pub fn at(self, origin: &[i64]) -> Result<Form> {
        let fits = |(start, size): (&i64, &i64)| *start >= 0 && start.checked_add(*size).is_some();
        ensure!(
            origin.len() == self.shape.rank() && origin.iter().zip(&self.shape.dims).all(fits),
            InvalidArgument,
            "{} cannot start at {origin:?}",
            self.shape
        );
        Ok(Form { origin: origin.into(), ..self })
    }

    pub fn bounds(&self) -> Bounds {
        Bounds { origin: self.origin.clone(), extent: self.shape.dims.clone() }
    }

    pub fn bytes_of(&self, bounds: &Bounds) -> usize {
        (bounds.volume() as u128 * self.shape.element_bits() as u128).div_ceil(8) as usize
    }

    /// Refuses an end that cannot be read, or written, in this form.
    pub fn check(&self, end: &End, flow: Flow) -> Result {
        let (start, size) = (self.span.start, self.span.end.wrapping_sub(self.span.start));
        let place = end.raw().map(|raw| raw.space().place());
        ensure!(place == self.place, InvalidArgument, "{} is not where it was planned", self.shape);
        if flow == Flow::Read {
            return end.at(start).check_read(size);
        }
        let mut steps = self.strides.iter().flatten().zip(&self.shape.dims);
        let repeats = size > 0 && steps.any(|(&stride, &count)| stride == 0 && count > 1);
        ensure!(!repeats, InvalidArgument, "a destination cannot have a stride of 0");
        ensure!(
            !self.is_strided_on_device(),
            InvalidArgument,
            "a destination with strides needs host memory"
        );
        end.at(start).check_write(size)
    }

    /// The bit at which the element at `origin` starts, and the strides in bits, unless it has tiles.
    pub fn bits_from(&self, origin: &[i64]) -> Option<(i128, Dims)> {
        let unit = if self.strides.is_some() { 8 } else { self.shape.element_bits().min(8) as i64 };
        let dense = || self.shape.layout.tiles.is_empty().then(|| self.shape.host_strides());
        let mut strides = self.strides.clone().or_else(dense)?;
        // A stride that is never taken may be anything.
        strides.iter_mut().for_each(|stride| *stride = stride.wrapping_mul(unit));
        let steps = self.within(origin).into_iter().zip(&strides);
        let skipped: i128 = steps.map(|(at, &by)| i128::from(at) * i128::from(by)).sum();
        Some((8 * self.first as i128 + skipped, strides))
    }

    /// The same in bytes, if bytes can describe the elements.
    pub fn bytes_from(&self, origin: &[i64]) -> Option<(usize, Dims)> {
        let (first, strides) = self.bits_from(origin).filter(|_| self.shape.element_bits() >= 8)?;
        Some(((first / 8) as usize, strides.iter().map(|stride| stride / 8).collect()))
    }

    /// Its shape with a device layout, if it has one or its strides leave no gaps.
    pub fn layout(&self) -> Option<ArrayShape> {
        let Some(strides) = &self.strides else { return Some(self.shape.clone()) };
        let mut order: Dims = (0..strides.len() as i64).collect();
        order.sort_by_key(|&dim| strides[dim as usize]);
        let shape = self.shape.clone().with_layout(Layout::new(&order));
        let dense = shape.host_strides();
        let is_dense = (0..strides.len()).all(|it| shape.dims[it] == 1 || strides[it] == dense[it]);
        is_dense.then_some(shape)
    }

    pub fn has_strides(&self) -> bool {
        self.strides.is_some()
    }

    pub fn is_strided_on_device(&self) -> bool {
        self.has_strides() && self.place.is_some_and(|place| place != Place::Host)
    }

    /// The bytes that have any bit of no element: among tiles, or at the end of a packed array.
    pub fn padding(&self) -> Option<Range<usize>> {
        let bits = self.bounds().volume() as u128 * self.shape.element_bits() as u128;
        let start = if self.shape.layout.tiles.is_empty() { (bits / 8) as usize } else { 0 };
        (self.strides.is_none() && bits < 8 * self.span.end as u128).then_some(start..self.span.end)
    }

    /// Whether the two hold the same box in the same bytes, padding included.
    pub fn is_like(&self, other: &Form) -> bool {
        let are_laid_out = self.strides.is_none() && other.strides.is_none();
        are_laid_out && (&self.shape, &self.origin) == (&other.shape, &other.origin)
    }

    pub fn within(&self, indices: &[i64]) -> Dims {
        indices.iter().zip(&self.origin).map(|(index, start)| index - start).collect()
    }
}

fn zeros(shape: &ArrayShape) -> Result<Dims> {
    shape.validate()?;
    ensure!(!shape.is_dynamic(), InvalidArgument, "a view cannot have the dynamic shape {shape}");
    Ok(Dims::from_elem(0, shape.rank()))
}

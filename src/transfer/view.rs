//! A view: where one box of an array lies in memory, and in what form.

use super::array::ArrayTransfer;
use super::{HostArray, tiling};
use crate::backend::Place;
use crate::buffer::RawBuffer;
use crate::error::{Result, ensure};
use crate::host_ops::Direction;
use crate::shape::{ArrayShape, Dims};

/// One shard of an array, or all of it. A list of views is a *sharded view*.
#[derive(Clone, Debug)]
pub struct View {
    pub(super) raw: RawBuffer,
    pub(super) shape: ArrayShape,
    origin: Dims,
    /// The offset of the first element, and the strides in bytes. Without them, the layout counts.
    strided: Option<(usize, Dims)>,
}

/// A box, by the indices of the whole array.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Bounds {
    pub origin: Dims,
    pub extent: Dims,
}

impl View {
    /// The static array `shape` in its device layout, at the start of `raw`.
    pub fn new(raw: &RawBuffer, shape: &ArrayShape) -> Result<View> {
        check_static(shape)?;
        tiling::check_transferable(shape)?;
        let shape = shape.clone().packed();
        let (raw, origin) = (raw.holding(&shape, shape.data_size()?)?, zeros(&shape));
        Ok(View { raw, shape, origin, strided: None })
    }

    /// An array in host memory whose first element is `offset` bytes into `raw`. The strides may be
    /// negative, unaligned or, for a source, 0. A sub-byte element takes a byte.
    pub fn strided(
        raw: &RawBuffer,
        shape: &ArrayShape,
        offset: usize,
        byte_strides: &[i64],
    ) -> Result<View> {
        check_static(shape)?;
        let space = raw.space();
        ensure!(
            space.place() == Place::Host && raw.address().is_some(),
            InvalidArgument,
            "a view with strides needs host memory that exists, not {space}"
        );
        let shape = ArrayShape::new(shape.element_type, &shape.dims);
        let (origin, strided) = (zeros(&shape), Some((offset, Dims::from_slice(byte_strides))));
        let view = View { raw: raw.clone(), shape, origin, strided };
        let whole = view.host_array(&view.origin).expect("it has strides");
        whole.locate(&view.shape, Direction::ToDevice).map(|_| view)
    }

    /// Puts the view's first element at these indices of the whole array, instead of at zero.
    pub fn at(self, origin: &[i64]) -> Result<View> {
        let fits = |(start, size): (&i64, &i64)| *start >= 0 && start.checked_add(*size).is_some();
        ensure!(
            origin.len() == self.shape.rank() && origin.iter().zip(&self.shape.dims).all(fits),
            InvalidArgument,
            "{} cannot start at {origin:?}",
            self.shape
        );
        Ok(View { origin: Dims::from_slice(origin), ..self })
    }

    pub(crate) fn bounds(&self) -> Bounds {
        Bounds { origin: self.origin.clone(), extent: self.shape.dims.clone() }
    }

    /// Its shape, with the width that its elements have here.
    pub(crate) fn shape_in_memory(&self) -> ArrayShape {
        let mut shape = self.shape.clone();
        shape.layout.element_bits = shape.element_bits() as i64;
        shape
    }

    /// Its memory, the bit of its first element there, and its strides in bits.
    pub(crate) fn in_bits(&self) -> Result<(RawBuffer, i64, Dims)> {
        ensure!(self.shape.layout.tiles.is_empty(), Unimplemented, "{} has tiles", self.shape);
        let (offset, strides, bits) = match &self.strided {
            Some((offset, strides)) => (*offset, strides.clone(), 8),
            None if self.shape.element_bits() >= 8 => (0, self.shape.host_strides(), 8),
            None => (0, self.shape.host_strides(), self.shape.element_bits() as i64),
        };
        let strides = strides.iter().map(|stride| stride.saturating_mul(bits)).collect();
        Ok((self.raw.clone(), 8 * offset as i64, strides))
    }

    pub(super) fn bytes_of(&self, bounds: &Bounds) -> usize {
        (bounds.volume() as u128 * self.shape.element_bits() as u128).div_ceil(8) as usize
    }

    /// The bytes that have any bit of no element: among tiles, or at the end of a packed array.
    pub(super) fn padding(&self) -> Result<Option<RawBuffer>> {
        let bits = self.bounds().volume() as u128 * self.shape.element_bits() as u128;
        let start = if self.shape.layout.tiles.is_empty() { (bits / 8) as usize } else { 0 };
        let has_padding = self.strided.is_none() && bits < 8 * self.raw.len() as u128;
        has_padding.then(|| self.raw.slice(start, self.raw.len() - start)).transpose()
    }

    /// Whether the two hold the same box in the same bytes.
    pub(super) fn has_form_of(&self, other: &View) -> bool {
        let form = |view: &View| (view.shape.element_type, view.shape.element_bits());
        let (ours, theirs) = (&self.shape.layout, &other.shape.layout);
        self.strided.is_none()
            && other.strided.is_none()
            && (form(self), self.bounds()) == (form(other), other.bounds())
            && (&ours.minor_to_major, &ours.tiles) == (&theirs.minor_to_major, &theirs.tiles)
    }

    /// Plans the move of a box to `dst` in one pass, if one side can pass for a host array and the
    /// other has a device layout.
    pub(super) fn transfer_to(&self, dst: &View, bounds: &Bounds) -> Option<Result<ArrayTransfer>> {
        let plan = |host: &View, device: &View, direction| {
            let array = host.host_array(&bounds.origin).filter(|_| device.strided.is_none())?;
            let on_host = ArrayShape::new(host.shape.element_type, &bounds.extent);
            let origin = device.within(&bounds.origin);
            let planned = ArrayTransfer::plan(
                &device.raw,
                &device.shape,
                &origin,
                &on_host,
                &array,
                direction,
            );
            Some(planned.map(|transfer| transfer.holding(&host.raw)))
        };
        let size = dst.shape.element_type.host_bytes() as i64;
        let strides = dst.strided.iter().flat_map(|(_, strides)| strides);
        let can_cast = strides.into_iter().all(|stride| stride % size == 0);
        let can_read = can_cast || self.shape.element_type == dst.shape.element_type;
        plan(self, dst, Direction::ToDevice)
            .or_else(|| can_read.then(|| plan(dst, self, Direction::ToHost))?)
    }

    /// The elements from `origin` on, if strides in host memory can describe them.
    fn host_array(&self, origin: &[i64]) -> Option<HostArray> {
        let is_plain = self.shape.layout.tiles.is_empty() && self.shape.element_bits() >= 8;
        let start = self.raw.host_pointer().filter(|_| is_plain)?;
        let (offset, strides) =
            self.strided.clone().unwrap_or_else(|| (0, self.shape.host_strides()));
        let skipped: i64 = self.within(origin).iter().zip(&strides).map(|(at, by)| at * by).sum();
        // SAFETY: the transfer holds the raw buffer, and stays within it.
        let array = unsafe { HostArray::new(start, self.raw.len()) };
        Some(array.with_offset(offset.wrapping_add_signed(skipped as isize)).with_strides(&strides))
    }

    fn within(&self, indices: &[i64]) -> Dims {
        indices.iter().zip(&self.origin).map(|(index, start)| index - start).collect()
    }
}

fn check_static(shape: &ArrayShape) -> Result {
    shape.validate()?;
    ensure!(!shape.is_dynamic(), InvalidArgument, "a view cannot have the dynamic shape {shape}");
    Ok(())
}

fn zeros(shape: &ArrayShape) -> Dims {
    Dims::from_elem(0, shape.rank())
}

impl Bounds {
    pub fn volume(&self) -> usize {
        self.extent.iter().fold(1, |volume, &size| volume.saturating_mul(size as usize))
    }

    /// The elements that both have, if there are any.
    pub fn intersect(&self, other: &Bounds) -> Option<Bounds> {
        let mut shared = Bounds { origin: Dims::new(), extent: Dims::new() };
        for dim in 0..self.origin.len() {
            let start = self.origin[dim].max(other.origin[dim]);
            let end = |it: &Bounds| it.origin[dim] + it.extent[dim];
            shared.origin.push(start);
            shared.extent.push(Some(end(self).min(end(other)) - start).filter(|&size| size > 0)?);
        }
        Some(shared)
    }

    /// Cuts the box in two. It prefers a major dimension of `minor_to_major`, which keeps long runs,
    /// but not a short one, whose halves would each read every line of a transposed source.
    pub fn halve(self, minor_to_major: &[i64]) -> [Bounds; 2] {
        const LONG: i64 = 256;
        let dims = minor_to_major.iter().map(|&dim| dim as usize);
        let dim =
            dims.max_by_key(|&dim| self.extent[dim].min(LONG)).expect("a scalar is never cut");
        let size = self.extent[dim];
        let half = if size >= LONG { size / 2 / 64 * 64 } else { size / 2 };
        let [mut first, mut second] = [self.clone(), self];
        (first.extent[dim], second.extent[dim]) = (half, size - half);
        second.origin[dim] += half;
        [first, second]
    }
}

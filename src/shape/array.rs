//! The shape of one array, and its sizes.

use super::{ArrayShape, Dims, ElementType, Layout, MAX_RANK};
use crate::error::{Result, ensure, error};

impl ArrayShape {
    /// The size of the dimension `?`, which is dynamic and has no bound.
    pub const UNBOUNDED: i64 = i64::MIN;

    /// A static row-major array.
    pub fn new(element_type: ElementType, dims: &[i64]) -> ArrayShape {
        let layout = Layout::row_major(dims.len());
        ArrayShape { element_type, dims: Dims::from_slice(dims), dynamic_mask: 0, layout }
    }

    /// The same array in another layout.
    pub fn with_layout(self, layout: Layout) -> ArrayShape {
        ArrayShape { layout, ..self }
    }

    /// The static array that this one is when its dimensions have the sizes `dims`.
    pub fn with_static_dims(&self, dims: &[i64]) -> ArrayShape {
        ArrayShape { dims: Dims::from_slice(dims), dynamic_mask: 0, ..self.clone() }
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// Whether any dimension is dynamic.
    pub fn is_dynamic(&self) -> bool {
        self.dynamic_mask != 0
    }

    /// Whether dimension `dim` is dynamic.
    pub fn is_dynamic_dim(&self, dim: usize) -> bool {
        dim < MAX_RANK && self.dynamic_mask >> dim & 1 == 1
    }

    /// The bits that one element takes in this layout.
    pub fn element_bits(&self) -> usize {
        match self.layout.element_bits {
            0 => 8 * self.element_type.host_bytes(),
            bits => bits as usize,
        }
    }

    /// Refuses a rank past the limit. Callers check this before they read a list of that length.
    pub(crate) fn check_rank(rank: usize) -> Result {
        ensure!(rank <= MAX_RANK, InvalidArgument, "rank {rank} is past the limit of {MAX_RANK}");
        Ok(())
    }

    /// Checks that the array can exist in memory.
    pub fn validate(&self) -> Result {
        Self::check_rank(self.rank())?;
        let checked = self.validate_dims().and_then(|()| {
            self.layout.validate(self.element_type, self.rank())?;
            self.host_size()?;
            self.device_size()
        });
        checked.map(drop).map_err(|cause| cause.context(format_args!("shape {self}")))
    }

    fn validate_dims(&self) -> Result {
        for (dim, &size) in self.dims.iter().enumerate() {
            let dynamic = self.is_dynamic_dim(dim);
            let unbounded = dynamic && size == Self::UNBOUNDED;
            ensure!(!unbounded, InvalidArgument, "dimension {dim} has no bound");
            ensure!(size >= 0, InvalidArgument, "dimension {dim} is negative");
            ensure!(
                !self.is_dynamic() || i32::try_from(size).is_ok(),
                InvalidArgument,
                "dimension {dim} does not fit the 32-bit size slot of a dynamic array"
            );
        }
        let known = self.dynamic_mask.checked_shr(self.rank() as u32).unwrap_or(0) == 0;
        ensure!(known, InvalidArgument, "a dimension past the rank is marked dynamic");
        Ok(())
    }

    /// The number of elements, with dynamic dimensions at their bounds.
    pub fn element_count(&self) -> Result<usize> {
        product(self.dims.iter().map(|&size| usize::try_from(size).ok()))
    }

    /// The bytes of the dense host form, in which nothing is packed or tiled.
    pub fn host_size(&self) -> Result<usize> {
        product([Some(self.element_count()?), Some(self.element_type.host_bytes())])
    }

    /// The byte strides of the dense host form, in the order of `minor_to_major`.
    pub(crate) fn host_strides(&self) -> Dims {
        let mut strides = Dims::from_elem(0, self.rank());
        let mut stride = self.element_type.host_bytes() as i64;
        for &dim in &self.layout.minor_to_major {
            strides[dim as usize] = stride;
            // Only an empty array saturates, and its strides are never used.
            stride = stride.saturating_mul(self.dims[dim as usize]);
        }
        strides
    }

    /// The device bytes of the elements and of any tile padding.
    pub fn data_size(&self) -> Result<usize> {
        let bits = self.padded_element_count()? as u128 * self.element_bits() as u128;
        product([usize::try_from(bits.div_ceil(8)).ok()])
    }

    /// The device bytes in all: the data, then a 32-bit size for each dimension if any is dynamic.
    pub fn device_size(&self) -> Result<usize> {
        let slots = if self.is_dynamic() { size_of::<i32>() * self.rank() } else { 0 };
        let metadata = usize::try_from(self.layout.metadata_prefix).ok().map(|m| m.max(slots));
        let data = self.data_size()?;
        product([metadata.and_then(|metadata| metadata.checked_add(data))])
    }

    /// As in XLA, only the first tile pads.
    pub(crate) fn padded_element_count(&self) -> Result<usize> {
        let Some(tile) = self.layout.tiles.first() else { return self.element_count() };
        let order = &self.layout.minor_to_major;
        let size_at = |position: usize| match order.get(position) {
            Some(&dim) => usize::try_from(*self.dims.get(dim as usize)?).ok(),
            None => Some(1),
        };
        // From minor to major: (size, tile entry), after the merges that `*` asks for.
        let mut sizes: Vec<(Option<usize>, i64)> = Vec::new();
        for position in 0..order.len().max(tile.len()) {
            let entry = tile.iter().rev().nth(position).copied().unwrap_or(1);
            match sizes.last_mut() {
                Some((minor, _)) if entry == Layout::MERGE => {
                    *minor = product([*minor, size_at(position)]).ok();
                }
                _ => sizes.push((size_at(position), entry)),
            }
        }
        let round =
            |(size, to): (Option<usize>, i64)| size?.checked_next_multiple_of(to.max(1) as usize);
        let count = product(sizes.into_iter().map(round))?;
        product([round((Some(count), self.layout.tail_alignment))])
    }

    /// The shape with `E` set for a sub-byte type that does not state it.
    pub(crate) fn packed(mut self) -> ArrayShape {
        if self.element_type.is_packed() && self.layout.element_bits == 0 {
            self.layout.element_bits = self.element_type.bits() as i64;
        }
        self
    }

    /// Whether `dims` are sizes that this array can have: equal, or up to a dynamic bound.
    pub(crate) fn admits(&self, dims: &[i64]) -> bool {
        let fits = |(dim, (&size, &bound)): (usize, (&i64, &i64))| {
            size == bound || self.is_dynamic_dim(dim) && (0..bound).contains(&size)
        };
        dims.len() == self.rank() && dims.iter().zip(&self.dims).enumerate().all(fits)
    }
}

/// Multiplies factors, where `None` is one that overflowed already. A zero beats any overflow.
fn product(factors: impl IntoIterator<Item = Option<usize>>) -> Result<usize> {
    let mut total = Some(1usize);
    for factor in factors {
        if factor == Some(0) {
            return Ok(0);
        }
        total = total.zip(factor).and_then(|(total, factor)| total.checked_mul(factor));
    }
    let overflow = || error!(InvalidArgument, "the size overflows 64 bits");
    total.filter(|&total| total <= i64::MAX as usize).ok_or_else(overflow)
}

//! Describes where an array's elements are in host memory.

use std::ops::Range;

use crate::error::{Result, ensure, error};
use crate::host_ops::Direction;
use crate::shape::{ArrayShape, Dims, Shape};

/// The host side of an array transfer. Sub-byte types take one byte for each element.
#[derive(Clone, Debug)]
pub struct HostArray {
    /// The addresses that may be touched.
    storage: Range<usize>,
    /// The address of the element whose indices are all 0.
    first: usize,
    strides: Option<Dims>,
    is_null: bool,
}

/// A host array, checked against its dimensions.
pub(super) struct Located {
    pub first: usize,
    pub strides: Dims,
    /// From the lowest byte of any element to just past the highest.
    pub extent: Range<usize>,
}

impl HostArray {
    /// A dense array in the `size` bytes at `data`. A transfer that needs more is refused.
    ///
    /// # Safety
    /// Until the event of each transfer settles, the bytes stay valid: readable for a source, and
    /// for a destination writable and not otherwise used.
    pub unsafe fn new(data: *mut u8, size: usize) -> HostArray {
        let (first, is_null) = (data as usize, data.is_null());
        HostArray { storage: first..first.saturating_add(size), first, strides: None, is_null }
    }

    /// An array whose first element is at `first`, in storage of unknown size, as PJRT gives it.
    ///
    /// # Safety
    /// As for [`new`](Self::new), for the bytes of every element.
    pub(crate) unsafe fn unbounded(first: *mut u8, strides: Option<&[i64]>) -> HostArray {
        HostArray {
            storage: 0..isize::MAX as usize,
            first: first as usize,
            strides: strides.map(Dims::from_slice),
            is_null: first.is_null(),
        }
    }

    /// Puts the first element `offset` bytes into the storage.
    pub fn with_offset(self, offset: usize) -> HostArray {
        HostArray { first: self.storage.start.saturating_add(offset), ..self }
    }

    /// Gives each dimension a stride in bytes, which may be negative, unaligned or, for a source, 0.
    pub fn with_strides(self, strides: &[i64]) -> HostArray {
        HostArray { strides: Some(Dims::from_slice(strides)), ..self }
    }

    /// Refuses a literal of `shape` that has `given` host arrays, unless that is right.
    pub(crate) fn check_count(shape: &Shape, given: usize) -> Result {
        let needed = shape.arrays().count();
        ensure!(
            needed == given,
            InvalidArgument,
            "{shape} has {needed} arrays, but {given} host arrays were given"
        );
        Ok(())
    }

    pub(super) fn first(&self) -> *mut u8 {
        self.first as *mut u8
    }

    /// Checks that the static `array` fits. Without strides, its `minor_to_major` gives the order.
    pub(super) fn locate(&self, array: &ArrayShape, direction: Direction) -> Result<Located> {
        let strides = self.strides.clone().unwrap_or_else(|| array.host_strides());
        check_stride_count(array, &strides)?;
        if array.dims.contains(&0) {
            return Ok(Located { first: self.first, strides, extent: 0..0 });
        }
        let name = || array.to_string_without_layout();
        ensure!(!self.is_null, InvalidArgument, "the host data of {} is null", name());
        let repeats =
            array.dims.iter().zip(&strides).any(|(&size, &stride)| size > 1 && stride == 0);
        ensure!(
            !repeats || direction == Direction::ToDevice,
            InvalidArgument,
            "a destination cannot have a stride of 0"
        );
        let extent = self.extent(array, &strides).ok_or_else(|| {
            let (offset, size) = (self.first - self.storage.start, self.storage.len());
            error!(
                InvalidArgument,
                "{} with byte strides {strides:?} at offset {offset} does not fit {size} bytes of host memory",
                name()
            )
        })?;
        Ok(Located { first: self.first, strides, extent })
    }

    fn extent(&self, array: &ArrayShape, strides: &[i64]) -> Option<Range<usize>> {
        let (below, size) = Self::reach(array, strides).ok()?;
        let low = self.first.checked_sub(below)?;
        let high = low.checked_add(size)?;
        (self.storage.start <= low && high <= self.storage.end).then_some(low..high)
    }

    /// How many bytes of the static `array` lie below its first element, and how many it spans.
    pub(crate) fn reach(array: &ArrayShape, strides: &[i64]) -> Result<(usize, usize)> {
        check_stride_count(array, strides)?;
        if array.dims.contains(&0) {
            return Ok((0, 0));
        }
        let add = |(below, size): (usize, usize), (&count, &stride): (&i64, &i64)| {
            let reach = usize::try_from((count - 1).checked_mul(stride)?.unsigned_abs()).ok()?;
            let size = size.checked_add(reach)?;
            Some((if stride < 0 { below + reach } else { below }, size))
        };
        let reach =
            array.dims.iter().zip(strides).try_fold((0, array.element_type.host_bytes()), add);
        reach
            .ok_or_else(|| error!(InvalidArgument, "the byte strides {strides:?} overflow 64 bits"))
    }
}

fn check_stride_count(array: &ArrayShape, strides: &[i64]) -> Result {
    let (rank, count) = (array.rank(), strides.len());
    ensure!(
        count == rank,
        InvalidArgument,
        "{count} byte strides were given for {rank} dimensions"
    );
    Ok(())
}

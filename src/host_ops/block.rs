//! The description of a strided box of elements that lies in both host and device memory.

use smallvec::SmallVec;

use super::vector::LINE;

/// Shorter rows lose more to a second block than they gain from its alignment.
const MIN_ALIGNED_ROW: usize = 32 * LINE;

/// Which way a relayout moves its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Reads the host form and writes the device form.
    ToDevice,
    /// Reads the device form and writes the host form.
    ToHost,
}

/// One dimension of a [`Block`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// The number of elements.
    pub len: usize,
    /// Bytes between neighbours on the host. It may be negative or unaligned, and zero where the host is only read.
    pub host_stride: isize,
    /// Elements between neighbours on the device.
    pub device_stride: usize,
}

/// A strided box of any rank, with its axes in any order.
///
/// Device strides are positive and nested: once sorted, each is at least the span of those inside it. Gaps are left
/// untouched. Below 8 bits the host holds one element a byte, and the device is packed with element 0 in the low bits.
#[derive(Clone, Debug)]
pub struct Block {
    /// The dimensions.
    pub axes: SmallVec<[Axis; 6]>,
    /// Where the first element lies on the host, in bytes.
    pub host_offset: isize,
    /// Where the first element lies on the device, in elements.
    pub device_offset: usize,
}

impl Block {
    /// The number of elements.
    pub(crate) fn volume(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product()
    }

    /// Takes off the start of each host row, so that the rest begins on a cache line, and returns that start.
    ///
    /// A transposition whose tiles straddle lines visits each of those twice. This does nothing unless the block is
    /// one, and its rows are long and all equally far from a line.
    pub(crate) fn align_host_rows(&mut self, host: usize, element_size: usize) -> Option<Block> {
        let along = self.axes.iter().position(|axis| axis.host_stride == element_size as isize)?;
        let row = self.axes[along];
        let lead = host.wrapping_add_signed(self.host_offset).wrapping_neg() % LINE;
        let mut others = self.axes.iter().enumerate().filter(|&(i, _)| i != along);
        let gains = row.device_stride > 1
            && row.len * element_size >= MIN_ALIGNED_ROW
            && lead != 0
            && lead.is_multiple_of(element_size)
            && others.all(|(_, axis)| axis.host_stride % LINE as isize == 0);
        gains.then(|| {
            let (mut start, count) = (self.clone(), lead / element_size);
            start.axes[along].len = count;
            self.axes[along].len -= count;
            self.host_offset += lead as isize;
            self.device_offset += count * row.device_stride;
            start
        })
    }
}

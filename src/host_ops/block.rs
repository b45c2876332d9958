//! The description of a strided box of elements that lies in both host and device memory.

use smallvec::SmallVec;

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

//! Plans the move of a strided box between its host and device forms.

use super::block::{Block, Direction};
use super::bytes::Stores;
use super::scalar;

/// A plan that moves one [`Block`], cut into independent parts.
#[derive(Clone, Debug)]
pub struct Relayout {
    direction: Direction,
    element_bits: usize,
    block: Block,
}

impl Relayout {
    /// Plans the move of elements of 1, 2, 4, 8, 16, 32, 64 or 128 bits.
    pub fn new(
        direction: Direction,
        element_bits: usize,
        block: &Block,
        _stores: Stores,
    ) -> Relayout {
        Relayout { direction, element_bits, block: block.clone() }
    }

    /// The number of parts, which may run on any threads in any order. An empty block has none.
    pub fn parts(&self) -> usize {
        usize::from(self.block.axes.iter().all(|axis| axis.len > 0))
    }

    /// Moves one part.
    ///
    /// # Safety
    /// `part` is below [`parts`](Self::parts). Every element of the block lies in valid memory, counted from `host`
    /// and from `device`, and the two sides do not overlap.
    pub unsafe fn run_part(&self, _part: usize, host: *mut u8, device: *mut u8) {
        let Block { axes, host_offset, device_offset } = &self.block;
        let host = host.wrapping_offset(*host_offset);
        // SAFETY: the caller's promise.
        unsafe {
            scalar::relayout(self.direction, self.element_bits, axes, host, device, *device_offset)
        }
    }
}

//! One counted allocation.

use std::sync::Arc;

use super::{ALIGNMENT, Allocator, MemorySpace};
use crate::error::Result;

/// Bytes from an allocator, which go back to it on drop.
pub struct Allocation {
    pub address: usize,
    size: usize,
    allocator: Arc<dyn Allocator>,
    space: MemorySpace,
}

impl Allocation {
    pub fn new(
        space: &MemorySpace,
        size: usize,
        allocator: Arc<dyn Allocator>,
    ) -> Result<Allocation> {
        // Even an empty array has an address of its own, as in XLA.
        let address = allocator.allocate(size.max(1), ALIGNMENT).map_err(|cause| {
            let stats = space.stats();
            let cached = stats.pool.map_or(0, |pool| pool.free_bytes);
            let in_use = stats.bytes_in_use;
            cause.context(format_args!(
                "cannot allocate {size} bytes in {space}, with {in_use} bytes in use and {cached} cached"
            ))
        })?;
        space.counters().add(size);
        Ok(Allocation { address, size, allocator, space: space.clone() })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.space.counters().remove(self.size);
        // SAFETY: all work holds the memory that owns this allocation, so none is left.
        unsafe { self.allocator.free(self.address, self.size.max(1)) };
    }
}

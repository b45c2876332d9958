//! Memory that is promised now and allocated later.

use std::sync::Arc;

use super::RawBuffer;
use crate::error::{Error, Result, ensure};
use crate::event::Promise;
use crate::memory::{Access, Allocation, Allocator, MemorySpace, Supplied};

/// The right to supply the memory of a raw buffer, once. Copies queue until then.
///
/// If it is dropped, fails to allocate, or outlives its client, those copies fail.
pub struct DelayedMemory {
    memory: Arc<Allocation>,
    allocated: Promise,
}

impl RawBuffer {
    /// A raw buffer of `size` bytes whose memory does not exist yet.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn delayed(space: &MemorySpace, size: usize) -> Result<(RawBuffer, DelayedMemory)> {
        RawBuffer::delayed_with(space, size, Access::ReadWrite)
    }

    pub(crate) fn delayed_with(
        space: &MemorySpace,
        size: usize,
        access: Access,
    ) -> Result<(RawBuffer, DelayedMemory)> {
        space.check_usable()?;
        let allocated = space.scope().promise();
        let memory = Allocation::delayed(space, size, access, allocated.event())?;
        Ok((RawBuffer::whole(memory.clone()), DelayedMemory { memory, allocated }))
    }
}

impl DelayedMemory {
    /// Allocates the memory from its space.
    pub fn allocate(self) -> Result {
        let allocator = self.memory.space.allocator().clone();
        self.settle(|memory| memory.allocate_now(allocator))
    }

    /// Allocates the memory from `allocator`.
    pub fn allocate_with(self, allocator: Arc<dyn Allocator>) -> Result {
        self.settle(|memory| memory.allocate_now(Arc::new(Supplied(allocator))))
    }

    /// Makes the buffer an alias of `source`, as soon as that memory exists.
    pub fn share(mut self, source: RawBuffer) -> Result {
        if let Err(error) = self.check_shareable(&source) {
            return self.settle(|_| Err(error));
        }
        if source.address().is_some() {
            // The source exists, so the wait is at most for a stream's work, which ends by itself.
            self.allocated = self.allocated.uncancellable();
        }
        source.allocation_event().clone().then(move |allocated| {
            let _ = self.settle(|memory| {
                allocated?;
                // SAFETY: the source has this size, place and access, and its root is kept.
                unsafe {
                    memory.back_with(source.allocated_address().value, || source.memory.root())
                }
            });
        });
        Ok(())
    }

    /// Backs the buffer with the bytes at `address`, or fails it. `owner` is dropped once they are
    /// no longer needed.
    ///
    /// # Safety
    /// The bytes suit the buffer's size, place and access for as long as `owner` lives.
    pub(crate) unsafe fn wrap(self, address: Result<usize>, owner: impl Send + Sync + 'static) {
        // SAFETY: as the caller promised.
        let _ = self.settle(|memory| unsafe { memory.back_with(address?, || owner) });
    }

    /// Fails the memory, and with it all work that waits for it.
    pub fn fail(self, error: Error) {
        let _ = self.settle(|_| Err(error));
    }

    fn check_shareable(&self, source: &RawBuffer) -> Result {
        let Allocation { size, space, .. } = &*self.memory;
        space.check_usable()?;
        source.check_write(0, 0)?;
        ensure!(
            !Arc::ptr_eq(&source.memory, &self.memory),
            InvalidArgument,
            "a buffer cannot alias itself"
        );
        ensure!(
            source.len() == *size && source.space().place() == space.place(),
            InvalidArgument,
            "{size} bytes in {space} cannot alias {} bytes in {}",
            source.len(),
            source.space()
        );
        Ok(())
    }

    fn settle(self, supply: impl FnOnce(&Allocation) -> Result) -> Result {
        // The event has a result already if the client was destroyed.
        let result = self.allocated.event().poll().unwrap_or_else(|| supply(&self.memory));
        drop(self.memory);
        self.allocated.set(result.clone());
        result
    }
}

//! An allocation: memory in a space, whoever owns it and whenever it comes to exist.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use super::{ALIGNMENT, Allocator, Keeper, MemorySpace};
use crate::backend::Address;
use crate::error::{Error, Result, ensure};
use crate::event::{Event, Promise};
use crate::os::headroom;
use crate::os::sync::Mutex;

/// What may be done to memory that the library did not allocate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Writes are refused.
    ReadOnly,
    /// Reads and writes are allowed.
    ReadWrite,
}

pub struct Allocation {
    pub space: MemorySpace,
    pub size: usize,
    pub access: Access,
    /// Succeeds once the memory exists.
    pub allocated: Event,
    backing: OnceLock<Backing>,
    released: OnceLock<Promise>,
    /// The end of the latest blocking read or write, behind which the next one takes its turn.
    pub last_turn: Mutex<Event>,
    pub keeper: OnceLock<Arc<dyn Keeper>>,
}

struct Backing {
    address: usize,
    owner: Owner,
}

enum Owner {
    /// The memory is counted in its space, and goes back to this allocator.
    Allocator(Arc<dyn Allocator>),
    /// Dropping this releases the memory.
    Other(Box<dyn Any + Send + Sync>),
}

impl Allocation {
    /// Memory whose size is known, and which exists once `allocated` succeeds.
    pub fn delayed(
        space: &MemorySpace,
        size: usize,
        access: Access,
        allocated: Event,
    ) -> Result<Arc<Allocation>> {
        space.check_usable()?;
        headroom::claim(headroom::OPERATION)?;
        Ok(Arc::new(Allocation {
            space: space.clone(),
            size,
            access,
            allocated,
            backing: OnceLock::new(),
            released: OnceLock::new(),
            last_turn: Mutex::new(Event::ready()),
            keeper: OnceLock::new(),
        }))
    }

    /// Memory that is bare even in guard mode: this is what guard bands are made of.
    pub fn allocate_unguarded(
        space: &MemorySpace,
        size: usize,
        allocator: Arc<dyn Allocator>,
    ) -> Result<Arc<Allocation>> {
        let memory = Allocation::delayed(space, size, Access::ReadWrite, Event::ready())?;
        memory.back_with_allocation(allocator).map(|()| memory)
    }

    pub fn back_with_allocation(&self, allocator: Arc<dyn Allocator>) -> Result {
        if self.size < self.space.backend().pooling_threshold() {
            // It comes from the same heap as the bookkeeping.
            headroom::claim(self.size)?;
        }
        // Even an empty array has an address of its own, as in XLA.
        let address = self.space.scope().run(|| allocator.allocate(self.size.max(1), ALIGNMENT));
        let address = address.map_err(|cause| self.not_allocated(cause))?;
        self.space.counters().add(self.size);
        self.backing.get_or_init(|| Backing { address, owner: Owner::Allocator(allocator) });
        Ok(())
    }

    fn not_allocated(&self, cause: Error) -> Error {
        if cause.is_panic() {
            return cause;
        }
        let (size, space, stats) = (self.size, &self.space, self.space.stats());
        let (in_use, cached) = (stats.bytes_in_use, stats.pool.map_or(0, |pool| pool.free_bytes));
        cause.context(format_args!(
            "cannot allocate {size} bytes in {space}, with {in_use} bytes in use and {cached} cached"
        ))
    }

    pub fn owner<O: Any>(&self) -> Option<&O> {
        match &self.backing.get()?.owner {
            Owner::Allocator(_) => None,
            Owner::Other(owner) => owner.downcast_ref(),
        }
    }

    /// Backs delayed memory with the bytes at `address`. `owner` is called only on success, and
    /// what it returns is dropped at the last release.
    ///
    /// # Safety
    /// `size` bytes at `address` lie in the space's place, and allow `access` until then.
    pub unsafe fn back_with<O: Any + Send + Sync>(
        &self,
        address: usize,
        owner: impl FnOnce() -> O,
    ) -> Result {
        let size = self.size;
        ensure!(address != 0 || size == 0, InvalidArgument, "the pointer to {size} bytes is null");
        ensure!(
            address.checked_add(size).is_some(),
            InvalidArgument,
            "{size} bytes at {address:#x} run past the end of the address space"
        );
        self.backing.get_or_init(|| Backing { address, owner: Owner::Other(Box::new(owner())) });
        Ok(())
    }

    /// What to keep in order to share this memory: the allocation that it shares itself, if any, so
    /// that no chain of owners forms.
    pub fn root(self: &Arc<Self>) -> Arc<Allocation> {
        self.owner().unwrap_or(self).clone()
    }

    /// The event that succeeds when this is dropped.
    pub fn release_event(&self) -> Event {
        self.released.get_or_init(Promise::internal).event()
    }

    /// The address of the first byte, once the memory exists.
    #[inline]
    pub fn address(&self) -> Option<Address> {
        Some(Address { place: self.space.place(), value: self.backing.get()?.address })
    }

    /// The address for work that has waited for `allocated`.
    pub fn allocated_address(&self) -> Address {
        self.address().expect("memory exists once its allocation event has succeeded")
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.space.is_inherited() {
            std::mem::forget(self.backing.take());
        }
        if let Some(Backing { address, owner: Owner::Allocator(allocator) }) = self.backing.take() {
            self.space.counters().remove(self.size);
            // SAFETY: the address came from this allocator. All work holds the memory, so none is left.
            unsafe { allocator.free(address, self.size.max(1)) };
        }
        self.released.take().into_iter().for_each(|released| released.set(Ok(())));
    }
}

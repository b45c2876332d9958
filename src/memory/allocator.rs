//! The allocator interface, and the allocators that only pass requests on.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::PoolStats;
use crate::backend::{Backend, Supply};
use crate::error::{Result, ensure, error};
use crate::event::callbacks;
use crate::os::sync::AtomicUsize;

/// The alignment of all memory that the library allocates, and what XLA needs to share it.
pub const ALIGNMENT: usize = 64;

/// A source of memory for a memory space.
///
/// # Safety
/// Each address must be that of `size` initialised bytes in the space's [`Place`](crate::backend::Place),
/// which nothing else uses until they are freed.
pub unsafe trait Allocator: Send + Sync {
    /// Returns the address of `size` bytes, never 0, at a multiple of `alignment`.
    fn allocate(&self, size: usize, alignment: usize) -> Result<usize>;

    /// Takes back one allocation.
    ///
    /// # Safety
    /// The arguments are those of one `allocate`, and nothing uses the memory any more.
    unsafe fn free(&self, address: usize, size: usize);

    /// Gives cached memory back to the system, and returns how many bytes that was.
    fn trim(&self) -> usize {
        0
    }

    /// The state of the cache, if the allocator has one.
    fn pool_stats(&self) -> Option<PoolStats> {
        None
    }
}

/// Asks the back end every time.
pub struct Direct {
    pub backend: Arc<dyn Backend>,
    pub supply: Supply,
}

// SAFETY: a back end hands out fresh memory of the supply that it is asked for.
unsafe impl Allocator for Direct {
    fn allocate(&self, size: usize, _: usize) -> Result<usize> {
        self.backend.allocate(self.supply, size)
    }

    unsafe fn free(&self, address: usize, size: usize) {
        // SAFETY: the contract is the same.
        unsafe { self.backend.free(self.supply, address, size) }
    }

    fn trim(&self) -> usize {
        self.backend.trim()
    }
}

/// Keeps the bytes that are out at once within a limit.
pub struct Limited<A> {
    source: A,
    limit: usize,
    taken: AtomicUsize,
}

impl<A> Limited<A> {
    pub fn new(source: A, limit: usize) -> Limited<A> {
        Limited { source, limit, taken: AtomicUsize::new(0) }
    }
}

// SAFETY: the addresses are those of the source.
unsafe impl<A: Allocator> Allocator for Limited<A> {
    fn allocate(&self, size: usize, alignment: usize) -> Result<usize> {
        let add = |taken: usize| taken.checked_add(size).filter(|&total| total <= self.limit);
        ensure!(
            self.taken.fetch_update(Relaxed, Relaxed, add).is_ok(),
            ResourceExhausted,
            "that would pass the limit of {} bytes",
            self.limit
        );
        self.source.allocate(size, alignment).inspect_err(|_| {
            self.taken.fetch_sub(size, Relaxed);
        })
    }

    unsafe fn free(&self, address: usize, size: usize) {
        // SAFETY: the contract is the same.
        unsafe { self.source.free(address, size) };
        self.taken.fetch_sub(size, Relaxed);
    }

    fn trim(&self) -> usize {
        self.source.trim()
    }
}

/// A user's allocator, whose answers are checked and whose code is kept off our copy threads.
pub struct Supplied(pub Arc<dyn Allocator>);

// SAFETY: the addresses are those of the allocator inside.
unsafe impl Allocator for Supplied {
    fn allocate(&self, size: usize, alignment: usize) -> Result<usize> {
        let address = self.0.allocate(size, alignment)?;
        ensure!(address != 0, ResourceExhausted, "the supplied allocator has no {size} bytes");
        if address % alignment == 0 {
            return Ok(address);
        }
        // SAFETY: it was just allocated, and nobody has seen it.
        unsafe { self.0.free(address, size) };
        Err(error!(
            InvalidArgument,
            "the supplied allocator returned {address:#x}, which is not aligned to {alignment}"
        ))
    }

    unsafe fn free(&self, address: usize, size: usize) {
        let allocator = self.0.clone();
        // SAFETY: the caller's promise still holds later on.
        callbacks::release(move || unsafe { allocator.free(address, size) });
    }

    fn trim(&self) -> usize {
        self.0.trim()
    }

    fn pool_stats(&self) -> Option<PoolStats> {
        self.0.pool_stats()
    }
}

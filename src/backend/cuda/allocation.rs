//! Device memory from the driver: plain, or from a stream-ordered pool.

use std::ptr;
use std::sync::Arc;

use super::context::{Context, Stream};
use super::driver::{DriverResult, cu};
use super::frees;
use crate::sys::cuda::*;

pub fn allocate(context: &Context, size: usize) -> DriverResult<usize> {
    let (_entered, mut address) = (context.enter()?, 0);
    // SAFETY: it only hands out memory.
    frees::with_room(|| unsafe { cu!(cuMemAlloc_v2(&mut address, size)) })?;
    Ok(address as usize)
}

/// # Safety
/// `address` came from [`allocate`], and all work on it has ended.
pub unsafe fn free(context: &Arc<Context>, address: usize) {
    let context = context.clone();
    // SAFETY: as the caller promised.
    frees::run(move || context.release(|| unsafe { cu!(cuMemFree_v2(address as CUdeviceptr)) }));
}

/// Device memory for the back end's own use.
pub struct Scratch {
    pub address: usize,
    context: Arc<Context>,
}

impl Scratch {
    pub fn new(context: &Arc<Context>, size: usize) -> DriverResult<Scratch> {
        Ok(Scratch { address: allocate(context, size)?, context: context.clone() })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // SAFETY: all work holds the engine that owns this, so none is left.
        unsafe { free(&self.context, self.address) };
    }
}

/// A pool of the driver's, but our own: the default one's settings belong to the host program.
pub struct OrderedPool {
    raw: usize,
    /// Carries only allocations and frees, so waiting for it never waits for a copy.
    stream: Stream,
}

impl OrderedPool {
    /// The pool keeps up to `cache_bytes` of freed memory.
    pub fn new(context: &Arc<Context>, cache_bytes: usize) -> DriverResult<OrderedPool> {
        let _entered = context.enter()?;
        let properties = CUmemPoolProps {
            allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: CUmemLocation {
                type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                id: context.ordinal as i32,
            },
            win32SecurityAttributes: ptr::null_mut(),
            reserved: [0; 64],
        };
        let (stream, mut raw, mut threshold) =
            (Stream::new(context)?, ptr::null_mut(), cache_bytes as u64);
        // SAFETY: the properties are whole, `drop` destroys the pool, and the attribute is 64 bits.
        unsafe {
            cu!(cuMemPoolCreate(&mut raw, &properties))?;
            let pool = OrderedPool { raw: raw as usize, stream };
            cu!(cuMemPoolSetAttribute(
                raw,
                CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                (&raw mut threshold).cast()
            ))?;
            Ok(pool)
        }
    }

    /// Waits for the allocation, so that the memory is valid in every stream, the caller's included.
    pub fn allocate(&self, size: usize) -> DriverResult<usize> {
        let (_entered, mut address) = (self.stream.context().enter()?, 0);
        // SAFETY: the pool and the stream are live.
        unsafe { cu!(cuMemAllocFromPoolAsync(&mut address, size, self.raw(), self.stream.raw())) }?;
        let address = address as usize;
        // SAFETY: nobody has seen the memory.
        self.stream.synchronize().map(|()| address).inspect_err(|_| unsafe { self.free(address) })
    }

    /// # Safety
    /// `address` came from [`allocate`](Self::allocate), and all work on it has ended.
    pub unsafe fn free(&self, address: usize) {
        // SAFETY: as the caller promised.
        self.stream
            .context()
            .release(|| unsafe { cu!(cuMemFreeAsync(address as CUdeviceptr, self.stream.raw())) });
    }

    /// Gives back what is cached, and returns how many bytes that was.
    pub fn trim(&self) -> DriverResult<usize> {
        let _entered = self.stream.context().enter()?;
        let before = self.reserved_bytes()?;
        self.stream.synchronize()?;
        // SAFETY: the pool is live.
        unsafe { cu!(cuMemPoolTrimTo(self.raw(), 0)) }?;
        Ok(before.saturating_sub(self.reserved_bytes()?))
    }

    fn reserved_bytes(&self) -> DriverResult<usize> {
        let (attribute, mut bytes) =
            (CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, 0u64);
        // SAFETY: the pool is live, and the attribute is 64 bits.
        unsafe { cu!(cuMemPoolGetAttribute(self.raw(), attribute, (&raw mut bytes).cast())) }
            .map(|()| bytes as usize)
    }

    fn raw(&self) -> CUmemoryPool {
        self.raw as CUmemoryPool
    }
}

impl Drop for OrderedPool {
    fn drop(&mut self) {
        self.stream.drain();
        // SAFETY: the pool is ours, and all its memory has been freed.
        self.stream.context().release(|| unsafe { cu!(cuMemPoolDestroy(self.raw())) });
    }
}

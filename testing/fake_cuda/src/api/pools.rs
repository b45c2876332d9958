//! Stream-ordered allocation.

use std::ffi::c_void;

use cudarc::driver::sys::CUmemPool_attribute::*;
use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::*;

use super::allocations::free_bytes;
use super::{array, not_modelled, out};
use crate::call::Call;
use crate::driver::new_handle;
use crate::failure::{Outcome, broken, fail_if, require};
use crate::memory::{Allocation, Kind, Pool};
use crate::work::Work;

export!(
    #[class(Initialised)]
    fn cuMemPoolCreate(
        call: &mut Call,
        pool: *mut CUmemoryPool,
        properties: *const CUmemPoolProps,
    ) -> Outcome {
        let properties = &array(properties, 1)?[0];
        require!(
            properties.allocType == CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED
                && properties.reserved == [0; 64],
            "a pool's type must be PINNED and its reserved bytes 0"
        );
        let (handle, device) = (new_handle(), device_at(call, properties.location)?);
        *out(pool)? = handle as CUmemoryPool;
        call.memory.pools.retain(|_, pool| !pool.destroyed || pool.used + pool.freeing > 0);
        call.memory.pools.insert(handle, Pool { device, ..Pool::default() });
        Ok(())
    }

    #[class(Release)]
    fn cuMemPoolDestroy(call: &mut Call, pool: CUmemoryPool) -> Outcome {
        pool_of(call, pool)?.destroyed = true;
        Ok(())
    }

    #[class(Initialised)]
    fn cuMemPoolSetAttribute(
        call: &mut Call,
        pool: CUmemoryPool,
        attribute: CUmemPool_attribute,
        value: *mut c_void,
    ) -> Outcome {
        if attribute != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD {
            return Err(not_modelled(attribute));
        }
        pool_of(call, pool)?.threshold = array(value.cast::<usize>(), 1)?[0];
        Ok(())
    }

    #[class(Initialised)]
    fn cuMemPoolGetAttribute(
        call: &mut Call,
        pool: CUmemoryPool,
        attribute: CUmemPool_attribute,
        value: *mut c_void,
    ) -> Outcome {
        let pool = pool_of(call, pool)?;
        *out(value.cast())? = match attribute {
            CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => pool.threshold,
            CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT => pool.reserved,
            CU_MEMPOOL_ATTR_USED_MEM_CURRENT => pool.used,
            other => return Err(not_modelled(other)),
        };
        Ok(())
    }

    #[class(Initialised)]
    fn cuMemPoolTrimTo(call: &mut Call, pool: CUmemoryPool, keep: usize) -> Outcome {
        pool_of(call, pool).map(|pool| pool.trim(keep))
    }

    #[class(InContext)]
    fn cuMemAllocFromPoolAsync(
        call: &mut Call,
        address: *mut CUdeviceptr,
        len: usize,
        pool: CUmemoryPool,
        stream: CUstream,
    ) -> Outcome {
        let (address, place) = (out(address)?, call.place_in(stream)?);
        require!(len > 0, "the size is 0");
        let &mut Pool { device, used, reserved, .. } = pool_of(call, pool)?;
        fail_if(len > reserved - used + free_bytes(call, device), CUDA_ERROR_OUT_OF_MEMORY)?;
        let kind =
            Kind::Pooled { pool: pool as usize, allocated: place.stamp.clone(), freed: None };
        let start = call.memory.allocate_on_device(kind, device, len)?;
        let pool = pool_of(call, pool)?;
        (pool.used, pool.reserved) = (used + len, reserved.max(used + len));
        call.memory.add_user(start, &place.stamp);
        call.submit(place, Work::Mark);
        *address = start as CUdeviceptr;
        Ok(())
    }

    #[class(ReleaseInContext)]
    fn cuMemFreeAsync(call: &mut Call, address: CUdeviceptr, stream: CUstream) -> Outcome {
        let start = address as usize;
        let place = call.lost.is_none().then(|| call.place_in(stream)).transpose()?;
        let memory = &mut call.memory;
        let unknown = || broken!("no pool allocation starts at {start:#x}");
        let Allocation { kind, range, users, .. } =
            memory.allocations.get_mut(&start).ok_or_else(unknown)?;
        let Kind::Pooled { pool, freed: freed @ None, .. } = kind else { return Err(unknown()) };
        // After a sticky error no stream runs any more.
        let Some(place) = place else {
            memory.remove(start);
            return Ok(());
        };
        users.require_before(&place)?;
        *freed = Some(place.clone());
        let pool = memory.pools.get_mut(pool).expect("a pool outlives its allocations");
        (pool.used, pool.freeing) = (pool.used - range.len(), pool.freeing + range.len());
        call.submit(place, Work::Free(start));
        Ok(())
    }
);

fn pool_of(call: &mut Call, handle: CUmemoryPool) -> Outcome<&mut Pool> {
    let pool = call.memory.pools.get_mut(&(handle as usize)).filter(|pool| !pool.destroyed);
    pool.ok_or_else(|| broken!("{handle:p} is no live pool"))
}

fn device_at(call: &Call, location: CUmemLocation) -> Outcome<usize> {
    match location.type_ {
        CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE => call.device(location.id),
        other => Err(not_modelled(other)),
    }
}

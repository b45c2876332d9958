//! Stream-ordered allocation.

use cudarc::driver::sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
use cudarc::driver::sys::{
    CUmemAllocationHandleType, CUmemAllocationType, CUmemLocation, CUmemLocationType,
    CUmemPoolProps, CUmemoryPool,
};

use crate::support::*;

fn pool() -> CUmemoryPool {
    let properties = CUmemPoolProps {
        allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        handleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
        location: CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: 0 },
        win32SecurityAttributes: null_mut(),
        reserved: [0; 64],
    };
    made(|pool| unsafe { cuMemPoolCreate(pool, &properties) })
}

fn allocate(pool: CUmemoryPool, len: usize, stream: CUstream) -> u64 {
    made(|address| unsafe { cuMemAllocFromPoolAsync(address, len, pool, stream) })
}

#[test]
fn another_stream_needs_an_event_at_both_ends() {
    in_each_schedule(|| unsafe {
        let (owner, guest) = (stream(), stream());
        let memory = allocate(pool(), 8, owner);
        invalid(cuMemsetD8Async(memory, 0, 8, guest), "not ordered after its allocation");
        invalid(cuMemFreeAsync(memory, guest), "may still use it");
        ok(cuStreamWaitEvent(guest, record(owner), 0));
        fill(memory, 0, 8, guest);
        invalid(cuMemFreeAsync(memory, owner), "may still use it");
        ok(cuStreamWaitEvent(owner, record(guest), 0));
        fake_cuda_hold(true);
        ok(cuMemFreeAsync(memory, owner));
        invalid(cuMemsetD8Async(memory, 0, 8, guest), "not ordered before its free");
        invalid(cuMemFreeAsync(memory, owner), "no pool allocation");
    });
}

#[test]
fn a_pool_keeps_no_more_than_its_threshold_over_a_synchronise() {
    with("MEMORY=1000", || unsafe {
        let pool = pool();
        for mut threshold in [0i64, 300] {
            let value = (&raw mut threshold).cast();
            ok(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, value));
            let memory = allocate(pool, 800, LEGACY);
            plain(cuMemAllocFromPoolAsync(&mut 0, 201, pool, LEGACY), CUDA_ERROR_OUT_OF_MEMORY);
            ok(cuMemFreeAsync(memory, LEGACY));
            ok(cuMemPoolTrimTo(pool, 0));
            assert_eq!(live(c"device_bytes"), 800);
            finish();
            assert_eq!(live(c"device_bytes"), threshold);
        }
        ok(cuMemPoolDestroy(pool));
        assert_eq!([c"pools", c"device_bytes"].map(live), [0, 0]);
        invalid(cuMemPoolTrimTo(pool, 0), "no live pool");
    });
}

#[test]
fn a_pool_ignores_peer_access() {
    with("", || unsafe {
        let (pool, first) = (pool(), retain(0));
        let memory = allocate(pool, 8, LEGACY);
        finish();
        let (second, there) = (enter(1), device_memory(8));
        ok(cuCtxEnablePeerAccess(first, 0));
        invalid(cuMemcpyDtoDAsync_v2(there, memory, 8, LEGACY), "no access to the pool");
        ok(cuMemcpyPeerAsync(there, second, memory, first, 8, LEGACY));
    });
}

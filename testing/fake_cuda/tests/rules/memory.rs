//! Allocations, registrations and their release.

use std::os::unix::process::ExitStatusExt;

use cudarc::driver::sys::CU_MEMHOSTREGISTER_READ_ONLY;
use cudarc::driver::sys::CUpointer_attribute::*;

use crate::support::*;

#[test]
fn a_host_access_to_device_memory_crashes() {
    let body = || {
        start();
        unsafe { (device_memory(1) as *const u8).read_volatile() };
    };
    in_child("", body, |status, _| status.signal() == Some(libc::SIGSEGV));
}

#[test]
fn fresh_memory_is_poisoned_even_past_four_gibibytes() {
    with("", || {
        let far = device_memory(12 << 30) + (11 << 30);
        fill(far + 1, 0, 5, LEGACY);
        assert_eq!(download(far, 7), [POISON, 0, 0, 0, 0, 0, POISON]);
        assert_eq!(bytes(pinned(3), 3), [POISON; 3]);
    });
}

#[test]
fn running_out_is_a_plain_result() {
    with("MEMORY=1000 PINNED_MEMORY=10", || unsafe {
        let memory = device_memory(900);
        plain(cuMemAlloc_v2(&mut 0, 101), CUDA_ERROR_OUT_OF_MEMORY);
        plain(cuMemHostAlloc(&mut null_mut(), 11, 0), CUDA_ERROR_OUT_OF_MEMORY);
        ok(cuMemFree_v2(memory));
        device_memory(1000);
    });
}

#[test]
fn a_release_needs_the_base_and_the_host_to_have_seen_all_use_end() {
    in_each_schedule(|| unsafe {
        let (stream, memory, host, registered) =
            (stream(), device_memory(8), pinned(8), pageable(8));
        ok(cuMemHostRegister_v2(registered, 8, 0));
        ok(cuMemcpyHtoDAsync_v2(memory, host, 8, stream));
        ok(cuMemcpyDtoHAsync_v2(registered, memory, 8, stream));
        let release_all = |check: &dyn Fn(u32)| {
            check(cuMemFree_v2(memory));
            check(cuMemFreeHost(host));
            check(cuMemHostUnregister(registered));
        };
        release_all(&|code| invalid(code, "may still use it"));
        finish();
        invalid(cuMemFree_v2(memory + 1), "no device allocation starts");
        invalid(cuMemFreeHost(registered), "no pinned allocation starts");
        let code = cuMemHostUnregister(registered.add(1));
        refused(code, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "no registration");
        let counts = || [c"device_bytes", c"pinned_bytes", c"registrations"].map(live);
        assert_eq!(counts(), [8, 8, 1]);
        release_all(&ok);
        assert_eq!(counts(), [0; 3]);
        invalid(cuMemFree_v2(memory), "no device allocation starts");
        invalid(cuMemsetD8Async(memory, 0, 1, stream), "no device address");
    });
}

#[test]
fn a_free_blocks_only_if_asked_to() {
    for (settings, blocks) in [("", false), ("FREE_BLOCKS=1", true)] {
        with(settings, || {
            let free = || ok(unsafe { cuMemFree_v2(device_memory(1)) });
            assert_eq!(runs_earlier_work(stream(), free), blocks);
        });
    }
}

#[test]
fn registrations_may_touch_but_not_overlap_and_have_another_device_address() {
    with("", || unsafe {
        let host = pageable(64);
        ok(cuMemHostRegister_v2(host.add(1), 10, 0));
        ok(cuMemHostRegister_v2(host.add(11), 10, 0));
        plain(cuMemHostRegister_v2(host, 2, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
        let inside = host.add(3);
        let mapped = made(|mapped| cuMemHostGetDevicePointer_v2(mapped, inside, 0));
        invalid(cuMemsetD8Async(inside as u64, 5, 1, LEGACY), "no device address");
        fill(mapped, 5, 1, LEGACY);
        finish();
        assert_eq!(bytes(host, 5), [0, 0, 0, 5, 0]);
        let asked: *mut _ = &mut { CU_POINTER_ATTRIBUTE_RANGE_SIZE };
        let size = |at| made::<usize>(|it| cuPointerGetAttributes(1, asked, &mut it.cast(), at));
        assert_eq!([inside as u64, mapped, host as u64].map(size), [10, 10, 0]);
        let code = cuPointerGetAttribute(host, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, host as u64);
        plain(code, CUDA_ERROR_INVALID_VALUE);
    });
}

#[test]
fn a_read_only_mapping_needs_its_flag_and_cannot_be_written() {
    with("", || unsafe {
        let (constant, memory) = (c"abc".as_ptr().cast_mut().cast(), device_memory(3));
        plain(cuMemHostRegister_v2(constant, 3, 0), CUDA_ERROR_INVALID_VALUE);
        ok(cuMemHostRegister_v2(constant, 3, CU_MEMHOSTREGISTER_READ_ONLY));
        ok(cuMemcpyHtoDAsync_v2(memory, constant, 3, LEGACY));
        assert_eq!(download(memory, 3), b"abc");
        invalid(cuMemcpyDtoHAsync_v2(constant, memory, 3, LEGACY), "read-only");
    });
}

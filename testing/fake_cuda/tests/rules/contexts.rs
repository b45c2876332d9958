//! Contexts, handles and the life of the process.

use std::os::unix::process::ExitStatusExt;

use crate::support::*;

#[test]
fn a_broken_rule_ends_the_process_and_says_why() {
    let body = || {
        start();
        unsafe { cuMemAlloc_v2(&mut 0, 0) };
    };
    in_child("", body, |status, text| {
        status.signal() == Some(libc::SIGABRT) && text.contains("cuMemAlloc_v2: the size is 0")
    });
}

#[test]
fn a_bad_setting_ends_the_process_and_says_why() {
    let cause = "FAKE_CUDA_SCHEDULE cannot be \"soon\"";
    in_child("SCHEDULE=soon", start, |status, text| !status.success() && text.contains(cause));
}

#[test]
fn there_are_two_peers_that_say_they_are_no_gpus() {
    with("", || unsafe {
        assert_eq!(made(|count| cuDeviceGetCount(count)), 2);
        assert_eq!(made(|can| cuDeviceCanAccessPeer(can, 0, 1)), 1);
        assert_eq!(made(|total| cuDeviceTotalMem_v2(total, 1)), 16 << 30);
        let name = pageable(64).cast();
        ok(cuDeviceGetName(name, 64, 1));
        assert_eq!(text(name).unwrap(), "Fake CUDA device (not a GPU)");
        plain(cuDeviceGet(&mut 0, 2), CUDA_ERROR_INVALID_DEVICE);
    });
    with("DEVICES=3 PEER=0 VERSION=12040", || unsafe {
        assert_eq!(made(|count| cuDeviceGetCount(count)), 3);
        assert_eq!(made(|version| cuDriverGetVersion(version)), 12040);
        assert_eq!(made(|can| cuDeviceCanAccessPeer(can, 0, 1)), 0);
        plain(cuCtxEnablePeerAccess(retain(1), 0), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    });
}

#[test]
fn with_no_device_nothing_starts() {
    let body = || unsafe {
        plain(cuInit(0), CUDA_ERROR_NO_DEVICE);
        plain(cuDeviceGetCount(&mut 0), CUDA_ERROR_NOT_INITIALIZED);
    };
    in_child("DEVICES=0", body, passes);
}

#[test]
fn each_thread_has_its_own_stack_and_retaining_pushes_nothing() {
    with("", || unsafe {
        let other = std::thread::spawn(|| {
            retain(0);
            refused(cuMemAlloc_v2(&mut 0, 1), CUDA_ERROR_INVALID_CONTEXT, "no context is current");
            refused(cuCtxPopCurrent_v2(null_mut()), CUDA_ERROR_INVALID_CONTEXT, "no context");
        });
        other.join().unwrap();
        let second = retain(1);
        ok(cuCtxPushCurrent_v2(second));
        assert_eq!(made(|popped| cuCtxPopCurrent_v2(popped)), second);
        assert_eq!(made(|current| cuCtxGetCurrent(current)), retain(0));
    });
}

#[test]
fn the_last_release_resets_the_context_but_hides_no_leak() {
    with("", || unsafe {
        let (old_stream, old_memory) = (stream(), device_memory(100));
        ok(cuDevicePrimaryCtxRelease_v2(0));
        refused(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED, "has been released");
        refused(cuDevicePrimaryCtxRelease_v2(0), CUDA_ERROR_INVALID_CONTEXT, "not retained");
        assert_eq!([c"contexts", c"streams", c"device_bytes"].map(live), [0, 1, 100]);
        enter(0);
        refused(cuStreamQuery(old_stream), CUDA_ERROR_INVALID_HANDLE, "no live stream");
        invalid(cuMemFree_v2(old_memory), "no device allocation");
    });
}

#[test]
fn a_reset_may_not_take_memory_that_another_device_uses() {
    with("", || unsafe {
        let host = pinned(8);
        enter(1);
        fill(host as u64, 1, 8, stream());
        invalid(cuDevicePrimaryCtxRelease_v2(0), "may still use it");
    });
}

#[test]
fn handles_die_with_their_objects_but_queued_work_goes_on() {
    in_each_schedule(|| unsafe {
        let (stream, memory) = (stream(), device_memory(4));
        fill(memory, 3, 4, stream);
        let done = record(stream);
        ok(cuStreamWaitEvent(LEGACY, done, 0));
        ok(cuStreamDestroy_v2(stream));
        ok(cuEventDestroy_v2(done));
        assert_eq!([c"streams", c"events"].map(live), [0, 0]);
        refused(cuStreamDestroy_v2(stream), CUDA_ERROR_INVALID_HANDLE, "no live stream");
        refused(cuStreamDestroy_v2(LEGACY), CUDA_ERROR_INVALID_HANDLE, "default stream");
        refused(cuEventQuery(done), CUDA_ERROR_INVALID_HANDLE, "no live event");
        invalid(cuStreamCreate(&mut null_mut(), 2), "unknown flags");
        invalid(cuEventCreate(null_mut(), 0), "null");
        assert_eq!(download(memory, 4), [3; 4]);
    });
}

#[test]
fn a_wait_may_cross_contexts_but_a_record_may_not() {
    with("", || unsafe {
        let first = record(stream());
        enter(1);
        ok(cuStreamWaitEvent(stream(), first, 0));
        refused(cuEventRecord(first, stream()), CUDA_ERROR_INVALID_HANDLE, "different contexts");
    });
}

/// The low byte of what `cuInit` gives in a forked child.
fn init_after_fork() -> i32 {
    unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            libc::alarm(60);
            libc::_exit(cuInit(0) as i32);
        }
        libc::waitpid(child, &mut status, 0);
        std::process::ExitStatus::from_raw(status).code().unwrap()
    }
}

#[test]
fn a_fork_loses_the_driver_only_once_it_is_initialised_and_never_hangs() {
    let body = || {
        made(|version| unsafe { cuDriverGetVersion(version) });
        assert_eq!(init_after_fork(), 0);
        start();
        std::thread::spawn(|| while unsafe { cuDeviceGetCount(&mut 0) } == 0 {});
        (0..20).for_each(|_| assert_eq!(init_after_fork(), CUDA_ERROR_NOT_INITIALIZED as i32));
    };
    in_child("", body, passes);
}

#[test]
fn the_driver_can_shut_down_before_exit_handlers_run() {
    extern "C" fn exit_with_result() {
        unsafe { libc::_exit(cuDeviceGetCount(&mut 0) as i32) };
    }
    for (settings, code) in [("", CUDA_SUCCESS), ("EARLY_EXIT=1", CUDA_ERROR_DEINITIALIZED)] {
        let body = || {
            unsafe { libc::atexit(exit_with_result) };
            start();
        };
        in_child(settings, body, |status, _| status.code() == Some(code as i32));
    }
}

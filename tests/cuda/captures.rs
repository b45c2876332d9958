//! Working while the host captures a CUDA graph, as PyTorch and XLA do. The fake ends the process at
//! a call that would invalidate the capture or become part of it.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::Duration;

use rawbuf::Code;
use rawbuf::MemoryKind::{Device, PinnedHost};
use rawbuf::internals::backend::DeviceSync;
use rawbuf::internals::sys::cuda::{CUstream, CUstreamCaptureMode::*};

use crate::caller::{Caller, cu, signal_after};
use crate::common::{PATIENCE, allocate_in, assert_fails, contents, finish, ordered};
use crate::fake::Fake;

const PER_THREAD: CUstream = 2 as CUstream;

/// Runs `body` while `stream` is captured in the global mode, which is the strictest.
fn while_capturing(fake: &Fake, stream: CUstream, body: impl FnOnce()) {
    let begin: extern "C" fn(CUstream, u32) -> u32 = fake.function(c"cuStreamBeginCapture_v2");
    let end: extern "C" fn(CUstream, &mut *mut c_void) -> u32 =
        fake.function(c"cuStreamEndCapture");
    assert_eq!(begin(stream, CU_STREAM_CAPTURE_MODE_GLOBAL as u32), 0);
    body();
    assert_eq!(end(stream, &mut null_mut()), 0);
}

#[test]
fn a_whole_client_lives_during_a_capture_and_leaves_the_threads_mode() {
    let fake = Fake::take();
    let caller = Caller::new(&fake);
    while_capturing(&fake, caller.stream, || {
        for allocator in ["default", "platform", "cuda_async"] {
            let client = fake.client(&[("allocator", allocator)]);
            let [device, pinned] = [Device, PinnedHost].map(|kind| allocate_in(&client, kind, 4));
            device.write(0, b"abcd").unwrap();
            finish(ordered::copy(&device, 0, &pinned, 0, 4, &[]));
            assert_eq!([contents(&device), contents(&pinned)], [b"abcd"; 2]);
        }
    });
    let mut mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    cu!(caller, cuThreadExchangeStreamCaptureMode(&mut mode));
    assert_eq!(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

#[test]
fn no_event_follows_work_that_is_only_captured() {
    let (fake, caller, client) = Caller::with_client(&[]);
    while_capturing(&fake, PER_THREAD, || {
        cu!(caller, cuEventRecord(caller.event, PER_THREAD));
        // The legacy stream, 0, waits for the one that is captured.
        for handle in
            [DeviceSync::Stream(2), DeviceSync::Stream(0), DeviceSync::Event(caller.event as usize)]
        {
            // SAFETY: the handle is live, and of device 0.
            let refused = unsafe { client.devices()[0].event_after(handle) };
            assert_fails(refused, Code::FailedPrecondition, "CUDA graph");
        }
    });
}

#[test]
fn the_host_does_the_waiting_for_a_stream_that_is_captured() {
    let (fake, caller, client) = Caller::with_client(&[]);
    let handle = DeviceSync::Stream(caller.stream as usize);
    let device = allocate_in(&client, Device, 4);
    while_capturing(&fake, caller.stream, || {
        fake.hold(true);
        let filled = ordered::fill(&device, 0, 4, &[1], &[]).unwrap();
        let early = signal_after(&client, &filled, handle, Some(Duration::from_millis(2)));
        assert_fails(early, Code::DeadlineExceeded, "2ms");
        fake.hold(false);
        signal_after(&client, &filled, handle, PATIENCE).unwrap();
        assert!(filled.is_done());
    });
}

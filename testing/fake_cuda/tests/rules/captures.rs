//! What a stream capture forbids.

use cudarc::driver::sys::CUstreamCaptureMode::{self, *};
use cudarc::driver::sys::CUstreamCaptureStatus::*;

use crate::support::*;

const MODES: [CUstreamCaptureMode; 3] = [
    CU_STREAM_CAPTURE_MODE_GLOBAL,
    CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
    CU_STREAM_CAPTURE_MODE_RELAXED,
];

/// For each of `MODES`, whether this thread may allocate in it.
fn may_allocate() -> [bool; 3] {
    MODES.map(|mut mode| unsafe {
        ok(cuThreadExchangeStreamCaptureMode(&mut mode));
        assert_eq!(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
        let code = cuMemAlloc_v2(&mut 0, 1);
        if code != 0 {
            refused(code, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "invalidates a capture");
        }
        ok(cuThreadExchangeStreamCaptureMode(&mut mode));
        code == 0
    })
}

#[test]
fn the_modes_of_a_capture_and_of_a_thread_decide_who_may_allocate() {
    with("", || unsafe {
        let stream = stream();
        let here = [[false, false, true], [false, false, true], [true; 3]];
        let elsewhere = [[false, true, true], [true; 3], [true; 3]];
        for (index, mode) in MODES.into_iter().enumerate() {
            ok(cuStreamBeginCapture_v2(stream, mode));
            assert_eq!(may_allocate(), here[index]);
            let other = std::thread::spawn(|| {
                enter(0);
                may_allocate()
            });
            assert_eq!(other.join().unwrap(), elsewhere[index]);
            ok(cuStreamEndCapture(stream, &mut null_mut()));
        }
    });
}

#[test]
fn a_capture_takes_in_the_streams_and_events_that_touch_it() {
    with("", || unsafe {
        let (other, mut status) = (stream(), CU_STREAM_CAPTURE_STATUS_NONE);
        let earlier = record(other);
        ok(cuStreamBeginCapture_v2(PER_THREAD, CU_STREAM_CAPTURE_MODE_RELAXED));
        ok(cuStreamIsCapturing(PER_THREAD, &mut status));
        assert_eq!(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
        plain(cuStreamIsCapturing(LEGACY, &mut status), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        let captured = record(PER_THREAD);
        plain(cuEventQuery(captured), CUDA_ERROR_CAPTURED_EVENT);
        refused(cuStreamWaitEvent(other, captured, 0), CUDA_ERROR_CAPTURED_EVENT, "a capture");
        for stream in [PER_THREAD, LEGACY] {
            let code = cuStreamWaitEvent(stream, earlier, 0);
            refused(code, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "part of a capture");
        }
        ok(cuStreamEndCapture(PER_THREAD, &mut null_mut()));
        ok(cuStreamWaitEvent(LEGACY, earlier, 0));
    });
}

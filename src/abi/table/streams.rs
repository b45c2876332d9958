//! Slots that order work against the caller's CUDA streams and events.

use std::ffi::c_void;

use super::convert::*;
use super::header::*;
use crate::abi::fence::timeout;
use crate::backend::DeviceSync;
use crate::error::Result;

/// Gives an event that settles when the work queued so far in a `CUstream` has ended. Copies of
/// pinned or device memory that depend on it wait on the device, not on the host. The stream is
/// borrowed for the call, and the caller owns `event`.
pub unsafe extern "C" fn event_after_stream(
    device: Option<&rawbuf_device>,
    stream: *mut c_void,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    let handle = DeviceSync::Stream(stream as usize);
    // SAFETY: the header asks for a live stream of this device.
    give_event(event, || unsafe { arg!(device).device.event_after(handle) })
}

/// The same for the work that a `CUevent` has captured at the time of the call. The caller may
/// then record `cuda_event` again or destroy it, and owns `event`.
pub unsafe extern "C" fn event_after_cuda_event(
    device: Option<&rawbuf_device>,
    cuda_event: *mut c_void,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    // SAFETY: the header asks for a live event of this device.
    give_event(event, || unsafe { arg!(device).device.event_after(event_handle(cuda_event)?) })
}

/// Makes later work in a `CUstream` wait for `event`. The call blocks only until all of that
/// event's work is queued on a device, or has ended. If the work has failed, it returns the
/// error.
pub unsafe extern "C" fn stream_wait_event(
    device: Option<&rawbuf_device>,
    stream: *mut c_void,
    event: Option<&rawbuf_event>,
    timeout_ms: i64,
) -> *mut rawbuf_error {
    // SAFETY: the header asks for a live stream of this device.
    fenced(|| unsafe {
        let handle = DeviceSync::Stream(stream as usize);
        arg!(device).device.signal_after(&arg!(event).get(), handle, timeout(timeout_ms))
    })
}

/// Records a `CUevent` that completes when `event` does. It blocks like `stream_wait_event`.
pub unsafe extern "C" fn cuda_event_record(
    device: Option<&rawbuf_device>,
    cuda_event: *mut c_void,
    event: Option<&rawbuf_event>,
    timeout_ms: i64,
) -> *mut rawbuf_error {
    // SAFETY: the header asks for a live event of this device.
    fenced(|| unsafe {
        let handle = event_handle(cuda_event)?;
        arg!(device).device.signal_after(&arg!(event).get(), handle, timeout(timeout_ms))
    })
}

fn event_handle(cuda_event: *mut c_void) -> Result<DeviceSync> {
    need((!cuda_event.is_null()).then_some(DeviceSync::Event(cuda_event as usize)), "cuda_event")
}

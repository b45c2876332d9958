//! A device's primary context, and the streams and pooled events in it.
//!
//! Handles are kept as numbers: the driver lets any thread use them. Unless a function enters the
//! context itself, its caller has.
//!
//! While the host captures a CUDA graph, an allocation or a wait on any thread can invalidate that
//! capture. None of our work belongs to one, so entering a context also relaxes the thread's mode.

use std::cell::Cell;
use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use super::driver::{DriverResult, cu, log_failure};
use crate::error::Result;
use crate::os::sync::Mutex;
use crate::os::thread;
use crate::sys::cuda::CUstreamCaptureMode::{self, CU_STREAM_CAPTURE_MODE_RELAXED};
use crate::sys::cuda::{
    CUcontext, CUdevice, CUdevice_attribute, CUevent, CUevent_flags, CUresult, CUstream,
    CUstream_flags,
};

/// How many events are in use varies with how late the completion thread is. With this many in
/// hand, that does not make a steady workload create more.
const EVENTS_AT_ONCE: usize = 32;

thread_local! {
    /// The context that we made current on this thread, or 0.
    static CURRENT: Cell<usize> = const { Cell::new(0) };
}

/// A reference to the context that JAX and PyTorch use too. We never reset it or set its flags.
pub struct Context {
    raw: usize,
    pub ordinal: u32,
    pub device: CUdevice,
    spare_events: Mutex<Vec<usize>>,
}

pub fn device_at(ordinal: u32) -> DriverResult<CUdevice> {
    let mut device = 0;
    // SAFETY: the driver checks the ordinal.
    unsafe { cu!(cuDeviceGet(&mut device, ordinal as i32)) }.map(|()| device)
}

pub fn attribute(device: CUdevice, name: CUdevice_attribute) -> DriverResult<usize> {
    let mut value = 0;
    // SAFETY: the driver checks the device.
    unsafe { cu!(cuDeviceGetAttribute(&mut value, name, device)) }.map(|()| value as usize)
}

impl Context {
    pub fn retain(ordinal: u32) -> DriverResult<Arc<Context>> {
        let (device, mut raw) = (device_at(ordinal)?, ptr::null_mut());
        // SAFETY: the device is the driver's, and `drop` releases the reference.
        unsafe { cu!(cuDevicePrimaryCtxRetain(&mut raw, device)) }?;
        Ok(Arc::new(Context { raw: raw as usize, ordinal, device, spare_events: Mutex::default() }))
    }

    /// A context for host memory, which all devices share. Starting one takes hundreds of megabytes
    /// of its device, so this prefers one of the `count` devices that the process uses already.
    pub fn retain_any(count: u32) -> DriverResult<Arc<Context>> {
        for ordinal in 0..count {
            let (device, mut flags, mut active) = (device_at(ordinal)?, 0, 0);
            // SAFETY: the device is the driver's.
            unsafe { cu!(cuDevicePrimaryCtxGetState(device, &mut flags, &mut active)) }?;
            if active != 0 {
                return Context::retain(ordinal);
            }
        }
        Context::retain(0)
    }

    pub fn raw(&self) -> CUcontext {
        self.raw as CUcontext
    }

    /// Where its device sits, such as `0000:3B:00.0`.
    pub fn bus_id(&self) -> DriverResult<String> {
        let mut text = [0u8; 32];
        // SAFETY: the device is the driver's, and the last byte stays NUL.
        unsafe { cu!(cuDeviceGetPCIBusId(text.as_mut_ptr().cast(), 31, self.device)) }?;
        Ok(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned())
    }

    /// Makes the context current until the result is dropped, which restores the caller's.
    pub fn enter(&self) -> DriverResult<Entered> {
        let mut entered = Entered { context: None, mode: None, on_this_thread: PhantomData };
        if CURRENT.get() == self.raw {
            return Ok(entered);
        }
        // SAFETY: the context is retained, and `Entered` pops it.
        unsafe { cu!(cuCtxPushCurrent_v2(self.raw())) }?;
        entered.context = Some(CURRENT.replace(self.raw));
        entered.mode = Some(exchange_mode(CU_STREAM_CAPTURE_MODE_RELAXED)?);
        Ok(entered)
    }

    /// Starts a thread of ours on which the context is current for good, which saves four calls for
    /// each operation. It does not keep the context alive.
    pub fn spawn(self: &Arc<Self>, name: &str, body: impl FnOnce() + Send + 'static) -> Result {
        let context = Arc::downgrade(self);
        thread::spawn(name, move || {
            if let Some(context) = context.upgrade() {
                // SAFETY: the context is retained. If this fails, `enter` pushes it each time.
                let bound = unsafe { cu!(cuCtxSetCurrent(context.raw())) };
                if bound.and_then(|()| exchange_mode(CU_STREAM_CAPTURE_MODE_RELAXED)).is_ok() {
                    CURRENT.set(context.raw);
                }
            }
            body();
        })
    }

    /// Runs a release in the context. If that cannot be entered, the release is still tried.
    pub fn release(&self, release: impl FnOnce() -> DriverResult) {
        let _entered = self.enter().or_else(|_| self.enter());
        log_failure(release());
    }

    /// Gives a new event, and leaves others spare.
    fn create_events(&self) -> DriverResult<usize> {
        for _ in 1..EVENTS_AT_ONCE {
            let spare = create_event()?;
            self.spare_events.lock().push(spare);
        }
        create_event()
    }
}

/// Sets this thread's capture mode, and gives the one before.
fn exchange_mode(mut mode: CUstreamCaptureMode) -> DriverResult<CUstreamCaptureMode> {
    // SAFETY: the driver writes one of the three modes.
    unsafe { cu!(cuThreadExchangeStreamCaptureMode(&mut mode)) }.map(|()| mode)
}

/// Whether the work that `event` stands for has ended.
///
/// # Safety
/// The event is live.
pub unsafe fn query(event: CUevent) -> DriverResult<bool> {
    // SAFETY: as the caller promised.
    match unsafe { cu!(cuEventQuery(event)) } {
        Err(pending) if pending.is(CUresult::CUDA_ERROR_NOT_READY) => Ok(false),
        result => result.map(|()| true),
    }
}

fn create_event() -> DriverResult<usize> {
    // Without the second flag, a thread that waits for the event spins.
    let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32
        | CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32;
    let mut raw = ptr::null_mut();
    // SAFETY: the context's `drop` destroys the event.
    unsafe { cu!(cuEventCreate(&mut raw, flags)) }.map(|()| raw as usize)
}

impl Drop for Context {
    fn drop(&mut self) {
        let events = std::mem::take(&mut *self.spare_events.lock());
        for event in events {
            // SAFETY: each `Recorded` holds the context, so all events are spare by now.
            self.release(|| unsafe { cu!(cuEventDestroy_v2(event as CUevent)) });
        }
        // SAFETY: this undoes `retain`.
        log_failure(unsafe { cu!(cuDevicePrimaryCtxRelease_v2(self.device)) });
    }
}

/// What `CURRENT` and the thread's capture mode were, if they were changed.
pub struct Entered {
    context: Option<usize>,
    mode: Option<CUstreamCaptureMode>,
    on_this_thread: PhantomData<*const ()>,
}

impl Drop for Entered {
    fn drop(&mut self) {
        if let Some(mode) = self.mode {
            log_failure(exchange_mode(mode).map(drop));
        }
        if let Some(before) = self.context {
            CURRENT.set(before);
            // SAFETY: this undoes the push in `enter`, on the same thread.
            log_failure(unsafe { cu!(cuCtxPopCurrent_v2(&mut ptr::null_mut())) });
        }
    }
}

/// A stream of ours, which the legacy default stream does not hold up.
pub struct Stream {
    raw: usize,
    context: Arc<Context>,
    is_borrowed: bool,
}

impl Stream {
    /// The caller's stream, which must outlive the result.
    pub fn borrow(raw: usize, context: &Arc<Context>) -> Stream {
        Stream { raw, context: context.clone(), is_borrowed: true }
    }

    pub fn new(context: &Arc<Context>) -> DriverResult<Stream> {
        let mut raw = ptr::null_mut();
        // SAFETY: `drop` destroys the stream.
        unsafe { cu!(cuStreamCreate(&mut raw, CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) }?;
        Ok(Stream { raw: raw as usize, context: context.clone(), is_borrowed: false })
    }

    pub fn raw(&self) -> CUstream {
        self.raw as CUstream
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// Records an event at the end of the stream.
    pub fn record(&self) -> DriverResult<Arc<Recorded>> {
        let spare = self.context.spare_events.lock().pop();
        let raw = spare.map_or_else(|| self.context.create_events(), Ok)?;
        let recorded = Arc::new(Recorded { raw, context: self.context.clone() });
        // SAFETY: the event and the stream are live.
        unsafe { cu!(cuEventRecord(recorded.raw(), self.raw())) }.map(|()| recorded)
    }

    /// Makes later work in the stream wait for `point`, on the device.
    pub fn follow(&self, point: &Recorded) -> DriverResult {
        // SAFETY: the point owns its event.
        unsafe { self.follow_event(point.raw()) }
    }

    /// Like [`follow`](Self::follow), for anyone's event.
    ///
    /// # Safety
    /// The event is live.
    pub unsafe fn follow_event(&self, event: CUevent) -> DriverResult {
        // SAFETY: the stream is live, and the caller vouches for the event.
        unsafe { cu!(cuStreamWaitEvent(self.raw(), event, 0)) }
    }

    /// # Safety
    /// The device's bytes stay valid until the stream has passed them.
    pub unsafe fn memset(&self, address: usize, byte: u8, len: usize) -> DriverResult {
        // SAFETY: the stream is live, and the caller vouches for the range.
        unsafe { cu!(cuMemsetD8Async(address as u64, byte, len, self.raw())) }
    }

    pub fn synchronize(&self) -> DriverResult {
        // SAFETY: the stream is live.
        unsafe { cu!(cuStreamSynchronize(self.raw())) }
    }

    /// Blocks until work that was queued before a failure can touch no memory. If this fails too,
    /// the context is lost and its work has stopped.
    pub fn drain(&self) {
        self.context.release(|| self.synchronize());
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if !self.is_borrowed {
            // SAFETY: the stream is ours, and even a busy one may be destroyed.
            self.context.release(|| unsafe { cu!(cuStreamDestroy_v2(self.raw())) });
        }
    }
}

/// A point in a stream. Its event goes back to the pool on drop: a wait that is queued already keeps
/// the record that it saw.
pub struct Recorded {
    raw: usize,
    pub context: Arc<Context>,
}

impl Recorded {
    pub fn raw(&self) -> CUevent {
        self.raw as CUevent
    }

    pub fn is_reached(&self) -> DriverResult<bool> {
        // SAFETY: the event is live.
        unsafe { query(self.raw()) }
    }

    pub fn wait(&self) -> DriverResult {
        // SAFETY: the event is live.
        unsafe { cu!(cuEventSynchronize(self.raw())) }
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        self.context.spare_events.lock().push(self.raw);
    }
}

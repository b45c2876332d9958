//! Orders our events against the caller's streams and CUDA events, in both directions.

use std::sync::Arc;
use std::time::Duration;

use super::context::{self, Recorded, Stream};
use super::driver::{DriverResult, cu};
use super::engine::{Engine, mark_of};
use crate::backend::{Completion, DeviceSync};
use crate::error::{Result, ensure};
use crate::event::Event;
use crate::os::sync::Deadline;
use crate::sys::cuda::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
use crate::sys::cuda::{CUevent, CUresult, CUstream};

/// How often to look whether the work behind an event has been queued.
const POLL: Duration = Duration::from_micros(100);

/// # Safety
/// The handle is a live stream or event of the engine's device.
pub unsafe fn event_after(engine: &Arc<Engine>, handle: DeviceSync) -> Result<Event> {
    let _entered = engine.context.enter()?;
    ensure!(
        // SAFETY: as the caller promised.
        !unsafe { is_captured(handle) }?,
        FailedPrecondition,
        "the stream or event is being captured into a CUDA graph, so its work cannot be waited for"
    );
    let recorded = match handle {
        DeviceSync::Stream(stream) => Stream::borrow(stream, &engine.context).record()?,
        // The caller may record or destroy its event at any time, so take its state now.
        // SAFETY: as the caller promised.
        DeviceSync::Event(event) => relay(engine, |it| unsafe { it.follow_event(event as _) })?,
    };
    let (done, event) = Completion::step();
    // The caller's streams have no order among themselves, so each record is a queue of its own.
    engine.finish_at(recorded.raw() as usize, recorded, done);
    Ok(event)
}

/// # Safety
/// As for [`event_after`].
pub unsafe fn signal_after(
    engine: &Arc<Engine>,
    event: &Event,
    handle: DeviceSync,
    timeout: Option<Duration>,
) -> Result {
    // SAFETY: as the caller promised.
    let captured = || engine.context.enter().and_then(|_entered| unsafe { is_captured(handle) });
    if matches!(handle, DeviceSync::Stream(_)) && captured()? {
        // A graph cannot wait for work outside it, but that work can end before it is launched.
        return event.wait_timeout(timeout);
    }
    let mark = queued_or_done(event, timeout)?;
    let _entered = engine.context.enter()?;
    let follow = |stream: &Stream| mark.map_or(Ok(()), |mark| stream.follow(&mark));
    match handle {
        DeviceSync::Stream(stream) => follow(&Stream::borrow(stream, &engine.context))?,
        DeviceSync::Event(theirs) => drop(relay(engine, |relay| {
            follow(relay)?;
            // SAFETY: the caller vouches for the handle.
            unsafe { cu!(cuEventRecord(theirs as CUevent, relay.raw())) }
        })?),
    }
    Ok(())
}

/// Whether to follow `handle` would be to join a capture, in which work is noted and not run.
///
/// # Safety
/// As for [`event_after`].
unsafe fn is_captured(handle: DeviceSync) -> DriverResult<bool> {
    use CUresult::{CUDA_ERROR_CAPTURED_EVENT, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT};
    let mut status = CU_STREAM_CAPTURE_STATUS_NONE;
    // SAFETY: as the caller promised, and the driver writes one of the three statuses.
    let asked = unsafe {
        match handle {
            DeviceSync::Stream(stream) => cu!(cuStreamIsCapturing(stream as CUstream, &mut status)),
            DeviceSync::Event(event) => context::query(event as CUevent).map(drop),
        }
    };
    match asked {
        Err(refused) if refused.is(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) => Ok(true),
        Err(refused) if refused.is(CUDA_ERROR_CAPTURED_EVENT) => Ok(true),
        _ => asked.map(|()| status != CU_STREAM_CAPTURE_STATUS_NONE),
    }
}

/// Blocks until the device can do the rest of the waiting, which gives a mark, or there is none left.
fn queued_or_done(event: &Event, timeout: Option<Duration>) -> Result<Option<Arc<Recorded>>> {
    let deadline = Deadline::after(timeout);
    loop {
        if let Some(mark) = mark_of(event) {
            return Ok(Some(mark));
        }
        if event.is_done() || deadline.has_passed() {
            return event.poll().unwrap_or_else(|| Err(Event::timed_out(timeout))).map(|()| None);
        }
        let _ = event.wait_timeout(Some(POLL));
    }
}

/// Runs `calls` on a stream that has no other work, and gives the point after them.
fn relay(
    engine: &Arc<Engine>,
    calls: impl FnOnce(&Stream) -> DriverResult,
) -> DriverResult<Arc<Recorded>> {
    let idle = engine.relays.lock().pop();
    let stream = idle.map_or_else(|| Stream::new(&engine.context), Ok)?;
    calls(&stream)?;
    let (recorded, owner) = (stream.record()?, Arc::downgrade(engine));
    engine.watcher.watch(stream.raw() as usize, recorded.clone(), move |_| {
        if let Some(engine) = owner.upgrade() {
            engine.relays.lock().push(stream);
        }
    });
    Ok(recorded)
}

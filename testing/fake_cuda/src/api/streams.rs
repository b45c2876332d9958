//! Streams, events and callbacks.

use std::ffi::{c_uint, c_void};

use cudarc::driver::sys::CUevent_flags::{CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING};
use cudarc::driver::sys::CUresult::CUDA_ERROR_CAPTURED_EVENT;
use cudarc::driver::sys::CUstream_flags::CU_STREAM_NON_BLOCKING;
use cudarc::driver::sys::{CUevent, CUhostFn, CUstream};

use super::{out, require_flags};
use crate::call::Call;
use crate::driver::{Event, new_handle};
use crate::failure::{Outcome, broken, require};
use crate::order::Clock;
use crate::streams::Role;
use crate::work::Work;

export!(
    #[class(InContext)]
    fn cuStreamCreate(call: &mut Call, stream: *mut CUstream, flags: c_uint) -> Outcome {
        require_flags(flags, CU_STREAM_NON_BLOCKING as u32)?;
        let (handle, device) = (new_handle(), call.current()?);
        *out(stream)? = handle as CUstream;
        let role = if flags == 0 { Role::Blocking } else { Role::NonBlocking };
        call.streams.insert(handle, device, role, true);
        Ok(())
    }

    #[class(ReleaseInContext)]
    fn cuStreamDestroy_v2(call: &mut Call, stream: CUstream) -> Outcome {
        require!(stream as usize > 2, CUDA_ERROR_INVALID_HANDLE, "a default stream stays for good");
        let stream = call.stream(stream)?;
        call.streams.destroy(stream);
        Ok(())
    }

    #[class(InContext)]
    fn cuStreamQuery(call: &mut Call, stream: CUstream) -> Outcome {
        let end = end_of(call, stream)?;
        call.poll(&end)
    }

    #[class(InContext)]
    fn cuStreamSynchronize(call: &mut Call, stream: CUstream) -> Outcome {
        let end = end_of(call, stream)?;
        call.synchronize(&end)
    }

    #[class(InContext)]
    fn cuStreamWaitEvent(
        call: &mut Call,
        stream: CUstream,
        event: CUevent,
        flags: c_uint,
    ) -> Outcome {
        require_flags(flags, 0)?;
        let mut place = call.place_in(stream)?;
        let event = event_of(call, event)?;
        require!(
            !event.is_captured,
            CUDA_ERROR_CAPTURED_EVENT,
            "the stream would become part of a capture"
        );
        place.after.join(&event.record);
        call.submit(place, Work::Mark);
        Ok(())
    }

    #[class(InContext)]
    fn cuLaunchHostFunc(
        call: &mut Call,
        stream: CUstream,
        function: CUhostFn,
        data: *mut c_void,
    ) -> Outcome {
        let function = function.ok_or_else(|| broken!("the callback is null"))?;
        let data = data as usize;
        call.submit_callback(stream, Box::new(move || function(data as *mut c_void)))
    }

    #[class(InContext)]
    fn cuEventCreate(call: &mut Call, event: *mut CUevent, flags: c_uint) -> Outcome {
        require_flags(flags, CU_EVENT_BLOCKING_SYNC as u32 | CU_EVENT_DISABLE_TIMING as u32)?;
        let (handle, device) = (new_handle(), call.current()?);
        *out(event)? = handle as CUevent;
        call.events.insert(handle, Event { device, record: Clock::default(), is_captured: false });
        Ok(())
    }

    #[class(ReleaseInContext)]
    fn cuEventDestroy_v2(call: &mut Call, event: CUevent) -> Outcome {
        event_of(call, event)?;
        call.events.remove(&(event as usize));
        Ok(())
    }

    #[class(InContext)]
    fn cuEventRecord(call: &mut Call, event: CUevent, stream: CUstream) -> Outcome {
        let resolved = call.stream(stream)?;
        let is_captured = call.is_capturing(resolved);
        event_of(call, event)?.is_captured = is_captured;
        if is_captured {
            return Ok(());
        }
        let place = call.place_in(stream)?;
        let event = event_of(call, event)?;
        require!(
            event.device == place.device,
            CUDA_ERROR_INVALID_HANDLE,
            "the event and the stream are of different contexts"
        );
        event.record = place.end();
        call.submit(place, Work::Mark);
        Ok(())
    }

    #[class(InContext)]
    fn cuEventQuery(call: &mut Call, event: CUevent) -> Outcome {
        let record = record_of(call, event)?;
        call.poll(&record)
    }

    #[class(InContext)]
    fn cuEventSynchronize(call: &mut Call, event: CUevent) -> Outcome {
        let record = record_of(call, event)?;
        call.synchronize(&record)
    }
);

fn end_of(call: &mut Call, stream: CUstream) -> Outcome<Clock> {
    let stream = call.stream(stream)?;
    Ok(call.streams.get(stream).end.clone())
}

fn event_of(call: &mut Call, handle: CUevent) -> Outcome<&mut Event> {
    let event = call.events.get_mut(&(handle as usize));
    event.ok_or_else(|| broken!(CUDA_ERROR_INVALID_HANDLE, "{handle:p} is no live event"))
}

fn record_of(call: &mut Call, handle: CUevent) -> Outcome<Clock> {
    let event = event_of(call, handle)?;
    if event.is_captured { Err(CUDA_ERROR_CAPTURED_EVENT.into()) } else { Ok(event.record.clone()) }
}

//! Stream capture.

use cudarc::driver::sys::CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
use cudarc::driver::sys::CUstreamCaptureStatus::*;
use cudarc::driver::sys::{CUgraph, CUstream, CUstreamCaptureMode, CUstreamCaptureStatus};

use super::out;
use crate::call::Call;
use crate::capture::Capture;
use crate::driver::this_thread;
use crate::failure::{Outcome, fail_if, require};
use crate::streams::Role;

export!(
    #[class(InContext)]
    fn cuStreamBeginCapture_v2(
        call: &mut Call,
        stream: CUstream,
        mode: CUstreamCaptureMode,
    ) -> Outcome {
        let stream = call.stream(stream)?;
        require!(
            call.streams.get(stream).role != Role::Legacy && !call.is_capturing(stream),
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the stream is the legacy one, or is being captured already"
        );
        call.captures.by_stream.insert(stream, Capture { thread: this_thread(), mode });
        Ok(())
    }

    #[class(InContext)]
    fn cuStreamEndCapture(call: &mut Call, stream: CUstream, graph: *mut CUgraph) -> Outcome {
        let stream = call.stream(stream)?;
        let ended = call.captures.by_stream.remove(&stream);
        require!(ended.is_some(), CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
        *out(graph)? = std::ptr::null_mut();
        Ok(())
    }

    #[class(InContext)]
    fn cuStreamIsCapturing(
        call: &mut Call,
        stream: CUstream,
        status: *mut CUstreamCaptureStatus,
    ) -> Outcome {
        let stream = call.stream(stream)?;
        fail_if(call.joins_capture(stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)?;
        *out(status)? = match call.is_capturing(stream) {
            true => CU_STREAM_CAPTURE_STATUS_ACTIVE,
            false => CU_STREAM_CAPTURE_STATUS_NONE,
        };
        Ok(())
    }

    #[class(Initialised)]
    fn cuThreadExchangeStreamCaptureMode(
        call: &mut Call,
        mode: *mut CUstreamCaptureMode,
    ) -> Outcome {
        let mode = out(mode)?;
        *mode = call.captures.exchange(this_thread(), *mode);
        Ok(())
    }
);

//! Stream captures, as far as they restrict the rest of a program. No graph is ever built.

use std::collections::HashMap;

use cudarc::driver::sys::CUstreamCaptureMode::{self, *};

use crate::failure::{Outcome, require};

/// cuda.h calls these "potentially unsafe" and does not list them. We take each call that
/// allocates, frees or asks whether work has ended.
const UNSAFE_CALLS: [&str; 13] = [
    "cuCtxSynchronize",
    "cuEventQuery",
    "cuEventSynchronize",
    "cuMemAlloc_v2",
    "cuMemFreeHost",
    "cuMemFree_v2",
    "cuMemHostAlloc",
    "cuMemHostRegister_v2",
    "cuMemHostUnregister",
    "cuModuleLoadData",
    "cuModuleUnload",
    "cuStreamQuery",
    "cuStreamSynchronize",
];

pub struct Capture {
    pub thread: usize,
    pub mode: CUstreamCaptureMode,
}

#[derive(Default)]
pub struct Captures {
    pub by_stream: HashMap<usize, Capture>,
    /// The mode of each thread that does not have the default.
    modes: HashMap<usize, CUstreamCaptureMode>,
}

impl Captures {
    /// Sets a thread's mode, and gives the one before.
    pub fn exchange(&mut self, thread: usize, mode: CUstreamCaptureMode) -> CUstreamCaptureMode {
        let before = self.mode_of(thread);
        match mode {
            CU_STREAM_CAPTURE_MODE_GLOBAL => self.modes.remove(&thread),
            _ => self.modes.insert(thread, mode),
        };
        before
    }

    /// Refuses a call that would invalidate a capture.
    pub fn admit(&self, thread: usize, name: &str) -> Outcome {
        let forbids = |capture: &Capture| match (self.mode_of(thread), capture.mode) {
            (CU_STREAM_CAPTURE_MODE_RELAXED, _) | (_, CU_STREAM_CAPTURE_MODE_RELAXED) => false,
            (CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_GLOBAL) => true,
            _ => capture.thread == thread,
        };
        require!(
            !(self.by_stream.values().any(forbids) && UNSAFE_CALLS.contains(&name)),
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "it invalidates a capture, because the thread's capture mode is not relaxed"
        );
        Ok(())
    }

    fn mode_of(&self, thread: usize) -> CUstreamCaptureMode {
        self.modes.get(&thread).copied().unwrap_or(CU_STREAM_CAPTURE_MODE_GLOBAL)
    }
}

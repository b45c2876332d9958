//! Primary contexts, each thread's stack of them, and peer access.

use std::ffi::{c_int, c_uint};

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{CUcontext, CUdevice};

use super::{out, require_flags};
use crate::call::Call;
use crate::driver::no_context;
use crate::failure::{Outcome, fail_if, require};

export!(
    #[class(Initialised)]
    fn cuDevicePrimaryCtxRetain(
        call: &mut Call,
        context: *mut CUcontext,
        device: CUdevice,
    ) -> Outcome {
        let device = call.device(device)?;
        *out(context)? = call.contexts[device].handle as CUcontext;
        call.contexts[device].retained += 1;
        Ok(())
    }

    #[class(Release)]
    fn cuDevicePrimaryCtxRelease_v2(call: &mut Call, device: CUdevice) -> Outcome {
        let device = call.device(device)?;
        if call.contexts[device].retained == 1 {
            call.block_until_idle(device);
        }
        // Another thread may have retained it during the wait.
        let retained = call.contexts[device].retained;
        require!(retained > 0, CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
        if retained == 1 {
            let end = call.streams.end_of(|stream| stream.device == device);
            call.streams.observe(&end);
            call.reset(device)?;
        }
        call.contexts[device].retained -= 1;
        Ok(())
    }

    #[class(Initialised)]
    fn cuDevicePrimaryCtxGetState(
        call: &mut Call,
        device: CUdevice,
        flags: *mut c_uint,
        active: *mut c_int,
    ) -> Outcome {
        *out(active)? = (call.contexts[call.device(device)?].retained > 0).into();
        *out(flags)? = 0;
        Ok(())
    }

    #[class(Initialised)]
    fn cuCtxSetCurrent(call: &mut Call, context: CUcontext) -> Outcome {
        let device = (!context.is_null()).then(|| call.context(context)).transpose()?;
        call.stack().pop();
        call.stack().extend(device);
        Ok(())
    }

    #[class(Initialised)]
    fn cuCtxPushCurrent_v2(call: &mut Call, context: CUcontext) -> Outcome {
        let device = call.context(context)?;
        call.stack().push(device);
        Ok(())
    }

    #[class(Release)]
    fn cuCtxPopCurrent_v2(call: &mut Call, context: *mut CUcontext) -> Outcome {
        let device = call.stack().pop().ok_or_else(no_context)?;
        if let Some(context) = context.as_mut() {
            *context = call.contexts[device].handle as CUcontext;
        }
        Ok(())
    }

    #[class(Initialised)]
    fn cuCtxGetCurrent(call: &mut Call, context: *mut CUcontext) -> Outcome {
        let top = call.stack().last().copied();
        *out(context)? = top.map_or(0, |device| call.contexts[device].handle) as CUcontext;
        Ok(())
    }

    #[class(Initialised)]
    fn cuCtxGetDevice(call: &mut Call, device: *mut CUdevice) -> Outcome {
        // Asking whether a context is current breaks no rule.
        *out(device)? = call.current().map_err(|failure| failure.code)? as CUdevice;
        Ok(())
    }

    #[class(InContext)]
    fn cuCtxSynchronize(call: &mut Call) -> Outcome {
        let device = call.current()?;
        let end = call.streams.end_of(|stream| stream.device == device);
        call.synchronize(&end)
    }

    #[class(InContext)]
    fn cuCtxEnablePeerAccess(call: &mut Call, peer: CUcontext, flags: c_uint) -> Outcome {
        require_flags(flags, 0)?;
        let (device, peer) = (call.current()?, call.context(peer)?);
        require!(device != peer, CUDA_ERROR_INVALID_DEVICE, "a device is not its own peer");
        fail_if(!call.settings.peer, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED)?;
        let is_new = call.memory.peers.insert((device, peer));
        fail_if(!is_new, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
    }
);

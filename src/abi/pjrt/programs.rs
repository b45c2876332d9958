//! Slots for programs, which we neither compile nor run.

use std::ffi::c_void;

use crate::abi::error::fenced;
use crate::error::{Result, ensure, error};
use crate::sys::pjrt::*;

const NO_PROGRAMS: &str = "rawbuf devices hold data, but compile and run no programs. To compute, \
    move the array, as in jax.device_put(x, jax.devices(\"cpu\")[0]). JAX also runs a program to \
    copy or deepcopy an array, to split or reorder its shards, and for a Format. For those, go \
    through the host and give a device or a sharding, with no Format: \
    jax.device_put(numpy.array(x), sharding). For another layout, use rawbuf.upload(x, layout=...)";

/// A slot that answers UNIMPLEMENTED, because it needs a compiled or running program.
pub const fn needs_a_program<Args>() -> Slot<Args> {
    extern "C" fn refuse<Args>(_: *mut Args) -> *mut PJRT_Error {
        fenced(|| Err(error!(Unimplemented, "{NO_PROGRAMS}")))
    }
    Some(refuse::<Args>)
}

pub fn destroy_executable(args: &mut PJRT_Executable_Destroy) -> Result {
    destroy(args.executable)
}

pub fn destroy_loaded(args: &mut PJRT_LoadedExecutable_Destroy) -> Result {
    destroy(args.executable)
}

pub fn destroy_context(args: &mut PJRT_ExecuteContext_Destroy) -> Result {
    destroy(args.context)
}

/// A caller that cleans up after a refusal has only null to give, which upstream allows.
fn destroy(object: *mut c_void) -> Result {
    ensure!(object.is_null(), Unimplemented, "{NO_PROGRAMS}");
    Ok(())
}

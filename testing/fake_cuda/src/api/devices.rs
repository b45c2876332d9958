//! Start-up, devices and the names of errors.

use std::ffi::{c_char, c_int, c_uint};

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{CUdevice, CUdevice_attribute};

use super::kernels::{MAX_BLOCK, MAX_GRID, MAX_SHARED_BYTES, MAX_THREADS};
use super::{c_text, not_modelled, out, require_flags};
use crate::call::{Call, lock};
use crate::failure::{Outcome, fail_if, require};

export!(
    #[class(Anytime)]
    fn cuInit(call: &mut Call, flags: c_uint) -> Outcome {
        require_flags(flags, 0)?;
        fail_if(call.is_forked, CUDA_ERROR_NOT_INITIALIZED)?;
        fail_if(call.contexts.is_empty(), CUDA_ERROR_NO_DEVICE)?;
        if !std::mem::replace(&mut call.is_initialised, true) && call.settings.early_exit {
            libc::atexit(shut_down);
        }
        Ok(())
    }

    #[class(Anytime)]
    fn cuDriverGetVersion(call: &mut Call, version: *mut c_int) -> Outcome {
        *out(version)? = call.settings.version;
        Ok(())
    }

    #[class(Initialised)]
    fn cuDeviceGetCount(call: &mut Call, count: *mut c_int) -> Outcome {
        *out(count)? = call.contexts.len() as c_int;
        Ok(())
    }

    #[class(Initialised)]
    fn cuDeviceGet(call: &mut Call, device: *mut CUdevice, ordinal: c_int) -> Outcome {
        // Asking whether a device exists breaks no rule.
        *out(device)? = call.device(ordinal).map_err(|failure| failure.code)? as CUdevice;
        Ok(())
    }

    #[class(Initialised)]
    fn cuDeviceGetName(
        call: &mut Call,
        name: *mut c_char,
        len: c_int,
        device: CUdevice,
    ) -> Outcome {
        call.device(device)?;
        // XLA runs a program only on devices of one name.
        give_text("Fake CUDA device (not a GPU)".to_owned(), name, len)
    }

    #[class(Initialised)]
    fn cuDeviceGetPCIBusId(
        call: &mut Call,
        id: *mut c_char,
        len: c_int,
        device: CUdevice,
    ) -> Outcome {
        // Like the driver's, it has capitals. No machine has this domain.
        give_text(format!("FA4E:{:02X}:00.0", call.device(device)?), id, len)
    }

    #[class(Initialised)]
    fn cuDeviceTotalMem_v2(call: &mut Call, bytes: *mut usize, device: CUdevice) -> Outcome {
        call.device(device)?;
        *out(bytes)? = call.settings.memory;
        Ok(())
    }

    #[class(Initialised)]
    fn cuDeviceGetAttribute(
        call: &mut Call,
        value: *mut c_int,
        attribute: CUdevice_attribute,
        device: CUdevice,
    ) -> Outcome {
        call.device(device)?;
        *out(value)? = attribute_of(attribute)? as c_int;
        Ok(())
    }

    #[class(Initialised)]
    fn cuDeviceCanAccessPeer(
        call: &mut Call,
        can: *mut c_int,
        device: CUdevice,
        peer: CUdevice,
    ) -> Outcome {
        *out(can)? = (call.device(device)? != call.device(peer)? && call.settings.peer).into();
        Ok(())
    }
);

unsafe fn give_text(mut text: String, place: *mut c_char, len: c_int) -> Outcome {
    require!(!place.is_null() && len > 0, "the text has no room");
    text.truncate(len as usize - 1);
    text.push('\0');
    place.copy_from(text.as_ptr().cast(), text.len());
    Ok(())
}

extern "C" fn shut_down() {
    lock().lose(CUDA_ERROR_DEINITIALIZED as u32);
}

fn attribute_of(attribute: CUdevice_attribute) -> Outcome<u32> {
    use CUdevice_attribute::*;
    Ok(match attribute {
        CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING | CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => 1,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => 8,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => 0,
        CU_DEVICE_ATTRIBUTE_WARP_SIZE => 32,
        CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK => MAX_THREADS,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK => MAX_SHARED_BYTES,
        CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X => MAX_BLOCK[0],
        CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y => MAX_BLOCK[1],
        CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z => MAX_BLOCK[2],
        CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X => MAX_GRID[0],
        CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y => MAX_GRID[1],
        CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z => MAX_GRID[2],
        other => return Err(not_modelled(other)),
    })
}

/// The driver's `cuGetErrorName`, for the common codes. It is never counted and never made to fail.
///
/// # Safety
/// `name` can be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuGetErrorName(code: u32, name: *mut *const c_char) -> u32 {
    macro_rules! named {
        ($($code:ident)*) => {
            [$(($code as u32, c_text(concat!(stringify!($code), "\0")))),*]
        };
    }
    let names = named! {
        CUDA_SUCCESS CUDA_ERROR_INVALID_VALUE CUDA_ERROR_OUT_OF_MEMORY CUDA_ERROR_NOT_INITIALIZED
        CUDA_ERROR_DEINITIALIZED CUDA_ERROR_DEVICE_UNAVAILABLE CUDA_ERROR_NO_DEVICE
        CUDA_ERROR_INVALID_DEVICE CUDA_ERROR_INVALID_CONTEXT CUDA_ERROR_ECC_UNCORRECTABLE
        CUDA_ERROR_PEER_ACCESS_UNSUPPORTED CUDA_ERROR_INVALID_PTX CUDA_ERROR_JIT_COMPILER_NOT_FOUND
        CUDA_ERROR_OPERATING_SYSTEM CUDA_ERROR_INVALID_HANDLE CUDA_ERROR_NOT_FOUND
        CUDA_ERROR_NOT_READY CUDA_ERROR_ILLEGAL_ADDRESS CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
        CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED CUDA_ERROR_PEER_ACCESS_NOT_ENABLED
        CUDA_ERROR_CONTEXT_IS_DESTROYED CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
        CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED CUDA_ERROR_MISALIGNED_ADDRESS CUDA_ERROR_LAUNCH_FAILED
        CUDA_ERROR_NOT_PERMITTED CUDA_ERROR_NOT_SUPPORTED CUDA_ERROR_UNKNOWN
    };
    let found = names.into_iter().find(|&(known, _)| known == code);
    *name = found.map_or(std::ptr::null(), |(_, name)| name.as_ptr());
    found.map_or(CUDA_ERROR_INVALID_VALUE, |_| CUDA_SUCCESS) as u32
}

//! DLPack 1.x, and the unversioned tensor that came before it. `c_tests/layout` checks them.

use std::ffi::c_void;

use super::Declaration;
use super::declare::declare;

/// The first minor version that has the 8-bit and smaller floats.
pub const DLPACK_MINOR_VERSION: u32 = 1;

declare! {
    constants {
        DLPACK_MAJOR_VERSION: u32 = 1,
        DLPACK_FLAG_BITMASK_READ_ONLY: u64 = 1,
        DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED: u64 = 4,
        kDLCPU: i32 = 1,
        kDLCUDA: i32 = 2,
        kDLCUDAHost: i32 = 3,
        kDLCUDAManaged: i32 = 13,
        kDLFloat6_e2m3fn: u8 = 15,
        kDLFloat6_e3m2fn: u8 = 16,
        kDLFloat4_e2m1fn: u8 = 17,
    }

    plain {
        DLDevice {
            device_type: i32,
            device_id: i32,
        }
        DLDataType {
            code: u8,
            bits: u8,
            lanes: u16,
        }
        DLTensor {
            data: *mut c_void,
            device: DLDevice,
            ndim: i32,
            dtype: DLDataType,
            shape: *mut i64,
            // In elements. Null means row-major.
            strides: *mut i64,
            byte_offset: u64,
        }
        DLManagedTensor {
            dl_tensor: DLTensor,
            manager_ctx: *mut c_void,
            deleter: Option<unsafe extern "C" fn(*mut DLManagedTensor)>,
        }
        DLPackVersion {
            major: u32,
            minor: u32,
        }
        DLManagedTensorVersioned {
            version: DLPackVersion,
            manager_ctx: *mut c_void,
            deleter: Option<unsafe extern "C" fn(*mut DLManagedTensorVersioned)>,
            flags: u64,
            dl_tensor: DLTensor,
        }
    }
}

//! The part of XLA's FFI (`xla/ffi/api/c_api.h`) that a wrapper of handlers needs. These layouts
//! are the same from version 0.3, whose names we use, to 0.5. `c_tests/layout` checks them.

use std::ffi::{c_char, c_int, c_void};

use super::Declaration;
use super::declare::declare;

type ExtensionBase = XLA_FFI_Extension_Base;
pub type XLA_FFI_Error = c_void;
pub type XLA_FFI_Handler = Function<XLA_FFI_CallFrame>;
pub type Function<Args> = unsafe extern "C" fn(*mut Args) -> *mut XLA_FFI_Error;

/// `XLA_FFI_Error_GetDetails_Args`. Version 0.3 has another name for it, and no `errc`.
#[repr(C)]
pub struct ErrorDetails {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_Extension_Base,
    pub error: *mut XLA_FFI_Error,
    pub message: *const c_char,
    pub errc: c_int,
}

declare! {
    constants {
        XLA_FFI_Extension_Metadata: c_int = 1,
        XLA_FFI_ExecutionStage_EXECUTE: c_int = 3,
        XLA_FFI_AttrType_ARRAY: c_int = 1,
        XLA_FFI_DataType_S32: c_int = 4,
        XLA_FFI_DataType_TOKEN: c_int = 17,
        // A result that is a buffer has the same number.
        XLA_FFI_ArgType_BUFFER: c_int = 1,
        XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE: u32 = 1,
    }

    plain {
        XLA_FFI_Extension_Base {
            struct_size: usize,
            r#type: c_int,
            next: *mut XLA_FFI_Extension_Base,
        }
        XLA_FFI_Metadata {
            struct_size: usize,
            api_version: XLA_FFI_Api_Version,
            traits: u32,
            state_type_id: i64,
        }
        XLA_FFI_Metadata_Extension {
            extension_base: XLA_FFI_Extension_Base,
            metadata: *mut XLA_FFI_Metadata,
        }
        XLA_FFI_ByteSpan {
            ptr: *const c_char,
            len: usize,
        }
        XLA_FFI_Array {
            dtype: c_int,
            size: usize,
            data: *const c_void,
        }
        XLA_FFI_CallFrame {
            // It leaves out `future`, which is there all the same.
            struct_size: usize,
            extension_start: *mut XLA_FFI_Extension_Base,
            api: *const XLA_FFI_Api,
            ctx: *mut c_void,
            stage: c_int,
            args: XLA_FFI_Args,
            rets: XLA_FFI_Args,
            attrs: XLA_FFI_Attrs,
            future: *mut c_void,
        }
        XLA_FFI_Future_Create_Args {
            // This one leaves out `future` too.
            struct_size: usize,
            extension_start: *mut XLA_FFI_Extension_Base,
            future: *mut c_void,
        }
        // Versions after 0.3 have more at the end.
        XLA_FFI_Api {
            struct_size: usize,
            extension_start: *mut XLA_FFI_Extension_Base,
            api_version: XLA_FFI_Api_Version,
            internal_api: *const c_void,
            XLA_FFI_Error_Create: Function<XLA_FFI_Error_Create_Args>,
            XLA_FFI_Error_GetMessage: Option<unsafe extern "C" fn(*mut ErrorDetails)>,
            XLA_FFI_Error_Destroy: unsafe extern "C" fn(*mut XLA_FFI_Error_Destroy_Args),
            XLA_FFI_Handler_Register: *const c_void,
            XLA_FFI_Stream_Get: Function<XLA_FFI_Stream_Get_Args>,
            XLA_FFI_Type_Register: *const c_void,
            XLA_FFI_ExecutionContext_Get: Option<Function<c_void>>,
            XLA_FFI_State_Set: *const c_void,
            XLA_FFI_State_Get: Option<Function<c_void>>,
            XLA_FFI_DeviceMemory_Allocate: *const c_void,
            XLA_FFI_DeviceMemory_Free: *const c_void,
            XLA_FFI_ThreadPool_Schedule: *const c_void,
            XLA_FFI_ThreadPool_NumThreads: *const c_void,
            XLA_FFI_Future_Create: Option<Function<XLA_FFI_Future_Create_Args>>,
            XLA_FFI_Future_SetAvailable: Option<Function<XLA_FFI_Future_SetAvailable_Args>>,
            XLA_FFI_Future_SetError: Option<Function<XLA_FFI_Future_SetError_Args>>,
            XLA_FFI_RunId_Get: *const c_void,
            XLA_FFI_DeviceOrdinal_Get: Option<Function<XLA_FFI_DeviceOrdinal_Get_Args>>,
        }
    }

    extensible {
        XLA_FFI_Api_Version { major_version: c_int, minor_version: c_int }
        XLA_FFI_Buffer { dtype: c_int, data: *mut c_void, rank: i64, dims: *const i64 }
        // `XLA_FFI_Rets` is laid out in the same way.
        XLA_FFI_Args { size: i64, types: *const c_int, args: *const *const XLA_FFI_Buffer }
        XLA_FFI_Attrs {
            size: i64,
            types: *const c_int,
            names: *const *const XLA_FFI_ByteSpan,
            attrs: *const *const c_void,
        }
        XLA_FFI_Error_Create_Args { message: *const c_char, errc: c_int }
        XLA_FFI_Error_Destroy_Args { error: *mut XLA_FFI_Error }
        XLA_FFI_Future_SetAvailable_Args { future: *mut c_void }
        XLA_FFI_Future_SetError_Args { future: *mut c_void, error: *mut XLA_FFI_Error }
        XLA_FFI_Stream_Get_Args { ctx: *mut c_void, stream: *mut c_void }
        XLA_FFI_DeviceOrdinal_Get_Args { ctx: *mut c_void, device_ordinal: i32 }
    }
}

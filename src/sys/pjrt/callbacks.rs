//! What a host and a plugin pass each other outside the arguments of a slot.

use super::*;

pub type PJRT_KeyValueGetCallback = Slot<PJRT_KeyValueGetCallback_Args>;
pub type PJRT_KeyValuePutCallback = Slot<PJRT_KeyValuePutCallback_Args>;

declare! {
    plain {
        PJRT_Chunk {
            data: *mut c_void,
            size: usize,
            deleter: Option<unsafe extern "C" fn(data: *mut c_void, deleter_arg: *mut c_void)>,
            deleter_arg: *mut c_void,
        }
    }

    sized {
        PJRT_ProcessInfo {
            struct_size: usize,
            task_id: c_int,
            incarnation_id: u64,
            state: c_int,
            error_code: c_int,
            error_message: Text,
        }
        PJRT_Buffer_CopyRawToHostFuture_Callback_Args {
            struct_size: usize,
            callback_data: *mut c_void,
            error_code: PJRT_Error_Code,
            error_message: Text,
            dst: *mut c_void,
        }
        PJRT_Buffer_DonateWithControlDependency_Callback_Args {
            struct_size: usize,
            callback_data: *mut c_void,
            error_code: PJRT_Error_Code,
            error_message: Text,
        }
    }

    extensible {
        PJRT_KeyValueGetCallback_Args {
            key: Text,
            timeout_in_ms: c_int,
            callback_error: *mut PJRT_CallbackError,
            user_arg: *mut c_void,
            value: Text,
            value_deleter_callback: Callback<c_char>,
        }
        PJRT_KeyValuePutCallback_Args {
            key: Text,
            value: Text,
            callback_error: *mut PJRT_CallbackError,
            user_arg: *mut c_void,
        }
    }
}

//! The events and promises that a raw buffer's vtable takes and returns.

use super::*;

declare! {
    enums {
        PJRT_DeviceEvent_State {
            PJRT_DeviceEvent_State_Unavailable = 0,
            PJRT_DeviceEvent_State_Ready = 1,
            PJRT_DeviceEvent_State_Error = 2,
        }
    }

    plain {
        PJRT_DeviceEvent {
            vtable: *const PJRT_DeviceEvent_FunctionTable,
            device_event: *mut c_void,
        }
        PJRT_DeviceEventVector {
            data: *mut PJRT_DeviceEvent,
            size: usize,
            capacity: usize,
            destroy: Callback<PJRT_DeviceEvent>,
        }
        PJRT_DeviceEventPromise { vtable: *const PJRT_DeviceEventPromise_FunctionTable }
    }

    sized {
        PJRT_DeviceEventPromise_FunctionTable {
            struct_size: usize,
            instance_size: usize,
            extension_start: *mut PJRT_Extension_Base,
            inc_ref: Callback<PJRT_DeviceEventPromise>,
            dec_ref: Callback<PJRT_DeviceEventPromise>,
            event: Option<unsafe extern "C" fn(
                promise: *mut PJRT_DeviceEventPromise,
            ) -> PJRT_DeviceEvent>,
            set: Option<unsafe extern "C" fn(
                promise: *mut PJRT_DeviceEventPromise,
                event: PJRT_DeviceEvent,
            )>,
            set_error: Option<unsafe extern "C" fn(
                promise: *mut PJRT_DeviceEventPromise,
                error: *mut PJRT_Error,
            )>,
            set_ready: Callback<PJRT_DeviceEventPromise>,
        }
    }

    extensible {
        PJRT_DeviceEvent_FunctionTable {
            inc_ref: Callback<c_void>,
            dec_ref: Callback<c_void>,
            and_then: Option<unsafe extern "C" fn(
                device_event: *mut c_void,
                callback: Callback<c_void>,
                user_arg: *mut c_void,
            )>,
            get_error_if_present: Option<unsafe extern "C" fn(
                device_event: *mut c_void,
                code: *mut PJRT_Error_Code,
                message: *mut *const c_char,
                message_size: *mut usize,
            ) -> c_int>,
            parent: *const PJRT_DeviceEvent_FunctionTable,
            get_state: Option<unsafe extern "C" fn(
                device_event: *mut c_void,
            ) -> PJRT_DeviceEvent_State>,
            get_definition_stream: Option<unsafe extern "C" fn(
                device_event: *mut c_void,
                sequence_number: *mut u64,
            ) -> isize>,
        }
    }
}

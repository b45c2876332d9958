//! Clients and their key-value callbacks.

use super::*;

pub type PJRT_KeyValueGetCallback_ValueDeleter = Option<unsafe extern "C" fn(value: *mut c_char)>;
pub type PJRT_KeyValueGetCallback =
    Option<unsafe extern "C" fn(args: *mut PJRT_KeyValueGetCallback_Args) -> *mut PJRT_Error>;
pub type PJRT_KeyValueTryGetCallback_ValueDeleter =
    Option<unsafe extern "C" fn(value: *mut c_char)>;
pub type PJRT_KeyValueTryGetCallback =
    Option<unsafe extern "C" fn(args: *mut PJRT_KeyValueTryGetCallback_Args) -> *mut PJRT_Error>;
pub type PJRT_KeyValuePutCallback =
    Option<unsafe extern "C" fn(args: *mut PJRT_KeyValuePutCallback_Args) -> *mut PJRT_Error>;

declare! {
    enums {
        PJRT_ProcessState {
            PJRT_ProcessState_kUnspecified = 0,
            PJRT_ProcessState_kUninitialized = 1,
            PJRT_ProcessState_kDisconnected = 2,
            PJRT_ProcessState_kConnected = 3,
            PJRT_ProcessState_kError = 4,
        }
    }

    opaque {
        PJRT_Client,
    }

    sized {
        PJRT_ProcessInfo {
            struct_size: usize,
            task_id: c_int,
            incarnation_id: u64,
            state: PJRT_ProcessState,
            error_code: c_int,
            error_message: *const c_char,
            error_message_size: usize,
        }
    }

    extensible {
        PJRT_KeyValueGetCallback_Args {
            key: *const c_char,
            key_size: usize,
            timeout_in_ms: c_int,
            callback_error: *mut PJRT_CallbackError,
            user_arg: *mut c_void,
            value: *mut c_char,
            value_size: usize,
            value_deleter_callback: PJRT_KeyValueGetCallback_ValueDeleter,
        }
        PJRT_KeyValueTryGetCallback_Args {
            key: *const c_char,
            key_size: usize,
            callback_error: *mut PJRT_CallbackError,
            user_arg: *mut c_void,
            value: *mut c_char,
            value_size: usize,
            value_deleter_callback: PJRT_KeyValueTryGetCallback_ValueDeleter,
        }
        PJRT_KeyValuePutCallback_Args {
            key: *const c_char,
            key_size: usize,
            value: *const c_char,
            value_size: usize,
            callback_error: *mut PJRT_CallbackError,
            user_arg: *mut c_void,
        }
        PJRT_Client_Create_Args {
            create_options: *const PJRT_NamedValue,
            num_options: usize,
            kv_get_callback: PJRT_KeyValueGetCallback,
            kv_get_user_arg: *mut c_void,
            kv_put_callback: PJRT_KeyValuePutCallback,
            kv_put_user_arg: *mut c_void,
            client: *mut PJRT_Client,
            kv_try_get_callback: PJRT_KeyValueTryGetCallback,
            kv_try_get_user_arg: *mut c_void,
        }
        PJRT_Client_Destroy_Args { client: *mut PJRT_Client }
        PJRT_Client_PlatformName_Args {
            client: *mut PJRT_Client,
            platform_name: *const c_char,
            platform_name_size: usize,
        }
        PJRT_Client_ProcessIndex_Args { client: *mut PJRT_Client, process_index: c_int }
        PJRT_Client_PlatformVersion_Args {
            client: *mut PJRT_Client,
            platform_version: *const c_char,
            platform_version_size: usize,
        }
        PJRT_Client_TopologyDescription_Args {
            client: *mut PJRT_Client,
            topology: *mut PJRT_TopologyDescription,
        }
        PJRT_Client_Devices_Args {
            client: *mut PJRT_Client,
            devices: *const *mut PJRT_Device,
            num_devices: usize,
        }
        PJRT_Client_AddressableDevices_Args {
            client: *mut PJRT_Client,
            addressable_devices: *const *mut PJRT_Device,
            num_addressable_devices: usize,
        }
        PJRT_Client_LookupDevice_Args {
            client: *mut PJRT_Client,
            id: c_int,
            device: *mut PJRT_Device,
        }
        PJRT_Client_LookupAddressableDevice_Args {
            client: *mut PJRT_Client,
            local_hardware_id: c_int,
            addressable_device: *mut PJRT_Device,
        }
        PJRT_Client_UpdateGlobalProcessInfo_Args {
            client: *mut PJRT_Client,
            process_infos: *mut PJRT_ProcessInfo,
            num_process_infos: usize,
        }
        PJRT_Client_AddressableMemories_Args {
            client: *mut PJRT_Client,
            addressable_memories: *const *mut PJRT_Memory,
            num_addressable_memories: usize,
        }
        PJRT_Client_DefaultDeviceAssignment_Args {
            client: *mut PJRT_Client,
            num_replicas: c_int,
            num_partitions: c_int,
            default_assignment_size: usize,
            default_assignment: *mut c_int,
        }
        PJRT_Client_DmaMap_Args { client: *mut PJRT_Client, data: *mut c_void, size: usize }
        PJRT_Client_DmaUnmap_Args { client: *mut PJRT_Client, data: *mut c_void }
    }
}

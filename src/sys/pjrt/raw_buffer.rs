//! The RawBuffer extension and the vtable of a raw buffer.

use super::*;

declare! {
    constants {
        PJRT_API_RAW_BUFFER_EXTENSION_VERSION = 2,
    }

    plain {
        PJRT_RawBuffer { vtable: *const PJRT_RawBuffer_FunctionTable }
    }

    sized {
        PJRT_RawBuffer_FunctionTable {
            struct_size: usize,
            instance_size: usize,
            extension_start: *mut PJRT_Extension_Base,
            inc_ref: Option<unsafe extern "C" fn(raw_buffer: *mut PJRT_RawBuffer)>,
            dec_ref: Option<unsafe extern "C" fn(raw_buffer: *mut PJRT_RawBuffer)>,
            get_on_device_size_in_bytes: Option<unsafe extern "C" fn(
                raw_buffer: *const PJRT_RawBuffer,
            ) -> usize>,
            get_memory_space: Option<unsafe extern "C" fn(
                raw_buffer: *const PJRT_RawBuffer,
            ) -> *mut PJRT_Memory>,
            get_host_pointer: Option<unsafe extern "C" fn(
                raw_buffer: *const PJRT_RawBuffer,
            ) -> *mut c_void>,
            copy_raw_host_to_device_and_return_event: Option<unsafe extern "C" fn(
                raw_buffer: *mut PJRT_RawBuffer,
                src: *const c_void,
                offset: i64,
                transfer_size: i64,
                dependencies: *mut PJRT_DeviceEventVector,
                event: *mut PJRT_DeviceEvent,
            ) -> *mut PJRT_Error>,
            copy_raw_device_to_host_and_return_event: Option<unsafe extern "C" fn(
                raw_buffer: *mut PJRT_RawBuffer,
                dst: *mut c_void,
                offset: i64,
                transfer_size: i64,
                dependencies: *mut PJRT_DeviceEventVector,
                event: *mut PJRT_DeviceEvent,
            ) -> *mut PJRT_Error>,
            opaque_device_memory_data_pointer: Option<unsafe extern "C" fn(
                raw_buffer: *const PJRT_RawBuffer,
            ) -> *mut c_void>,
            make_allocation_ready_event: Option<unsafe extern "C" fn(
                raw_buffer: *mut PJRT_RawBuffer,
                event: *mut PJRT_DeviceEvent,
            ) -> *mut PJRT_Error>,
            get_raw_buffer_async_value: Option<unsafe extern "C" fn(
                raw_buffer: *mut PJRT_RawBuffer,
                event: *mut PJRT_DeviceEvent,
            ) -> *mut PJRT_Error>,
            is_mutable: Option<unsafe extern "C" fn(raw_buffer: *const PJRT_RawBuffer) -> CBool>,
            slice: Option<unsafe extern "C" fn(
                raw_buffer: *mut PJRT_RawBuffer,
                offset: i64,
                slice_size: i64,
                sliced_buffer: *mut *mut PJRT_RawBuffer,
            ) -> *mut PJRT_Error>,
            schedule_copy_to: Option<unsafe extern "C" fn(
                src_buffer: *mut PJRT_RawBuffer,
                transfer_dependency_events: *mut PJRT_DeviceEventVector,
                dst_buffer: *mut PJRT_RawBuffer,
                definition_event_promise: *mut PJRT_DeviceEventPromise,
                src_usage_event_promise: *mut PJRT_DeviceEventPromise,
                allocation_event_callback: Option<unsafe extern "C" fn(
                    status: *mut PJRT_Error,
                    user_data: *mut c_void,
                )>,
                allocation_event_user_data: *mut c_void,
            )>,
        }
        PJRT_RawBuffer_Extension {
            base: PJRT_Extension_Base,
            PJRT_RawBuffer_CreateRawAliasOfBuffer: Slot<PJRT_RawBuffer_CreateRawAliasOfBuffer_Args>,
            PJRT_RawBuffer_Destroy: Slot<PJRT_RawBuffer_Destroy_Args>,
            PJRT_RawBuffer_GetOnDeviceSizeInBytes: Slot<PJRT_RawBuffer_GetOnDeviceSizeInBytes_Args>,
            PJRT_RawBuffer_GetMemorySpace: Slot<PJRT_RawBuffer_GetMemorySpace_Args>,
            PJRT_RawBuffer_CopyRawHostToDevice: Slot<PJRT_RawBuffer_CopyRawHostToDevice_Args>,
            PJRT_RawBuffer_CopyRawDeviceToHost: Slot<PJRT_RawBuffer_CopyRawDeviceToHost_Args>,
            PJRT_RawBuffer_GetHostPointer: Slot<PJRT_RawBuffer_GetHostPointer_Args>,
        }
    }

    extensible {
        PJRT_RawBuffer_CreateRawAliasOfBuffer_Args {
            buffer: *mut PJRT_Buffer,
            raw_buffer: *mut PJRT_RawBuffer,
        }
        PJRT_RawBuffer_Destroy_Args { buffer: *mut PJRT_RawBuffer }
        PJRT_RawBuffer_GetHostPointer_Args {
            buffer: *mut PJRT_RawBuffer,
            host_pointer: *mut c_void,
        }
        PJRT_RawBuffer_GetOnDeviceSizeInBytes_Args {
            buffer: *mut PJRT_RawBuffer,
            on_device_size_in_bytes: usize,
        }
        PJRT_RawBuffer_GetMemorySpace_Args {
            buffer: *mut PJRT_RawBuffer,
            memory_space: *mut PJRT_Memory,
        }
        PJRT_RawBuffer_CopyRawDeviceToHost_Args {
            buffer: *mut PJRT_RawBuffer,
            dst: *mut c_void,
            offset: i64,
            transfer_size: i64,
            event: *mut PJRT_Event,
        }
        PJRT_RawBuffer_CopyRawHostToDevice_Args {
            buffer: *mut PJRT_RawBuffer,
            src: *const c_void,
            offset: i64,
            transfer_size: i64,
            event: *mut PJRT_Event,
        }
    }
}

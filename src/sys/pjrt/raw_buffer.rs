//! The RawBuffer extension and the vtable of a raw buffer.

use super::*;

type RawGetter<T> = Option<unsafe extern "C" fn(raw_buffer: *const PJRT_RawBuffer) -> T>;
type EventGetter = Option<
    unsafe extern "C" fn(
        raw_buffer: *mut PJRT_RawBuffer,
        event: *mut PJRT_DeviceEvent,
    ) -> *mut PJRT_Error,
>;

declare! {
    constants {
        PJRT_API_RAW_BUFFER_EXTENSION_VERSION: c_int = 2,
    }

    plain {
        PJRT_RawBuffer { vtable: *const PJRT_RawBuffer_FunctionTable }
    }

    sized {
        PJRT_RawBuffer_FunctionTable {
            struct_size: usize,
            instance_size: usize,
            extension_start: *mut PJRT_Extension_Base,
            inc_ref: Callback<PJRT_RawBuffer>,
            dec_ref: Callback<PJRT_RawBuffer>,
            get_on_device_size_in_bytes: RawGetter<usize>,
            get_memory_space: RawGetter<*mut PJRT_Memory>,
            get_host_pointer: RawGetter<*mut c_void>,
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
            opaque_device_memory_data_pointer: RawGetter<*mut c_void>,
            make_allocation_ready_event: EventGetter,
            get_raw_buffer_async_value: EventGetter,
            is_mutable: RawGetter<CBool>,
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
                allocation_event_callback: Option<unsafe extern "C" fn(status: *mut PJRT_Error, user_data: *mut c_void)>,
                allocation_event_user_data: *mut c_void,
            )>,
        }
    }

    table {
        PJRT_RawBuffer_Extension { base: PJRT_Extension_Base }
    }

    slots {
        PJRT_RawBuffer_CreateRawAliasOfBuffer {
            buffer: *mut PJRT_Buffer,
            raw_buffer: *mut PJRT_RawBuffer,
        }
        PJRT_RawBuffer_Destroy { buffer: *mut PJRT_RawBuffer }
        PJRT_RawBuffer_GetOnDeviceSizeInBytes {
            buffer: *mut PJRT_RawBuffer,
            on_device_size_in_bytes: usize,
        }
        PJRT_RawBuffer_GetMemorySpace {
            buffer: *mut PJRT_RawBuffer,
            memory_space: *mut PJRT_Memory,
        }
        PJRT_RawBuffer_CopyRawHostToDevice {
            buffer: *mut PJRT_RawBuffer,
            src: *const c_void,
            offset: i64,
            transfer_size: i64,
            event: *mut PJRT_Event,
        }
        PJRT_RawBuffer_CopyRawDeviceToHost {
            buffer: *mut PJRT_RawBuffer,
            dst: *mut c_void,
            offset: i64,
            transfer_size: i64,
            event: *mut PJRT_Event,
        }
        PJRT_RawBuffer_GetHostPointer { buffer: *mut PJRT_RawBuffer, host_pointer: *mut c_void }
    }
}

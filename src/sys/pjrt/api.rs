//! The function table: its slots in order, each with the fields of its argument struct.
//!
//! Slots that only compile or execute have none here, since we never read them.

use super::*;

declare! {
    table {
        PJRT_Api {
            struct_size: usize,
            extension_start: *mut PJRT_Extension_Base,
            pjrt_api_version: PJRT_Api_Version,
            PJRT_Error_Destroy: Callback<PJRT_Error_Destroy_Args>,
            PJRT_Error_Message: Callback<PJRT_Error_Message_Args>,
        }
    }

    slots {
        PJRT_Error_GetCode { error: *const PJRT_Error, code: PJRT_Error_Code }
        PJRT_Plugin_Initialize {}
        PJRT_Plugin_Attributes { attributes: List<PJRT_NamedValue> }
        PJRT_Event_Destroy { event: *mut PJRT_Event }
        PJRT_Event_IsReady { event: *mut PJRT_Event, is_ready: CBool }
        PJRT_Event_Error { event: *mut PJRT_Event }
        PJRT_Event_Await { event: *mut PJRT_Event }
        PJRT_Event_OnReady {
            event: *mut PJRT_Event,
            callback: Option<unsafe extern "C" fn(error: *mut PJRT_Error, user_arg: *mut c_void)>,
            user_arg: *mut c_void,
        }
        PJRT_Client_Create {
            create_options: List<PJRT_NamedValue>,
            kv_get_callback: PJRT_KeyValueGetCallback,
            kv_get_user_arg: *mut c_void,
            kv_put_callback: PJRT_KeyValuePutCallback,
            kv_put_user_arg: *mut c_void,
            client: *mut PJRT_Client,
            kv_try_get_callback: *const c_void,
            kv_try_get_user_arg: *mut c_void,
        }
        PJRT_Client_Destroy { client: *mut PJRT_Client }
        PJRT_Client_PlatformName { client: *mut PJRT_Client, platform_name: Text }
        PJRT_Client_ProcessIndex { client: *mut PJRT_Client, process_index: c_int }
        PJRT_Client_PlatformVersion { client: *mut PJRT_Client, platform_version: Text }
        PJRT_Client_Devices { client: *mut PJRT_Client, devices: List<*mut PJRT_Device> }
        PJRT_Client_AddressableDevices {
            client: *mut PJRT_Client,
            addressable_devices: List<*mut PJRT_Device>,
        }
        PJRT_Client_LookupDevice { client: *mut PJRT_Client, id: c_int, device: *mut PJRT_Device }
        PJRT_Client_LookupAddressableDevice {
            client: *mut PJRT_Client,
            local_hardware_id: c_int,
            addressable_device: *mut PJRT_Device,
        }
        PJRT_Client_AddressableMemories {
            client: *mut PJRT_Client,
            addressable_memories: List<*mut PJRT_Memory>,
        }
        PJRT_Client_Compile,
        PJRT_Client_DefaultDeviceAssignment {
            client: *mut PJRT_Client,
            num_replicas: c_int,
            num_partitions: c_int,
            default_assignment_size: usize,
            default_assignment: *mut c_int,
        }
        PJRT_Client_BufferFromHostBuffer {
            client: *mut PJRT_Client,
            data: *const c_void,
            r#type: PJRT_Buffer_Type,
            dims: List<i64>,
            byte_strides: List<i64>,
            host_buffer_semantics: c_int,
            device: *mut PJRT_Device,
            memory: *mut PJRT_Memory,
            device_layout: *mut PJRT_Buffer_MemoryLayout,
            done_with_host_buffer: *mut PJRT_Event,
            buffer: *mut PJRT_Buffer,
        }
        PJRT_DeviceDescription_Id { device_description: *mut PJRT_DeviceDescription, id: c_int }
        PJRT_DeviceDescription_ProcessIndex {
            device_description: *mut PJRT_DeviceDescription,
            process_index: c_int,
        }
        PJRT_DeviceDescription_Attributes {
            device_description: *mut PJRT_DeviceDescription,
            num_attributes: usize,
            attributes: *const PJRT_NamedValue,
        }
        PJRT_DeviceDescription_Kind {
            device_description: *mut PJRT_DeviceDescription,
            device_kind: Text,
        }
        PJRT_DeviceDescription_DebugString {
            device_description: *mut PJRT_DeviceDescription,
            debug_string: Text,
        }
        PJRT_DeviceDescription_ToString {
            device_description: *mut PJRT_DeviceDescription,
            to_string: Text,
        }
        PJRT_Device_GetDescription {
            device: *mut PJRT_Device,
            device_description: *mut PJRT_DeviceDescription,
        }
        PJRT_Device_IsAddressable { device: *mut PJRT_Device, is_addressable: CBool }
        PJRT_Device_LocalHardwareId { device: *mut PJRT_Device, local_hardware_id: c_int }
        PJRT_Device_AddressableMemories {
            device: *mut PJRT_Device,
            memories: List<*mut PJRT_Memory>,
        }
        PJRT_Device_DefaultMemory { device: *mut PJRT_Device, memory: *mut PJRT_Memory }
        PJRT_Device_MemoryStats {
            device: *mut PJRT_Device,
            bytes_in_use: i64,
            peak_bytes_in_use: i64,
            peak_bytes_in_use_is_set: CBool,
            num_allocs: i64,
            num_allocs_is_set: CBool,
            largest_alloc_size: i64,
            largest_alloc_size_is_set: CBool,
            bytes_limit: i64,
            bytes_limit_is_set: CBool,
            bytes_reserved: i64,
            bytes_reserved_is_set: CBool,
            peak_bytes_reserved: i64,
            peak_bytes_reserved_is_set: CBool,
            bytes_reservable_limit: i64,
            bytes_reservable_limit_is_set: CBool,
            largest_free_block_bytes: i64,
            largest_free_block_bytes_is_set: CBool,
            pool_bytes: i64,
            pool_bytes_is_set: CBool,
            peak_pool_bytes: i64,
            peak_pool_bytes_is_set: CBool,
            peak_allocated_bytes: i64,
            peak_allocated_bytes_is_set: CBool,
        }
        PJRT_Memory_Id { memory: *mut PJRT_Memory, id: c_int }
        PJRT_Memory_Kind { memory: *mut PJRT_Memory, kind: Text }
        PJRT_Memory_DebugString { memory: *mut PJRT_Memory, debug_string: Text }
        PJRT_Memory_ToString { memory: *mut PJRT_Memory, to_string: Text }
        PJRT_Memory_AddressableByDevices {
            memory: *mut PJRT_Memory,
            devices: List<*mut PJRT_Device>,
        }
        PJRT_Executable_Destroy { executable: *mut c_void }
        PJRT_Executable_Name,
        PJRT_Executable_NumReplicas,
        PJRT_Executable_NumPartitions,
        PJRT_Executable_NumOutputs,
        PJRT_Executable_SizeOfGeneratedCodeInBytes,
        PJRT_Executable_GetCostAnalysis,
        PJRT_Executable_OutputMemoryKinds,
        PJRT_Executable_OptimizedProgram,
        PJRT_Executable_Serialize,
        PJRT_LoadedExecutable_Destroy { executable: *mut c_void }
        PJRT_LoadedExecutable_GetExecutable,
        PJRT_LoadedExecutable_AddressableDevices,
        PJRT_LoadedExecutable_Delete,
        PJRT_LoadedExecutable_IsDeleted,
        PJRT_LoadedExecutable_Execute,
        PJRT_Executable_DeserializeAndLoad,
        PJRT_LoadedExecutable_Fingerprint,
        PJRT_Buffer_Destroy { buffer: *mut PJRT_Buffer }
        PJRT_Buffer_ElementType { buffer: *mut PJRT_Buffer, r#type: PJRT_Buffer_Type }
        PJRT_Buffer_Dimensions { buffer: *mut PJRT_Buffer, dims: List<i64> }
        PJRT_Buffer_UnpaddedDimensions { buffer: *mut PJRT_Buffer, unpadded_dims: List<i64> }
        PJRT_Buffer_DynamicDimensionIndices {
            buffer: *mut PJRT_Buffer,
            dynamic_dim_indices: List<usize>,
        }
        PJRT_Buffer_GetMemoryLayout { buffer: *mut PJRT_Buffer, layout: PJRT_Buffer_MemoryLayout }
        PJRT_Buffer_OnDeviceSizeInBytes { buffer: *mut PJRT_Buffer, on_device_size_in_bytes: usize }
        PJRT_Buffer_Device { buffer: *mut PJRT_Buffer, device: *mut PJRT_Device }
        PJRT_Buffer_Memory { buffer: *mut PJRT_Buffer, memory: *mut PJRT_Memory }
        PJRT_Buffer_Delete { buffer: *mut PJRT_Buffer }
        PJRT_Buffer_IsDeleted { buffer: *mut PJRT_Buffer, is_deleted: CBool }
        PJRT_Buffer_CopyToDevice {
            buffer: *mut PJRT_Buffer,
            dst_device: *mut PJRT_Device,
            dst_buffer: *mut PJRT_Buffer,
        }
        PJRT_Buffer_ToHostBuffer {
            src: *mut PJRT_Buffer,
            host_layout: *mut PJRT_Buffer_MemoryLayout,
            dst: *mut c_void,
            dst_size: usize,
            event: *mut PJRT_Event,
        }
        PJRT_Buffer_IsOnCpu { buffer: *mut PJRT_Buffer, is_on_cpu: CBool }
        PJRT_Buffer_ReadyEvent { buffer: *mut PJRT_Buffer, event: *mut PJRT_Event }
        PJRT_Buffer_UnsafePointer { buffer: *mut PJRT_Buffer, buffer_pointer: usize }
        PJRT_Buffer_IncreaseExternalReferenceCount { buffer: *mut PJRT_Buffer }
        PJRT_Buffer_DecreaseExternalReferenceCount { buffer: *mut PJRT_Buffer }
        PJRT_Buffer_OpaqueDeviceMemoryDataPointer {
            buffer: *mut PJRT_Buffer,
            device_memory_ptr: *mut c_void,
        }
        PJRT_CopyToDeviceStream_Destroy { stream: *mut PJRT_CopyToDeviceStream }
        PJRT_CopyToDeviceStream_AddChunk {
            stream: *mut PJRT_CopyToDeviceStream,
            chunk: *mut PJRT_Chunk,
            transfer_complete: *mut PJRT_Event,
        }
        PJRT_CopyToDeviceStream_TotalBytes {
            stream: *mut PJRT_CopyToDeviceStream,
            total_bytes: i64,
        }
        PJRT_CopyToDeviceStream_GranuleSize {
            stream: *mut PJRT_CopyToDeviceStream,
            granule_size_in_bytes: i64,
        }
        PJRT_CopyToDeviceStream_CurrentBytes {
            stream: *mut PJRT_CopyToDeviceStream,
            current_bytes: i64,
        }
        PJRT_TopologyDescription_Create {
            topology_name: Text,
            create_options: List<PJRT_NamedValue>,
            topology: *mut PJRT_TopologyDescription,
        }
        PJRT_TopologyDescription_Destroy { topology: *mut PJRT_TopologyDescription }
        PJRT_TopologyDescription_PlatformName {
            topology: *const PJRT_TopologyDescription,
            platform_name: Text,
        }
        PJRT_TopologyDescription_PlatformVersion {
            topology: *mut PJRT_TopologyDescription,
            platform_version: Text,
        }
        PJRT_TopologyDescription_GetDeviceDescriptions {
            topology: *const PJRT_TopologyDescription,
            descriptions: List<*mut PJRT_DeviceDescription>,
        }
        PJRT_TopologyDescription_Serialize {
            topology: *mut PJRT_TopologyDescription,
            serialized_bytes: Text,
            serialized_topology: *mut c_void,
            serialized_topology_deleter: Callback<c_void>,
        }
        PJRT_TopologyDescription_Attributes {
            topology: *mut PJRT_TopologyDescription,
            attributes: List<PJRT_NamedValue>,
        }
        PJRT_Compile,
        PJRT_Executable_OutputElementTypes,
        PJRT_Executable_OutputDimensions,
        PJRT_Buffer_CopyToMemory {
            buffer: *mut PJRT_Buffer,
            dst_memory: *mut PJRT_Memory,
            dst_buffer: *mut PJRT_Buffer,
        }
        PJRT_Client_CreateViewOfDeviceBuffer {
            client: *mut PJRT_Client,
            device_buffer_ptr: *mut c_void,
            dims: List<i64>,
            element_type: PJRT_Buffer_Type,
            layout: *mut PJRT_Buffer_MemoryLayout,
            device: *mut PJRT_Device,
            on_delete_callback: Option<unsafe extern "C" fn(
                device_buffer_ptr: *mut c_void,
                user_arg: *mut c_void,
            )>,
            on_delete_callback_arg: *mut c_void,
            stream: isize,
            buffer: *mut PJRT_Buffer,
            memory: *mut PJRT_Memory,
        }
        PJRT_Executable_Fingerprint,
        PJRT_Client_TopologyDescription {
            client: *mut PJRT_Client,
            topology: *mut PJRT_TopologyDescription,
        }
        PJRT_Executable_GetCompiledMemoryStats,
        PJRT_Memory_Kind_Id { memory: *mut PJRT_Memory, kind_id: c_int }
        PJRT_ExecuteContext_Create,
        PJRT_ExecuteContext_Destroy { context: *mut c_void }
        PJRT_Buffer_CopyRawToHost {
            buffer: *mut PJRT_Buffer,
            dst: *mut c_void,
            offset: i64,
            transfer_size: i64,
            event: *mut PJRT_Event,
        }
        PJRT_AsyncHostToDeviceTransferManager_Destroy {
            transfer_manager: *mut PJRT_AsyncHostToDeviceTransferManager,
        }
        PJRT_AsyncHostToDeviceTransferManager_TransferData {
            transfer_manager: *mut PJRT_AsyncHostToDeviceTransferManager,
            buffer_index: c_int,
            data: *const c_void,
            offset: i64,
            transfer_size: i64,
            is_last_transfer: CBool,
            done_with_h2d_transfer: *mut PJRT_Event,
        }
        PJRT_Client_CreateBuffersForAsyncHostToDevice {
            client: *mut PJRT_Client,
            shape_specs: List<PJRT_ShapeSpec>,
            device_layouts: List<*mut PJRT_Buffer_MemoryLayout>,
            memory: *mut PJRT_Memory,
            transfer_manager: *mut PJRT_AsyncHostToDeviceTransferManager,
        }
        PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer {
            transfer_manager: *mut PJRT_AsyncHostToDeviceTransferManager,
            buffer_index: c_int,
            buffer_out: *mut PJRT_Buffer,
        }
        PJRT_AsyncHostToDeviceTransferManager_Device {
            transfer_manager: *mut PJRT_AsyncHostToDeviceTransferManager,
            device_out: *mut PJRT_Device,
        }
        PJRT_AsyncHostToDeviceTransferManager_BufferCount {
            transfer_manager: *mut PJRT_AsyncHostToDeviceTransferManager,
            buffer_count: usize,
        }
        PJRT_AsyncHostToDeviceTransferManager_BufferSize {
            transfer_manager: *mut PJRT_AsyncHostToDeviceTransferManager,
            buffer_index: c_int,
            buffer_size: usize,
        }
        PJRT_AsyncHostToDeviceTransferManager_SetBufferError {
            transfer_manager: *mut PJRT_AsyncHostToDeviceTransferManager,
            buffer_index: c_int,
            error_code: PJRT_Error_Code,
            error_message: Text,
        }
        PJRT_AsyncHostToDeviceTransferManager_AddMetadata {
            transfer_manager: *mut PJRT_AsyncHostToDeviceTransferManager,
            transfer_metadata: List<PJRT_NamedValue>,
        }
        PJRT_Client_DmaMap { client: *mut PJRT_Client, data: *mut c_void, size: usize }
        PJRT_Client_DmaUnmap { client: *mut PJRT_Client, data: *mut c_void }
        PJRT_Client_CreateUninitializedBuffer {
            client: *mut PJRT_Client,
            shape_dims: List<i64>,
            shape_element_type: PJRT_Buffer_Type,
            shape_layout: *mut PJRT_Buffer_MemoryLayout,
            device: *mut PJRT_Device,
            memory: *mut PJRT_Memory,
            buffer: *mut PJRT_Buffer,
        }
        PJRT_Client_UpdateGlobalProcessInfo {
            client: *mut PJRT_Client,
            process_infos: List<PJRT_ProcessInfo>,
        }
        PJRT_TopologyDescription_Deserialize {
            serialized_topology: Text,
            topology: *mut PJRT_TopologyDescription,
        }
        PJRT_Client_CreateAliasBuffer {
            client: *mut PJRT_Client,
            memory: *mut PJRT_Memory,
            shape_dims: List<i64>,
            shape_element_type: PJRT_Buffer_Type,
            shape_layout: *mut PJRT_Buffer_MemoryLayout,
            alias_buffer: *mut PJRT_Buffer,
            fulfill_alias_buffer_cb: *mut PJRT_FulfillAliasBufferCallback,
        }
        PJRT_Client_FulfillAliasBuffer {
            client: *mut PJRT_Client,
            buffer: *mut PJRT_Buffer,
            status_code: PJRT_Error_Code,
            error_message: Text,
            fulfill_alias_buffer_cb: *mut PJRT_FulfillAliasBufferCallback,
        }
        PJRT_LoadedExecutable_GetDeviceAssignment,
        PJRT_Client_CreateErrorBuffer {
            client: *mut PJRT_Client,
            error_code: PJRT_Error_Code,
            error_message: Text,
            shape_dims: List<i64>,
            shape_element_type: PJRT_Buffer_Type,
            shape_layout: *mut PJRT_Buffer_MemoryLayout,
            memory: *mut PJRT_Memory,
            buffer: *mut PJRT_Buffer,
            payload: List<PJRT_NamedValue>,
        }
        PJRT_AsyncHostToDeviceTransferManager_TransferLiteral {
            transfer_manager: *mut PJRT_AsyncHostToDeviceTransferManager,
            buffer_index: c_int,
            data: *const c_void,
            shape_dims: List<i64>,
            shape_element_type: PJRT_Buffer_Type,
            shape_layout: *mut PJRT_Buffer_MemoryLayout,
            done_with_h2d_transfer: *mut PJRT_Event,
        }
        PJRT_Buffer_CopyRawToHostFuture {
            buffer: *mut PJRT_Buffer,
            offset: i64,
            transfer_size: i64,
            event: *mut PJRT_Event,
            callback_data: *mut c_void,
            future_ready_callback: Callback<PJRT_Buffer_CopyRawToHostFuture_Callback_Args>,
        }
        PJRT_Device_PoisonExecution,
        PJRT_Device_CreateAsyncTrackingEvent {
            device: *mut PJRT_Device,
            description: Text,
            event: *mut PJRT_AsyncTrackingEvent,
        }
        PJRT_AsyncTrackingEvent_Destroy { event: *mut PJRT_AsyncTrackingEvent }
        PJRT_Executable_GetCompileOptions,
        PJRT_Buffer_DonateWithControlDependency {
            buffer: *mut PJRT_Buffer,
            callback_data: *mut c_void,
            dependency_ready_callback:
                Callback<PJRT_Buffer_DonateWithControlDependency_Callback_Args>,
            out_buffer: *mut PJRT_Buffer,
        }
        PJRT_Event_Create { event: *mut PJRT_Event }
        PJRT_Event_Set { event: *mut PJRT_Event, error_code: PJRT_Error_Code, error_message: Text }
        PJRT_Device_GetAttributes {
            device: *mut PJRT_Device,
            attributes: List<PJRT_NamedValue>,
            device_attributes: *mut PJRT_Device_Attributes,
            attributes_deleter: Callback<PJRT_Device_Attributes>,
        }
        PJRT_Client_Load,
        PJRT_LoadedExecutable_AddressableDeviceLogicalIds,
        PJRT_Buffer_Bitcast {
            buffer: *mut PJRT_Buffer,
            element_type: PJRT_Buffer_Type,
            dims: List<i64>,
            device_layout: *mut PJRT_Buffer_MemoryLayout,
            out_buffer: *mut PJRT_Buffer,
        }
        PJRT_Error_ForEachPayload {
            error: *const PJRT_Error,
            visitor: PJRT_Error_PayloadVisitor,
            user_arg: *mut c_void,
        }
        PJRT_TopologyDescription_Fingerprint {
            topology: *const PJRT_TopologyDescription,
            fingerprint: u64,
        }
        PJRT_Executable_ParameterMemoryKinds,
        PJRT_Device_ClearMemoryStats { device: *mut PJRT_Device }
        PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace {
            topology: *const PJRT_TopologyDescription,
            memory_space_kind_id: c_int,
            dims: List<i64>,
            element_type: PJRT_Buffer_Type,
            layout: *const PJRT_Buffer_MemoryLayout,
            serialized_shape: Text,
            serialized_shape_deleter: Callback<c_void>,
        }
        PJRT_TopologyDescription_GetMemorySpaceKindIds {
            topology: *const PJRT_TopologyDescription,
            memory_space_kind_ids: List<c_int>,
        }
    }
}

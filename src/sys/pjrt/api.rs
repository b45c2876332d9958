//! The function table, its version and extension chain, and named values.

use super::*;

declare! {
    constants {
        PJRT_API_MAJOR = 0,
        PJRT_API_MINOR = 114,
    }

    enums {
        PJRT_Extension_Type {
            PJRT_Extension_Type_Gpu_Custom_Call = 0,
            PJRT_Extension_Type_Profiler = 1,
            PJRT_Extension_Type_Custom_Partitioner = 2,
            PJRT_Extension_Type_Stream = 3,
            PJRT_Extension_Type_Layouts = 4,
            PJRT_Extension_Type_FFI = 5,
            PJRT_Extension_Type_MemoryDescriptions = 6,
            PJRT_Extension_Type_Triton = 7,
            PJRT_Extension_Type_RawBuffer = 8,
            PJRT_Extension_Type_PhaseCompile = 9,
            PJRT_Extension_Type_Example = 10,
            PJRT_Extension_Type_Unknown = 11,
            PJRT_Extension_Type_CrossHostTransfers = 12,
            PJRT_Extension_Type_ExecutableMetadata = 13,
            PJRT_Extension_Type_Callback = 14,
            PJRT_Extension_Type_HostAllocator = 15,
            PJRT_Extension_Type_TpuTopology = 16,
            PJRT_Extension_Type_TpuExecutable = 17,
            PJRT_Extension_Type_Megascale = 18,
            PJRT_Extension_Type_Shardings = 19,
            PJRT_Extension_Type_AbiVersion = 20,
            PJRT_Extension_Type_Collectives = 21,
            PJRT_Extension_Type_MultiSlice = 22,
            PJRT_Extension_Type_HostMemoryAllocator = 23,
            PJRT_Extension_Type_XlaTransform = 24,
        }
        PJRT_NamedValue_Type {
            PJRT_NamedValue_kString = 0,
            PJRT_NamedValue_kInt64 = 1,
            PJRT_NamedValue_kInt64List = 2,
            PJRT_NamedValue_kFloat = 3,
            PJRT_NamedValue_kBool = 4,
        }
    }

    unions {
        PJRT_NamedValue_Value in PJRT_NamedValue.value {
            string_value: *const c_char,
            int64_value: i64,
            int64_array_value: *const i64,
            float_value: f32,
            bool_value: CBool,
        }
    }

    sized {
        PJRT_Extension_Base {
            struct_size: usize,
            r#type: PJRT_Extension_Type,
            next: *mut PJRT_Extension_Base,
        }
    }

    extensible {
        PJRT_Api_Version { major_version: c_int, minor_version: c_int }
        PJRT_NamedValue {
            name: *const c_char,
            name_size: usize,
            r#type: PJRT_NamedValue_Type,
            value: PJRT_NamedValue_Value,
            value_size: usize,
        }
        PJRT_Plugin_Initialize_Args {}
        PJRT_Plugin_Attributes_Args { attributes: *const PJRT_NamedValue, num_attributes: usize }
        PJRT_Api {
            pjrt_api_version: PJRT_Api_Version,
            PJRT_Error_Destroy: VoidSlot<PJRT_Error_Destroy_Args>,
            PJRT_Error_Message: VoidSlot<PJRT_Error_Message_Args>,
            PJRT_Error_GetCode: Slot<PJRT_Error_GetCode_Args>,
            PJRT_Plugin_Initialize: Slot<PJRT_Plugin_Initialize_Args>,
            PJRT_Plugin_Attributes: Slot<PJRT_Plugin_Attributes_Args>,
            PJRT_Event_Destroy: Slot<PJRT_Event_Destroy_Args>,
            PJRT_Event_IsReady: Slot<PJRT_Event_IsReady_Args>,
            PJRT_Event_Error: Slot<PJRT_Event_Error_Args>,
            PJRT_Event_Await: Slot<PJRT_Event_Await_Args>,
            PJRT_Event_OnReady: Slot<PJRT_Event_OnReady_Args>,
            PJRT_Client_Create: Slot<PJRT_Client_Create_Args>,
            PJRT_Client_Destroy: Slot<PJRT_Client_Destroy_Args>,
            PJRT_Client_PlatformName: Slot<PJRT_Client_PlatformName_Args>,
            PJRT_Client_ProcessIndex: Slot<PJRT_Client_ProcessIndex_Args>,
            PJRT_Client_PlatformVersion: Slot<PJRT_Client_PlatformVersion_Args>,
            PJRT_Client_Devices: Slot<PJRT_Client_Devices_Args>,
            PJRT_Client_AddressableDevices: Slot<PJRT_Client_AddressableDevices_Args>,
            PJRT_Client_LookupDevice: Slot<PJRT_Client_LookupDevice_Args>,
            PJRT_Client_LookupAddressableDevice: Slot<PJRT_Client_LookupAddressableDevice_Args>,
            PJRT_Client_AddressableMemories: Slot<PJRT_Client_AddressableMemories_Args>,
            PJRT_Client_Compile: Slot<c_void>,
            PJRT_Client_DefaultDeviceAssignment: Slot<PJRT_Client_DefaultDeviceAssignment_Args>,
            PJRT_Client_BufferFromHostBuffer: Slot<PJRT_Client_BufferFromHostBuffer_Args>,
            PJRT_DeviceDescription_Id: Slot<PJRT_DeviceDescription_Id_Args>,
            PJRT_DeviceDescription_ProcessIndex: Slot<PJRT_DeviceDescription_ProcessIndex_Args>,
            PJRT_DeviceDescription_Attributes: Slot<PJRT_DeviceDescription_Attributes_Args>,
            PJRT_DeviceDescription_Kind: Slot<PJRT_DeviceDescription_Kind_Args>,
            PJRT_DeviceDescription_DebugString: Slot<PJRT_DeviceDescription_DebugString_Args>,
            PJRT_DeviceDescription_ToString: Slot<PJRT_DeviceDescription_ToString_Args>,
            PJRT_Device_GetDescription: Slot<PJRT_Device_GetDescription_Args>,
            PJRT_Device_IsAddressable: Slot<PJRT_Device_IsAddressable_Args>,
            PJRT_Device_LocalHardwareId: Slot<PJRT_Device_LocalHardwareId_Args>,
            PJRT_Device_AddressableMemories: Slot<PJRT_Device_AddressableMemories_Args>,
            PJRT_Device_DefaultMemory: Slot<PJRT_Device_DefaultMemory_Args>,
            PJRT_Device_MemoryStats: Slot<PJRT_Device_MemoryStats_Args>,
            PJRT_Memory_Id: Slot<PJRT_Memory_Id_Args>,
            PJRT_Memory_Kind: Slot<PJRT_Memory_Kind_Args>,
            PJRT_Memory_DebugString: Slot<PJRT_Memory_DebugString_Args>,
            PJRT_Memory_ToString: Slot<PJRT_Memory_ToString_Args>,
            PJRT_Memory_AddressableByDevices: Slot<PJRT_Memory_AddressableByDevices_Args>,
            PJRT_Executable_Destroy: Slot<c_void>,
            PJRT_Executable_Name: Slot<c_void>,
            PJRT_Executable_NumReplicas: Slot<c_void>,
            PJRT_Executable_NumPartitions: Slot<c_void>,
            PJRT_Executable_NumOutputs: Slot<c_void>,
            PJRT_Executable_SizeOfGeneratedCodeInBytes: Slot<c_void>,
            PJRT_Executable_GetCostAnalysis: Slot<c_void>,
            PJRT_Executable_OutputMemoryKinds: Slot<c_void>,
            PJRT_Executable_OptimizedProgram: Slot<c_void>,
            PJRT_Executable_Serialize: Slot<c_void>,
            PJRT_LoadedExecutable_Destroy: Slot<c_void>,
            PJRT_LoadedExecutable_GetExecutable: Slot<c_void>,
            PJRT_LoadedExecutable_AddressableDevices: Slot<c_void>,
            PJRT_LoadedExecutable_Delete: Slot<c_void>,
            PJRT_LoadedExecutable_IsDeleted: Slot<c_void>,
            PJRT_LoadedExecutable_Execute: Slot<c_void>,
            PJRT_Executable_DeserializeAndLoad: Slot<c_void>,
            PJRT_LoadedExecutable_Fingerprint: Slot<c_void>,
            PJRT_Buffer_Destroy: Slot<PJRT_Buffer_Destroy_Args>,
            PJRT_Buffer_ElementType: Slot<PJRT_Buffer_ElementType_Args>,
            PJRT_Buffer_Dimensions: Slot<PJRT_Buffer_Dimensions_Args>,
            PJRT_Buffer_UnpaddedDimensions: Slot<PJRT_Buffer_UnpaddedDimensions_Args>,
            PJRT_Buffer_DynamicDimensionIndices: Slot<PJRT_Buffer_DynamicDimensionIndices_Args>,
            PJRT_Buffer_GetMemoryLayout: Slot<PJRT_Buffer_GetMemoryLayout_Args>,
            PJRT_Buffer_OnDeviceSizeInBytes: Slot<PJRT_Buffer_OnDeviceSizeInBytes_Args>,
            PJRT_Buffer_Device: Slot<PJRT_Buffer_Device_Args>,
            PJRT_Buffer_Memory: Slot<PJRT_Buffer_Memory_Args>,
            PJRT_Buffer_Delete: Slot<PJRT_Buffer_Delete_Args>,
            PJRT_Buffer_IsDeleted: Slot<PJRT_Buffer_IsDeleted_Args>,
            PJRT_Buffer_CopyToDevice: Slot<PJRT_Buffer_CopyToDevice_Args>,
            PJRT_Buffer_ToHostBuffer: Slot<PJRT_Buffer_ToHostBuffer_Args>,
            PJRT_Buffer_IsOnCpu: Slot<PJRT_Buffer_IsOnCpu_Args>,
            PJRT_Buffer_ReadyEvent: Slot<PJRT_Buffer_ReadyEvent_Args>,
            PJRT_Buffer_UnsafePointer: Slot<PJRT_Buffer_UnsafePointer_Args>,
            PJRT_Buffer_IncreaseExternalReferenceCount:
                Slot<PJRT_Buffer_IncreaseExternalReferenceCount_Args>,
            PJRT_Buffer_DecreaseExternalReferenceCount:
                Slot<PJRT_Buffer_DecreaseExternalReferenceCount_Args>,
            PJRT_Buffer_OpaqueDeviceMemoryDataPointer:
                Slot<PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args>,
            PJRT_CopyToDeviceStream_Destroy: Slot<PJRT_CopyToDeviceStream_Destroy_Args>,
            PJRT_CopyToDeviceStream_AddChunk: Slot<PJRT_CopyToDeviceStream_AddChunk_Args>,
            PJRT_CopyToDeviceStream_TotalBytes: Slot<PJRT_CopyToDeviceStream_TotalBytes_Args>,
            PJRT_CopyToDeviceStream_GranuleSize: Slot<PJRT_CopyToDeviceStream_GranuleSize_Args>,
            PJRT_CopyToDeviceStream_CurrentBytes: Slot<PJRT_CopyToDeviceStream_CurrentBytes_Args>,
            PJRT_TopologyDescription_Create: Slot<PJRT_TopologyDescription_Create_Args>,
            PJRT_TopologyDescription_Destroy: Slot<PJRT_TopologyDescription_Destroy_Args>,
            PJRT_TopologyDescription_PlatformName: Slot<PJRT_TopologyDescription_PlatformName_Args>,
            PJRT_TopologyDescription_PlatformVersion:
                Slot<PJRT_TopologyDescription_PlatformVersion_Args>,
            PJRT_TopologyDescription_GetDeviceDescriptions:
                Slot<PJRT_TopologyDescription_GetDeviceDescriptions_Args>,
            PJRT_TopologyDescription_Serialize: Slot<PJRT_TopologyDescription_Serialize_Args>,
            PJRT_TopologyDescription_Attributes: Slot<PJRT_TopologyDescription_Attributes_Args>,
            PJRT_Compile: Slot<c_void>,
            PJRT_Executable_OutputElementTypes: Slot<c_void>,
            PJRT_Executable_OutputDimensions: Slot<c_void>,
            PJRT_Buffer_CopyToMemory: Slot<PJRT_Buffer_CopyToMemory_Args>,
            PJRT_Client_CreateViewOfDeviceBuffer: Slot<PJRT_Client_CreateViewOfDeviceBuffer_Args>,
            PJRT_Executable_Fingerprint: Slot<c_void>,
            PJRT_Client_TopologyDescription: Slot<PJRT_Client_TopologyDescription_Args>,
            PJRT_Executable_GetCompiledMemoryStats: Slot<c_void>,
            PJRT_Memory_Kind_Id: Slot<PJRT_Memory_Kind_Id_Args>,
            PJRT_ExecuteContext_Create: Slot<c_void>,
            PJRT_ExecuteContext_Destroy: Slot<c_void>,
            PJRT_Buffer_CopyRawToHost: Slot<PJRT_Buffer_CopyRawToHost_Args>,
            PJRT_AsyncHostToDeviceTransferManager_Destroy:
                Slot<PJRT_AsyncHostToDeviceTransferManager_Destroy_Args>,
            PJRT_AsyncHostToDeviceTransferManager_TransferData:
                Slot<PJRT_AsyncHostToDeviceTransferManager_TransferData_Args>,
            PJRT_Client_CreateBuffersForAsyncHostToDevice:
                Slot<PJRT_Client_CreateBuffersForAsyncHostToDevice_Args>,
            PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer:
                Slot<PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer_Args>,
            PJRT_AsyncHostToDeviceTransferManager_Device:
                Slot<PJRT_AsyncHostToDeviceTransferManager_Device_Args>,
            PJRT_AsyncHostToDeviceTransferManager_BufferCount:
                Slot<PJRT_AsyncHostToDeviceTransferManager_BufferCount_Args>,
            PJRT_AsyncHostToDeviceTransferManager_BufferSize:
                Slot<PJRT_AsyncHostToDeviceTransferManager_BufferSize_Args>,
            PJRT_AsyncHostToDeviceTransferManager_SetBufferError:
                Slot<PJRT_AsyncHostToDeviceTransferManager_SetBufferError_Args>,
            PJRT_AsyncHostToDeviceTransferManager_AddMetadata:
                Slot<PJRT_AsyncHostToDeviceTransferManager_AddMetadata_Args>,
            PJRT_Client_DmaMap: Slot<PJRT_Client_DmaMap_Args>,
            PJRT_Client_DmaUnmap: Slot<PJRT_Client_DmaUnmap_Args>,
            PJRT_Client_CreateUninitializedBuffer: Slot<PJRT_Client_CreateUninitializedBuffer_Args>,
            PJRT_Client_UpdateGlobalProcessInfo: Slot<PJRT_Client_UpdateGlobalProcessInfo_Args>,
            PJRT_TopologyDescription_Deserialize: Slot<PJRT_TopologyDescription_Deserialize_Args>,
            PJRT_Client_CreateAliasBuffer: Slot<PJRT_Client_CreateAliasBuffer_Args>,
            PJRT_Client_FulfillAliasBuffer: Slot<PJRT_Client_FulfillAliasBuffer_Args>,
            PJRT_LoadedExecutable_GetDeviceAssignment: Slot<c_void>,
            PJRT_Client_CreateErrorBuffer: Slot<PJRT_Client_CreateErrorBuffer_Args>,
            PJRT_AsyncHostToDeviceTransferManager_TransferLiteral:
                Slot<PJRT_AsyncHostToDeviceTransferManager_TransferLiteral_Args>,
            PJRT_Buffer_CopyRawToHostFuture: Slot<PJRT_Buffer_CopyRawToHostFuture_Args>,
            PJRT_Device_PoisonExecution: Slot<PJRT_Device_PoisonExecution_Args>,
            PJRT_Device_CreateAsyncTrackingEvent: Slot<PJRT_Device_CreateAsyncTrackingEvent_Args>,
            PJRT_AsyncTrackingEvent_Destroy: Slot<PJRT_AsyncTrackingEvent_Destroy_Args>,
            PJRT_Executable_GetCompileOptions: Slot<c_void>,
            PJRT_Buffer_DonateWithControlDependency:
                Slot<PJRT_Buffer_DonateWithControlDependency_Args>,
            PJRT_Event_Create: Slot<PJRT_Event_Create_Args>,
            PJRT_Event_Set: Slot<PJRT_Event_Set_Args>,
            PJRT_Device_GetAttributes: Slot<PJRT_Device_GetAttributes_Args>,
            PJRT_Client_Load: Slot<c_void>,
            PJRT_LoadedExecutable_AddressableDeviceLogicalIds: Slot<c_void>,
            PJRT_Buffer_Bitcast: Slot<PJRT_Buffer_Bitcast_Args>,
            PJRT_Error_ForEachPayload: Slot<PJRT_Error_ForEachPayload_Args>,
            PJRT_TopologyDescription_Fingerprint: Slot<PJRT_TopologyDescription_Fingerprint_Args>,
            PJRT_Executable_ParameterMemoryKinds: Slot<c_void>,
            PJRT_Device_ClearMemoryStats: Slot<PJRT_Device_ClearMemoryStats_Args>,
            PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace:
                Slot<PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace_Args>,
            PJRT_TopologyDescription_GetMemorySpaceKindIds:
                Slot<PJRT_TopologyDescription_GetMemorySpaceKindIds_Args>,
        }
    }
}

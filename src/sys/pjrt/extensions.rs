//! The Layouts and MemoryDescriptions extensions.

use super::*;

declare! {
    constants {
        PJRT_API_LAYOUTS_EXTENSION_VERSION = 4,
        PJRT_API_MEMORY_DESCRIPTIONS_EXTENSION_VERSION = 1,
    }

    opaque {
        PJRT_Layouts_MemoryLayout,
        PJRT_Layouts_SerializedLayout,
        PJRT_MemoryDescription,
    }

    sized {
        PJRT_Layouts_Extension {
            base: PJRT_Extension_Base,
            PJRT_Layouts_MemoryLayout_Destroy: Slot<PJRT_Layouts_MemoryLayout_Destroy_Args>,
            PJRT_Layouts_MemoryLayout_Serialize: Slot<PJRT_Layouts_MemoryLayout_Serialize_Args>,
            PJRT_Layouts_PJRT_Client_GetDefaultLayout:
                Slot<PJRT_Layouts_PJRT_Client_GetDefaultLayout_Args>,
            PJRT_Layouts_PJRT_Buffer_MemoryLayout: Slot<PJRT_Layouts_PJRT_Buffer_MemoryLayout_Args>,
            PJRT_Layouts_PJRT_Topology_GetDefaultLayout:
                Slot<PJRT_Layouts_PJRT_Topology_GetDefaultLayout_Args>,
            PJRT_Layouts_PJRT_Executable_GetOutputLayouts: Slot<c_void>,
            PJRT_Layouts_PJRT_Executable_GetParameterLayouts: Slot<c_void>,
        }
        PJRT_MemoryDescriptions_Extension {
            base: PJRT_Extension_Base,
            PJRT_DeviceDescription_MemoryDescriptions:
                Slot<PJRT_DeviceDescription_MemoryDescriptions_Args>,
            PJRT_MemoryDescription_Kind: Slot<PJRT_MemoryDescription_Kind_Args>,
        }
    }

    extensible {
        PJRT_Layouts_MemoryLayout_Destroy_Args { layout: *mut PJRT_Layouts_MemoryLayout }
        PJRT_Layouts_MemoryLayout_Serialize_Args {
            layout: *mut PJRT_Layouts_MemoryLayout,
            serialized_bytes: *const c_char,
            serialized_bytes_size: usize,
            serialized_layout: *mut PJRT_Layouts_SerializedLayout,
            serialized_layout_deleter: Option<unsafe extern "C" fn(
                s_layout: *mut PJRT_Layouts_SerializedLayout,
            )>,
        }
        PJRT_Layouts_PJRT_Buffer_MemoryLayout_Args {
            buffer: *mut PJRT_Buffer,
            layout: *mut PJRT_Layouts_MemoryLayout,
        }
        PJRT_Layouts_PJRT_Client_GetDefaultLayout_Args {
            client: *mut PJRT_Client,
            r#type: PJRT_Buffer_Type,
            dims: *const i64,
            num_dims: usize,
            layout: *mut PJRT_Layouts_MemoryLayout,
        }
        PJRT_Layouts_PJRT_Topology_GetDefaultLayout_Args {
            topology_description: *mut PJRT_TopologyDescription,
            r#type: PJRT_Buffer_Type,
            dims: *const i64,
            num_dims: usize,
            layout: *mut PJRT_Layouts_MemoryLayout,
        }
        PJRT_DeviceDescription_MemoryDescriptions_Args {
            device_description: *mut PJRT_DeviceDescription,
            memory_descriptions: *const *const PJRT_MemoryDescription,
            num_memory_descriptions: usize,
            default_memory_index: usize,
        }
        PJRT_MemoryDescription_Kind_Args {
            memory_description: *const PJRT_MemoryDescription,
            kind: *const c_char,
            kind_size: usize,
            kind_id: c_int,
        }
    }
}

//! The Layouts and MemoryDescriptions extensions.

use super::*;

declare! {
    constants {
        PJRT_API_LAYOUTS_EXTENSION_VERSION: c_int = 4,
        PJRT_API_MEMORY_DESCRIPTIONS_EXTENSION_VERSION: c_int = 1,
    }

    opaque {
        PJRT_Layouts_MemoryLayout,
        PJRT_Layouts_SerializedLayout,
        PJRT_MemoryDescription,
    }

    table {
        PJRT_Layouts_Extension { base: PJRT_Extension_Base }
    }

    slots {
        PJRT_Layouts_MemoryLayout_Destroy { layout: *mut PJRT_Layouts_MemoryLayout }
        PJRT_Layouts_MemoryLayout_Serialize {
            layout: *mut PJRT_Layouts_MemoryLayout,
            serialized_bytes: Text,
            serialized_layout: *mut PJRT_Layouts_SerializedLayout,
            serialized_layout_deleter: Callback<PJRT_Layouts_SerializedLayout>,
        }
        PJRT_Layouts_PJRT_Client_GetDefaultLayout {
            client: *mut PJRT_Client,
            r#type: PJRT_Buffer_Type,
            dims: List<i64>,
            layout: *mut PJRT_Layouts_MemoryLayout,
        }
        PJRT_Layouts_PJRT_Buffer_MemoryLayout {
            buffer: *mut PJRT_Buffer,
            layout: *mut PJRT_Layouts_MemoryLayout,
        }
        PJRT_Layouts_PJRT_Topology_GetDefaultLayout {
            topology_description: *mut PJRT_TopologyDescription,
            r#type: PJRT_Buffer_Type,
            dims: List<i64>,
            layout: *mut PJRT_Layouts_MemoryLayout,
        }
        PJRT_Layouts_PJRT_Executable_GetOutputLayouts,
        PJRT_Layouts_PJRT_Executable_GetParameterLayouts,
    }

    table {
        PJRT_MemoryDescriptions_Extension { base: PJRT_Extension_Base }
    }

    slots {
        PJRT_DeviceDescription_MemoryDescriptions {
            device_description: *mut PJRT_DeviceDescription,
            memory_descriptions: List<*const PJRT_MemoryDescription>,
            default_memory_index: usize,
        }
        PJRT_MemoryDescription_Kind {
            memory_description: *const PJRT_MemoryDescription,
            kind: Text,
            kind_id: c_int,
        }
    }
}

//! What the other files build on: the version, the extension chain and named values.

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
    }
}

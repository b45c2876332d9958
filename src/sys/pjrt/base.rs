//! What the other files build on: the version, the handles, the extension chain and named values.

use super::*;

pub(super) type ExtensionBase = PJRT_Extension_Base;

declare! {
    constants {
        PJRT_API_MAJOR: c_int = 0,
        PJRT_API_MINOR: c_int = 114,
    }

    enums {
        PJRT_Extension_Type {
            PJRT_Extension_Type_Layouts = 4,
            PJRT_Extension_Type_MemoryDescriptions = 6,
            PJRT_Extension_Type_RawBuffer = 8,
        }
        PJRT_NamedValue_Type {
            PJRT_NamedValue_kString = 0,
            PJRT_NamedValue_kInt64 = 1,
            PJRT_NamedValue_kInt64List = 2,
            PJRT_NamedValue_kFloat = 3,
            PJRT_NamedValue_kBool = 4,
        }
    }

    opaque {
        PJRT_AsyncHostToDeviceTransferManager,
        PJRT_AsyncTrackingEvent,
        PJRT_Buffer,
        PJRT_Client,
        PJRT_CopyToDeviceStream,
        PJRT_Device,
        PJRT_DeviceDescription,
        PJRT_Device_Attributes,
        PJRT_Event,
        PJRT_FulfillAliasBufferCallback,
        PJRT_TopologyDescription,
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
            name: Text,
            r#type: PJRT_NamedValue_Type,
            value: PJRT_NamedValue_Value,
            value_size: usize,
        }
    }
}

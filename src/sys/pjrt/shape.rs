//! Element types and memory layouts.

use super::*;

declare! {
    enums {
        PJRT_Buffer_Type {
            PJRT_Buffer_Type_TOKEN = 23,
        }
        PJRT_Buffer_MemoryLayout_Type {
            PJRT_Buffer_MemoryLayout_Type_Tiled = 0,
            PJRT_Buffer_MemoryLayout_Type_Strides = 1,
        }
    }

    unions {
        PJRT_Buffer_MemoryLayout_Value in PJRT_Buffer_MemoryLayout.value {
            tiled: PJRT_Buffer_MemoryLayout_Tiled,
            strides: PJRT_Buffer_MemoryLayout_Strides,
        }
    }

    extensible {
        PJRT_Buffer_MemoryLayout_Tiled {
            minor_to_major: List<i64>,
            tile_dims: *const i64,
            tile_dim_sizes: List<usize>,
        }
        PJRT_Buffer_MemoryLayout_Strides { byte_strides: List<i64> }
        PJRT_Buffer_MemoryLayout {
            value: PJRT_Buffer_MemoryLayout_Value,
            r#type: PJRT_Buffer_MemoryLayout_Type,
        }
        PJRT_ShapeSpec { dims: List<i64>, element_type: PJRT_Buffer_Type }
    }
}

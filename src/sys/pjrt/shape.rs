//! Element types and memory layouts.

use super::*;

declare! {
    enums {
        PJRT_Buffer_Type {
            PJRT_Buffer_Type_INVALID = 0,
            PJRT_Buffer_Type_PRED = 1,
            PJRT_Buffer_Type_S8 = 2,
            PJRT_Buffer_Type_S16 = 3,
            PJRT_Buffer_Type_S32 = 4,
            PJRT_Buffer_Type_S64 = 5,
            PJRT_Buffer_Type_U8 = 6,
            PJRT_Buffer_Type_U16 = 7,
            PJRT_Buffer_Type_U32 = 8,
            PJRT_Buffer_Type_U64 = 9,
            PJRT_Buffer_Type_F16 = 10,
            PJRT_Buffer_Type_F32 = 11,
            PJRT_Buffer_Type_F64 = 12,
            PJRT_Buffer_Type_BF16 = 13,
            PJRT_Buffer_Type_C64 = 14,
            PJRT_Buffer_Type_C128 = 15,
            PJRT_Buffer_Type_F8E5M2 = 16,
            PJRT_Buffer_Type_F8E4M3FN = 17,
            PJRT_Buffer_Type_F8E4M3B11FNUZ = 18,
            PJRT_Buffer_Type_F8E5M2FNUZ = 19,
            PJRT_Buffer_Type_F8E4M3FNUZ = 20,
            PJRT_Buffer_Type_S4 = 21,
            PJRT_Buffer_Type_U4 = 22,
            PJRT_Buffer_Type_TOKEN = 23,
            PJRT_Buffer_Type_S2 = 24,
            PJRT_Buffer_Type_U2 = 25,
            PJRT_Buffer_Type_F8E4M3 = 26,
            PJRT_Buffer_Type_F8E3M4 = 27,
            PJRT_Buffer_Type_F8E8M0FNU = 28,
            PJRT_Buffer_Type_F4E2M1FN = 29,
            PJRT_Buffer_Type_S1 = 30,
            PJRT_Buffer_Type_U1 = 31,
            PJRT_Buffer_Type_F6E2M3FN = 32,
            PJRT_Buffer_Type_F6E3M2FN = 33,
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
            minor_to_major: *const i64,
            minor_to_major_size: usize,
            tile_dims: *const i64,
            tile_dim_sizes: *const usize,
            num_tiles: usize,
        }
        PJRT_Buffer_MemoryLayout_Strides { byte_strides: *const i64, num_byte_strides: usize }
        PJRT_Buffer_MemoryLayout {
            value: PJRT_Buffer_MemoryLayout_Value,
            r#type: PJRT_Buffer_MemoryLayout_Type,
        }
    }
}

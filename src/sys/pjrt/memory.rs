//! A memory and its vtable.

use super::*;

declare! {
    plain {
        PJRT_Memory { vtable: *const PJRT_Memory_FunctionTable }
    }

    extensible {
        PJRT_Memory_FunctionTable {
            instance_struct_size: usize,
            get_user_data: Option<unsafe extern "C" fn(
                memory: *mut PJRT_Memory,
                key: *const c_void,
            ) -> *mut c_void>,
            set_user_data: Option<unsafe extern "C" fn(
                memory: *mut PJRT_Memory,
                key: *const c_void,
                data: *mut c_void,
                dtor: Option<unsafe extern "C" fn(*mut c_void)>,
            )>,
        }
    }
}

//! Errors, their status codes, and the slots that return them.

use super::*;

/// A slot of a function table, which another plugin may leave null.
pub type Slot<Args> = Option<unsafe extern "C" fn(args: *mut Args) -> *mut PJRT_Error>;

pub type PJRT_Error_PayloadVisitor = Option<
    unsafe extern "C" fn(
        key: *const c_char,
        key_size: usize,
        value: *const c_char,
        value_size: usize,
        user_arg: *mut c_void,
    ),
>;
pub type PJRT_CallbackError = Option<
    unsafe extern "C" fn(
        code: PJRT_Error_Code,
        message: *const c_char,
        message_size: usize,
    ) -> *mut PJRT_Error,
>;

declare! {
    enums {
        PJRT_Error_Code {
            PJRT_Error_Code_OK = 0,
            PJRT_Error_Code_CANCELLED = 1,
            PJRT_Error_Code_UNKNOWN = 2,
        }
    }

    plain {
        PJRT_Error { vtable: *const PJRT_Error_FunctionTable }
    }

    sized {
        PJRT_Error_FunctionTable {
            struct_size: usize,
            instance_size: usize,
            extension_start: *mut PJRT_Extension_Base,
            destroy: Callback<PJRT_Error>,
            message: Option<unsafe extern "C" fn(
                error: *const PJRT_Error,
                message: *mut *const c_char,
                message_size: *mut usize,
            )>,
            get_code: Option<unsafe extern "C" fn(error: *const PJRT_Error) -> PJRT_Error_Code>,
            for_each_payload: Option<unsafe extern "C" fn(
                error: *const PJRT_Error,
                visitor: PJRT_Error_PayloadVisitor,
                user_arg: *mut c_void,
            )>,
        }
    }

    extensible {
        PJRT_Error_Destroy_Args { error: *mut PJRT_Error }
        PJRT_Error_Message_Args { error: *const PJRT_Error, message: Text }
    }
}

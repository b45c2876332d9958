//! Errors, their status codes, and the slots that return them.

use super::*;

/// A slot of a function table, which another plugin may leave null.
///
/// Slots that only compile or execute have `c_void` for `Args`.
pub type Slot<Args> = Option<unsafe extern "C" fn(args: *mut Args) -> *mut PJRT_Error>;

/// A slot whose function cannot fail.
pub type VoidSlot<Args> = Option<unsafe extern "C" fn(args: *mut Args)>;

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
            PJRT_Error_Code_INVALID_ARGUMENT = 3,
            PJRT_Error_Code_DEADLINE_EXCEEDED = 4,
            PJRT_Error_Code_NOT_FOUND = 5,
            PJRT_Error_Code_ALREADY_EXISTS = 6,
            PJRT_Error_Code_PERMISSION_DENIED = 7,
            PJRT_Error_Code_RESOURCE_EXHAUSTED = 8,
            PJRT_Error_Code_FAILED_PRECONDITION = 9,
            PJRT_Error_Code_ABORTED = 10,
            PJRT_Error_Code_OUT_OF_RANGE = 11,
            PJRT_Error_Code_UNIMPLEMENTED = 12,
            PJRT_Error_Code_INTERNAL = 13,
            PJRT_Error_Code_UNAVAILABLE = 14,
            PJRT_Error_Code_DATA_LOSS = 15,
            PJRT_Error_Code_UNAUTHENTICATED = 16,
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
            destroy: Option<unsafe extern "C" fn(error: *mut PJRT_Error)>,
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
        PJRT_Error_Message_Args {
            error: *const PJRT_Error,
            message: *const c_char,
            message_size: usize,
        }
        PJRT_Error_GetCode_Args { error: *const PJRT_Error, code: PJRT_Error_Code }
        PJRT_Error_ForEachPayload_Args {
            error: *const PJRT_Error,
            visitor: PJRT_Error_PayloadVisitor,
            user_arg: *mut c_void,
        }
    }
}

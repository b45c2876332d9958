//! Events.

use super::*;

pub type PJRT_Event_OnReadyCallback =
    Option<unsafe extern "C" fn(error: *mut PJRT_Error, user_arg: *mut c_void)>;

declare! {
    opaque {
        PJRT_Event,
    }

    extensible {
        PJRT_Event_Destroy_Args { event: *mut PJRT_Event }
        PJRT_Event_IsReady_Args { event: *mut PJRT_Event, is_ready: CBool }
        PJRT_Event_Error_Args { event: *mut PJRT_Event }
        PJRT_Event_Await_Args { event: *mut PJRT_Event }
        PJRT_Event_OnReady_Args {
            event: *mut PJRT_Event,
            callback: PJRT_Event_OnReadyCallback,
            user_arg: *mut c_void,
        }
        PJRT_Event_Create_Args { event: *mut PJRT_Event }
        PJRT_Event_Set_Args {
            event: *mut PJRT_Event,
            error_code: PJRT_Error_Code,
            error_message: *const c_char,
            error_message_size: usize,
        }
    }
}

//! Slots for errors. They read any error through its own vtable, so a host can pass another
//! plugin's too.

use super::slot::without_error;
use crate::abi::fence::need;
use crate::error::Result;
use crate::interop::pjrt::{error_vtable, take_error};
use crate::sys::pjrt::*;

pub unsafe extern "C" fn destroy(args: *mut PJRT_Error_Destroy_Args) {
    // SAFETY: the caller gives up the error, which may be null.
    unsafe {
        without_error(args, |args| {
            let _ = take_error(args.error);
            Ok(())
        });
    }
}

pub unsafe extern "C" fn message(args: *mut PJRT_Error_Message_Args) {
    // SAFETY: the error is null or live.
    unsafe {
        without_error(args, |args| {
            args.message = Text::new("");
            if let Some(message) = error_vtable(args.error).and_then(|table| table.message) {
                message(args.error, &mut args.message.items, &mut args.message.count);
            }
            Ok(())
        });
    }
}

pub unsafe fn code(args: &mut PJRT_Error_GetCode) -> Result {
    // SAFETY: the error is null or live.
    args.code = unsafe {
        let get_code = error_vtable(args.error).and_then(|table| table.get_code);
        need(get_code, "error")?(args.error)
    };
    Ok(())
}

pub unsafe fn for_each_payload(args: &mut PJRT_Error_ForEachPayload) -> Result {
    need(args.visitor, "visitor")?;
    // SAFETY: the error is null or live, and the visitor is the caller's.
    unsafe {
        if let Some(visit) = need(error_vtable(args.error), "error")?.for_each_payload {
            visit(args.error, args.visitor, args.user_arg);
        }
    }
    Ok(())
}

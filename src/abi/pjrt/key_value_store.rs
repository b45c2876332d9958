//! A key-value store behind PJRT's callbacks.

use std::ffi::{c_char, c_int, c_void};
use std::time::Duration;

use super::values;
use crate::abi::error::into_c;
use crate::abi::fence;
use crate::error::Result;
use crate::interop::pjrt::take_error;
use crate::sys::SizedStruct;
use crate::sys::pjrt::*;
use crate::topology::KeyValueStore;

type Callback<Args> = (unsafe extern "C" fn(*mut Args) -> *mut PJRT_Error, *mut c_void);

pub struct CallbackStore {
    get: Callback<PJRT_KeyValueGetCallback_Args>,
    put: Callback<PJRT_KeyValuePutCallback_Args>,
}

impl CallbackStore {
    /// `None` unless both callbacks are given.
    ///
    /// # Safety
    /// The callbacks, with their arguments, do what upstream's header says while the store lives.
    pub unsafe fn new(
        get: PJRT_KeyValueGetCallback,
        get_arg: *mut c_void,
        put: PJRT_KeyValuePutCallback,
        put_arg: *mut c_void,
    ) -> Option<CallbackStore> {
        Some(CallbackStore { get: (get?, get_arg), put: (put?, put_arg) })
    }
}

/// How a callback makes an error of ours.
unsafe extern "C" fn make_error(
    code: PJRT_Error_Code,
    message: *const c_char,
    size: usize,
) -> *mut PJRT_Error {
    // SAFETY: the message is the callback's.
    into_c(unsafe { values::status(code, message, size) })
}

impl KeyValueStore for CallbackStore {
    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        let mut callback_error: PJRT_CallbackError = Some(make_error);
        let mut args = PJRT_KeyValueGetCallback_Args {
            key: key.as_ptr().cast(),
            key_size: key.len(),
            timeout_in_ms: c_int::try_from(timeout.as_millis()).unwrap_or(c_int::MAX).max(1),
            callback_error: &mut callback_error,
            user_arg: self.get.1,
            ..SizedStruct::ZEROED
        };
        // SAFETY: as promised to `new`. The value is copied before its deleter runs.
        unsafe {
            take_error(self.get.0(&mut args))?;
            let value =
                fence::slice(args.value.cast::<u8>(), args.value_size, "value").map(<[u8]>::to_vec);
            args.value_deleter_callback.into_iter().for_each(|delete| delete(args.value));
            value
        }
    }

    fn put(&self, key: &str, value: &[u8]) -> Result {
        let mut callback_error: PJRT_CallbackError = Some(make_error);
        let mut args = PJRT_KeyValuePutCallback_Args {
            key: key.as_ptr().cast(),
            key_size: key.len(),
            value: value.as_ptr().cast(),
            value_size: value.len(),
            callback_error: &mut callback_error,
            user_arg: self.put.1,
            ..SizedStruct::ZEROED
        };
        // SAFETY: as promised to `new`.
        unsafe { take_error(self.put.0(&mut args)) }
    }
}

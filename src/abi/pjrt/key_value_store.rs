//! A key-value store behind PJRT's callbacks.

use std::ffi::{c_char, c_int, c_void};
use std::time::Duration;

use super::values;
use crate::abi::error::into_c;
use crate::error::Result;
use crate::interop::pjrt::take_error;
use crate::sys::SizedStruct;
use crate::sys::pjrt::*;
use crate::topology::KeyValueStore;

/// A callback and its argument.
type Bound<Args> = (unsafe extern "C" fn(*mut Args) -> *mut PJRT_Error, *mut c_void);

pub struct CallbackStore {
    get: Bound<PJRT_KeyValueGetCallback_Args>,
    put: Bound<PJRT_KeyValuePutCallback_Args>,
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
    into_c(unsafe { values::status(code, Text { items: message, count: size }) })
}

impl KeyValueStore for CallbackStore {
    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        let mut callback_error: PJRT_CallbackError = Some(make_error);
        let mut args = PJRT_KeyValueGetCallback_Args {
            key: Text::new(key),
            timeout_in_ms: c_int::try_from(timeout.as_millis()).unwrap_or(c_int::MAX).max(1),
            callback_error: &mut callback_error,
            user_arg: self.get.1,
            ..SizedStruct::ZEROED
        };
        // SAFETY: as promised to `new`. The value is copied before its deleter runs.
        unsafe {
            take_error(self.get.0(&mut args))?;
            let value = args.value.bytes("value").map(<[u8]>::to_vec);
            args.value_deleter_callback
                .into_iter()
                .for_each(|delete| delete(args.value.items.cast_mut()));
            value
        }
    }

    fn put(&self, key: &str, value: &[u8]) -> Result {
        let mut callback_error: PJRT_CallbackError = Some(make_error);
        let mut args = PJRT_KeyValuePutCallback_Args {
            key: Text::new(key),
            value: Text { items: value.as_ptr().cast(), count: value.len() },
            callback_error: &mut callback_error,
            user_arg: self.put.1,
            ..SizedStruct::ZEROED
        };
        // SAFETY: as promised to `new`.
        unsafe { take_error(self.put.0(&mut args)) }
    }
}

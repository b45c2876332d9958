//! Gives a checked handler a copy of XLA's table, in which a few functions tell us of their use.
//!
//! That shows whether the handler has state. And since XLA's FFI cannot wait for a future, it is the
//! only way to check a handler's buffers between the end of its work and XLA hearing of that.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr;

use once_cell::race::OnceBox;

use super::frame::succeeded;
use crate::error::{Result, error};
use crate::os::fork::PerProcess;
use crate::os::sync::Mutex;
use crate::sys::SizedStruct;
use crate::sys::xla_ffi::*;

/// Each copy of XLA in the process, such as jaxlib's and a GPU plugin's, has a table of its own.
const MOST_TABLES: usize = 4;

/// Takes the handler's error or null, and gives what XLA is to hear.
pub type Ending = Box<dyn FnOnce(usize) -> usize + Send>;

/// What a handler did during one call.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    pub has_state: bool,
    /// The future that it made, whose end is held back until [`when_ended`].
    pub future: usize,
}

struct Table {
    original: usize,
    words: Vec<usize>,
}

enum Future {
    Open(Option<Ending>),
    Ended { error: usize },
}

static TABLES: [OnceBox<Table>; MOST_TABLES] = [const { OnceBox::new() }; MOST_TABLES];
static FUTURES: PerProcess<Mutex<HashMap<usize, Future>>> = PerProcess::new();

thread_local! {
    /// `None` outside a checked handler.
    static SEEN: Cell<Option<Seen>> = const { Cell::new(None) };
}

/// Runs the handler with our copy of the frame's table.
///
/// # Safety
/// The frame is valid, and its table lasts as long as the process.
pub unsafe fn call(
    handler: XLA_FFI_Handler,
    frame: &mut XLA_FFI_CallFrame,
) -> Result<(usize, Seen)> {
    let original = frame.api;
    // SAFETY: as the caller promised.
    unsafe {
        let copies = [copy::<0>, copy::<1>, copy::<2>, copy::<3>];
        let mut tables =
            TABLES.iter().zip(copies).map(|(it, copy)| it.get_or_init(|| copy(original)));
        let found = tables.find(|table| table.original == original as usize);
        let too_many =
            || error!(ResourceExhausted, "more than {MOST_TABLES} copies of XLA call us");
        frame.api = found.ok_or_else(too_many)?.words.as_ptr().cast();
        let outer = SEEN.replace(Some(Seen::default()));
        let failure = handler(frame) as usize;
        frame.api = original;
        Ok((failure, SEEN.replace(outer).unwrap_or_default()))
    }
}

/// Runs `ending` once the handler has ended `future`, and then tells XLA.
///
/// # Safety
/// `future` is one that was [`Seen`] in a call with this table, and is given here once.
pub unsafe fn when_ended(api: &XLA_FFI_Api, future: usize, ending: Ending) {
    let mut futures = FUTURES.get().lock();
    if let Some(Future::Open(waiting)) = futures.get_mut(&future) {
        *waiting = Some(ending);
    } else if let Some(Future::Ended { error }) = futures.remove(&future) {
        drop(futures);
        // SAFETY: as the caller promised.
        unsafe { succeeded(api, tell_xla(api, future, ending(error))) };
    }
}

/// # Safety
/// `original` is a table of XLA's.
unsafe fn copy<const N: usize>(original: *const XLA_FFI_Api) -> Box<Table> {
    // SAFETY: a table is as many words as it says, and the copy has room for all that we declare.
    unsafe {
        let count = (*original).struct_size / size_of::<usize>();
        let mut words = std::slice::from_raw_parts(original.cast::<usize>(), count).to_vec();
        words.resize(count.max(size_of::<XLA_FFI_Api>() / size_of::<usize>()), 0);
        let ours = &mut *words.as_mut_ptr().cast::<XLA_FFI_Api>();
        ours.XLA_FFI_State_Get = ours.XLA_FFI_State_Get.and(Some(get::<N, true>));
        ours.XLA_FFI_ExecutionContext_Get =
            ours.XLA_FFI_ExecutionContext_Get.and(Some(get::<N, false>));
        ours.XLA_FFI_Future_Create = ours.XLA_FFI_Future_Create.and(Some(create::<N>));
        ours.XLA_FFI_Future_SetAvailable = Some(set_available::<N>);
        ours.XLA_FFI_Future_SetError = Some(set_error::<N>);
        Box::new(Table { original: original as usize, words })
    }
}

// Each function below is reached only through copy `N`, and only if the original has it too. Its
// arguments are valid by XLA's rules.

fn original<const N: usize>() -> &'static XLA_FFI_Api {
    // SAFETY: the copy exists, and the original lasts as long as the process.
    unsafe { &*(TABLES[N].get().unwrap_unchecked().original as *const XLA_FFI_Api) }
}

unsafe extern "C" fn get<const N: usize, const IS_STATE: bool>(
    args: *mut c_void,
) -> *mut XLA_FFI_Error {
    SEEN.set(SEEN.get().map(|seen| Seen { has_state: true, ..seen }));
    let api = original::<N>();
    let function = if IS_STATE { api.XLA_FFI_State_Get } else { api.XLA_FFI_ExecutionContext_Get };
    // SAFETY: see above.
    function.map_or(ptr::null_mut(), |function| unsafe { function(args) })
}

unsafe extern "C" fn create<const N: usize>(
    args: *mut XLA_FFI_Future_Create_Args,
) -> *mut XLA_FFI_Error {
    // SAFETY: see above.
    let (failure, future) = unsafe {
        (original::<N>().XLA_FFI_Future_Create.unwrap_unchecked()(args), (*args).future as usize)
    };
    if let Some(seen) = SEEN.get().filter(|seen| failure.is_null() && seen.future == 0) {
        FUTURES.get().lock().insert(future, Future::Open(None));
        SEEN.set(Some(Seen { future, ..seen }));
    }
    failure
}

unsafe extern "C" fn set_available<const N: usize>(
    args: *mut XLA_FFI_Future_SetAvailable_Args,
) -> *mut XLA_FFI_Error {
    // SAFETY: see above.
    unsafe { end(original::<N>(), (*args).future as usize, 0) }
}

unsafe extern "C" fn set_error<const N: usize>(
    args: *mut XLA_FFI_Future_SetError_Args,
) -> *mut XLA_FFI_Error {
    // SAFETY: see above.
    unsafe { end(original::<N>(), (*args).future as usize, (*args).error as usize) }
}

/// # Safety
/// The future and the error, if any, are that table's.
unsafe fn end(api: &XLA_FFI_Api, future: usize, mut error: usize) -> *mut XLA_FFI_Error {
    let mut futures = FUTURES.get().lock();
    let known = futures.remove(&future);
    if let Some(Future::Open(None)) = known {
        futures.insert(future, Future::Ended { error });
        return ptr::null_mut();
    }
    drop(futures);
    if let Some(Future::Open(Some(ending))) = known {
        error = ending(error);
    }
    // SAFETY: as the caller promised.
    unsafe { tell_xla(api, future, error) }
}

/// # Safety
/// As for [`end`].
unsafe fn tell_xla(api: &XLA_FFI_Api, future: usize, error: usize) -> *mut XLA_FFI_Error {
    let (future, error) = (future as _, error as *mut XLA_FFI_Error);
    // SAFETY: as the caller promised. A table that makes futures can also end them.
    unsafe {
        if error.is_null() {
            let mut args = XLA_FFI_Future_SetAvailable_Args { future, ..SizedStruct::ZEROED };
            return api.XLA_FFI_Future_SetAvailable.unwrap_unchecked()(&mut args);
        }
        let mut args = XLA_FFI_Future_SetError_Args { future, error, ..SizedStruct::ZEROED };
        api.XLA_FFI_Future_SetError.unwrap_unchecked()(&mut args)
    }
}

//! The vtable's `schedule_copy_to`, whose destination and promises may be any runtime's.
//!
//! It returns nothing, so every failure goes to the callback and to both promises. It takes over
//! the caller's references to the destination, the promises and the dependencies.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use smallvec::SmallVec;

use super::device_events;
use super::foreign::{self, function};
use crate::abi::error;
use crate::abi::fence::{UserData, need};
use crate::buffer::RawBuffer;
use crate::error::Result;
use crate::event::{Event, callbacks};
use crate::sys::pjrt::*;

/// Those who hear how the copy goes.
pub struct Listeners {
    /// The definition, then the usage.
    promises: [UserData; 2],
    on_allocation: Option<unsafe extern "C" fn(*mut PJRT_Error, *mut c_void)>,
    user_data: UserData,
}

impl Listeners {
    /// # Safety
    /// Each promise is null or a reference that the caller gives up. The callback is the caller's.
    pub unsafe fn new(
        definition: *mut PJRT_DeviceEventPromise,
        usage: *mut PJRT_DeviceEventPromise,
        on_allocation: Option<unsafe extern "C" fn(*mut PJRT_Error, *mut c_void)>,
        user_data: *mut c_void,
    ) -> Listeners {
        let promises = [definition, usage].map(|promise| UserData::new(promise.cast()));
        Listeners { promises, on_allocation, user_data: UserData::new(user_data) }
    }
}

/// A reference to the raw buffer that is written.
pub struct Destination {
    pointer: UserData,
    ours: Option<RawBuffer>,
}

impl Destination {
    /// # Safety
    /// `pointer` is null or a reference that the caller gives up.
    pub unsafe fn new(pointer: *mut PJRT_RawBuffer, ours: Option<RawBuffer>) -> Destination {
        Destination { pointer: UserData::new(pointer.cast()), ours }
    }

    fn vtable(&self) -> Result<&PJRT_RawBuffer_FunctionTable> {
        // SAFETY: our reference keeps the buffer, and so its vtable, alive.
        unsafe {
            let buffer = self.pointer.get().cast::<PJRT_RawBuffer>().as_ref();
            foreign::vtable(need(buffer, "dst_buffer")?.vtable)
        }
    }

    /// # Safety
    /// `size` bytes at `src` stay readable until the event settles.
    unsafe fn write(&self, src: *const u8, size: usize) -> Result<Event> {
        let write = self.vtable()?.copy_raw_host_to_device_and_return_event;
        let write = function(write, "copy_raw_host_to_device_and_return_event")?;
        let mut event = PJRT_DeviceEvent { vtable: ptr::null(), device_event: ptr::null_mut() };
        let this = self.pointer.get().cast();
        // SAFETY: the function is the buffer's own, and gives up its error or its event.
        unsafe {
            foreign::take_error(write(
                this,
                src.cast(),
                0,
                size as i64,
                ptr::null_mut(),
                &mut event,
            ))?;
            device_events::take(event)
        }
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        if let Some(dec_ref) = self.vtable().ok().and_then(|table| table.dec_ref) {
            let pointer = self.pointer;
            // SAFETY: this is our reference.
            callbacks::release(move || unsafe { dec_ref(pointer.get().cast()) });
        }
    }
}

pub fn schedule(
    src: Result<RawBuffer>,
    after: Result<SmallVec<[Event; 4]>>,
    dst: Destination,
    listeners: Listeners,
) {
    let Listeners { promises, on_allocation, user_data } = listeners;
    let gate = src.clone().and_then(|src| {
        dst.vtable()?;
        src.gate(&after?)
    });
    // The destination may be used only after the callback has returned.
    let allocated = gate.unwrap_or_else(Event::failed).then_call(move |result| {
        if let Some(callback) = on_allocation {
            // SAFETY: the callback is the caller's, and takes over the error.
            unsafe { callback(error::into_c(result.clone()), user_data.get()) };
        }
        result.map(|()| Event::ready())
    });
    let dst = Arc::new(dst);
    let copied = src.and_then(|src| start(&src, dst.clone(), &allocated));
    copied.unwrap_or_else(|refused| allocated.and_then(|| Err(refused))).notify(move |result| {
        drop(dst);
        // SAFETY: `Listeners::new` vouches for the promises, and this runs once.
        promises.into_iter().for_each(|promise| unsafe { settle(promise.get().cast(), &result) });
    });
}

fn start(src: &RawBuffer, dst: Arc<Destination>, allocated: &Event) -> Result<Event> {
    let size = src.len();
    match &dst.ours {
        Some(dst) => src.copy_range(0, dst, 0, size, std::slice::from_ref(allocated)),
        // SAFETY: `copy_out` keeps the bytes until the write's event settles.
        None => src.copy_out(allocated, move |bytes| unsafe { dst.write(bytes, size) }),
    }
}

/// # Safety
/// `promise` is null or a reference that the caller gives up.
unsafe fn settle(promise: *mut PJRT_DeviceEventPromise, result: &Result) {
    // SAFETY: as the caller promised. `set_error` takes over the error.
    let settled = (|| unsafe {
        let Some(object) = promise.as_ref() else { return Ok(()) };
        let table = foreign::vtable(object.vtable)?;
        match result {
            Ok(()) => function(table.set_ready, "set_ready")?(promise),
            Err(_) => {
                function(table.set_error, "set_error")?(promise, error::into_c(result.clone()))
            }
        }
        function(table.dec_ref, "dec_ref")?(promise);
        Result::Ok(())
    })();
    if let Err(error) = settled {
        tracing::error!("cannot settle a promise of schedule_copy_to: {error}");
    }
}

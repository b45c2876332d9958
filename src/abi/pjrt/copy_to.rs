//! The vtable's `schedule_copy_to`, whose destination and promises may be any runtime's.
//!
//! It returns nothing, so every failure goes to the callback and to both promises. As in XLA, it
//! takes over the caller's references to the promises and the dependencies, but borrows the buffers.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;

use smallvec::SmallVec;

use super::foreign::{self, function};
use super::other_raw::TheirRaw;
use crate::abi::error;
use crate::abi::fence::{UserData, need};
use crate::buffer::RawBuffer;
use crate::error::Result;
use crate::event::Event;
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

/// The raw buffer that is written.
#[derive(Clone)]
pub enum Destination {
    Ours(RawBuffer),
    Foreign(Arc<TheirRaw>),
}

impl Destination {
    /// # Safety
    /// `pointer` is null or a live raw buffer.
    pub unsafe fn foreign(pointer: *mut PJRT_RawBuffer) -> Result<Destination> {
        let object = need(NonNull::new(pointer), "dst_buffer")?;
        // SAFETY: as the caller promised.
        let raw = unsafe { TheirRaw::retain(object.as_ptr()) }?;
        raw.check_has_write().map(|()| Destination::Foreign(Arc::new(raw)))
    }
}

pub fn schedule(
    src: Result<RawBuffer>,
    after: Result<SmallVec<[Event; 4]>>,
    dst: Result<Destination>,
    listeners: Listeners,
) {
    let Listeners { promises, on_allocation, user_data } = listeners;
    let ends = src.and_then(|src| Ok((src, dst?)));
    let gate = ends.clone().and_then(|(src, _)| src.gate(&after?));
    // The destination may be used only after the callback has returned.
    let allocated = gate.unwrap_or_else(Event::failed).then_call(move |result| {
        if let Some(callback) = on_allocation {
            // SAFETY: the callback is the caller's, and takes over the error.
            unsafe { callback(error::into_c(result.clone()), user_data.get()) };
        }
        result.map(|()| Event::ready())
    });
    let copied = ends.clone().and_then(|(src, dst)| start(&src, dst, &allocated));
    copied.unwrap_or_else(|refused| allocated.and_then(|| Err(refused))).notify(move |result| {
        // A foreign destination is held until its write has ended.
        drop(ends);
        // SAFETY: `Listeners::new` vouches for the promises, and this runs once.
        promises.into_iter().for_each(|promise| unsafe { settle(promise.get().cast(), &result) });
    });
}

fn start(src: &RawBuffer, dst: Destination, allocated: &Event) -> Result<Event> {
    let size = src.len();
    match dst {
        Destination::Ours(dst) => src.copy_range(0, &dst, 0, size, std::slice::from_ref(allocated)),
        Destination::Foreign(dst) => {
            // SAFETY: `copy_out` keeps the bytes until the write's event settles.
            src.copy_out(allocated, move |bytes| unsafe { dst.write(bytes, size) })
        }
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

//! A raw buffer, and the vtable through which any runtime can use it.

use std::ffi::c_void;
use std::ptr;

use super::client_objects::ClientObjects;
use super::device_events;
use super::handle::{Handle, Owned, handle};
use super::memories::MemoryHandle;
use crate::abi::error::{fenced, into_c};
use crate::abi::fence::{Shared, UserData, need, quietly};
use crate::buffer::RawBuffer;
use crate::error::Result;
use crate::event::Event;
use crate::interop::pjrt::{Destination, ForeignRaw, copy_to, function, vtable};
use crate::sys::pjrt::*;
use crate::sys::{CBool, SizedStruct};

pub struct RawHandle {
    pub raw: RawBuffer,
    pub(super) memory: Owned<MemoryHandle>,
}

handle!(RawHandle => PJRT_RawBuffer, vtable = VTABLE.0);

impl RawHandle {
    /// A handle that the caller owns.
    pub fn export(raw: RawBuffer) -> Result<*mut PJRT_RawBuffer> {
        Ok(RawHandle { memory: ClientObjects::memory_of(raw.space())?, raw }.into_c())
    }

    pub(super) fn host_pointer(&self) -> *mut c_void {
        self.raw.host_pointer().unwrap_or(ptr::null_mut()).cast()
    }
}

static VTABLE: Shared<PJRT_RawBuffer_FunctionTable> = Shared(PJRT_RawBuffer_FunctionTable {
    instance_size: size_of::<PJRT_RawBuffer>(),
    inc_ref: Some(inc_ref),
    dec_ref: Some(dec_ref),
    get_on_device_size_in_bytes: Some(size),
    get_memory_space: Some(memory),
    get_host_pointer: Some(host_pointer),
    copy_raw_host_to_device_and_return_event: Some(write),
    copy_raw_device_to_host_and_return_event: Some(read),
    opaque_device_memory_data_pointer: Some(device_pointer),
    make_allocation_ready_event: Some(allocation_event),
    get_raw_buffer_async_value: Some(lent_allocation_event),
    is_mutable: Some(is_mutable),
    slice: Some(slice),
    schedule_copy_to: Some(schedule_copy_to),
    ..PJRT_RawBuffer_FunctionTable::ZEROED
});

unsafe extern "C" fn inc_ref(this: *mut PJRT_RawBuffer) {
    // SAFETY: the buffer is null or live.
    unsafe { RawHandle::recognise(this).into_iter().for_each(|_| RawHandle::retain(this)) }
}

unsafe extern "C" fn dec_ref(this: *mut PJRT_RawBuffer) {
    // SAFETY: the caller gives up a reference.
    quietly((), || drop(unsafe { RawHandle::release(this, "raw_buffer") }));
}

unsafe extern "C" fn size(this: *const PJRT_RawBuffer) -> usize {
    // SAFETY: the buffer is null or live.
    unsafe { RawHandle::recognise(this) }.map_or(0, |this| this.raw.len())
}

unsafe extern "C" fn memory(this: *const PJRT_RawBuffer) -> *mut PJRT_Memory {
    // SAFETY: the buffer is null or live.
    unsafe { RawHandle::recognise(this) }.map_or(ptr::null_mut(), |this| this.memory.as_c())
}

unsafe extern "C" fn host_pointer(this: *const PJRT_RawBuffer) -> *mut c_void {
    // SAFETY: the buffer is null or live.
    unsafe { RawHandle::recognise(this) }.map_or(ptr::null_mut(), RawHandle::host_pointer)
}

unsafe extern "C" fn device_pointer(this: *const PJRT_RawBuffer) -> *mut c_void {
    // SAFETY: the buffer is null or live.
    let address = unsafe { RawHandle::recognise(this) }.and_then(|this| this.raw.device_pointer());
    address.unwrap_or(ptr::null_mut()).cast()
}

unsafe extern "C" fn is_mutable(this: *const PJRT_RawBuffer) -> CBool {
    // SAFETY: the buffer is null or live.
    unsafe { RawHandle::recognise(this) }.is_some_and(|this| this.raw.is_mutable()).into()
}

/// The body of each function that has one out-parameter.
///
/// # Safety
/// Both pointers are null or valid.
#[inline]
unsafe fn answer<T>(
    this: *mut PJRT_RawBuffer,
    (out, name): (*mut T, &str),
    make: impl FnOnce(&RawBuffer) -> Result<T>,
) -> Result {
    let out = need(ptr::NonNull::new(out), name)?;
    // SAFETY: as the caller promised.
    unsafe { out.write(make(&RawHandle::borrow(this, "raw_buffer")?.raw)?) };
    Ok(())
}

/// The body of both copies. It takes over the dependencies before anything can fail.
///
/// # Safety
/// The pointers are null or valid.
#[inline]
unsafe fn copy(
    this: *mut PJRT_RawBuffer,
    dependencies: *mut PJRT_DeviceEventVector,
    event: *mut PJRT_DeviceEvent,
    start: impl FnOnce(&RawBuffer, &[Event]) -> Result<Event>,
) -> *mut PJRT_Error {
    // SAFETY: as the caller promised.
    fenced(|| unsafe {
        let after = device_events::take_all(dependencies)?;
        answer(this, (event, "event"), |raw| start(raw, &after).map(device_events::export))
    })
}

unsafe extern "C" fn write(
    this: *mut PJRT_RawBuffer,
    src: *const c_void,
    offset: i64,
    size: i64,
    dependencies: *mut PJRT_DeviceEventVector,
    event: *mut PJRT_DeviceEvent,
) -> *mut PJRT_Error {
    // SAFETY: the pointers are the caller's, who keeps `src` until the event.
    unsafe {
        copy(this, dependencies, event, |raw, after| {
            raw.write_from(offset as usize, src.cast(), size as usize, after)
        })
    }
}

unsafe extern "C" fn read(
    this: *mut PJRT_RawBuffer,
    dst: *mut c_void,
    offset: i64,
    size: i64,
    dependencies: *mut PJRT_DeviceEventVector,
    event: *mut PJRT_DeviceEvent,
) -> *mut PJRT_Error {
    // SAFETY: the pointers are the caller's, who keeps `dst` until the event.
    unsafe {
        copy(this, dependencies, event, |raw, after| {
            raw.read_to(offset as usize, dst.cast(), size as usize, after)
        })
    }
}

unsafe extern "C" fn allocation_event(
    this: *mut PJRT_RawBuffer,
    event: *mut PJRT_DeviceEvent,
) -> *mut PJRT_Error {
    let export = |raw: &RawBuffer| Ok(device_events::export(raw.allocation_event().clone()));
    // SAFETY: the pointers are the caller's.
    fenced(|| unsafe { answer(this, (event, "event"), export) })
}

unsafe extern "C" fn lent_allocation_event(
    this: *mut PJRT_RawBuffer,
    event: *mut PJRT_DeviceEvent,
) -> *mut PJRT_Error {
    let lend = |raw: &RawBuffer| Ok(device_events::lend(raw.allocation_event()));
    // SAFETY: the pointers are the caller's.
    fenced(|| unsafe { answer(this, (event, "event"), lend) })
}

unsafe extern "C" fn slice(
    this: *mut PJRT_RawBuffer,
    offset: i64,
    size: i64,
    sliced: *mut *mut PJRT_RawBuffer,
) -> *mut PJRT_Error {
    let slice = |raw: &RawBuffer| RawHandle::export(raw.slice(offset as usize, size as usize)?);
    // SAFETY: the pointers are the caller's.
    fenced(|| unsafe { answer(this, (sliced, "sliced_buffer"), slice) })
}

/// It returns nothing, so every failure goes to the callback and to both promises. As in XLA, it
/// takes over the caller's references to the promises and the dependencies, but borrows the buffers.
unsafe extern "C" fn schedule_copy_to(
    this: *mut PJRT_RawBuffer,
    dependencies: *mut PJRT_DeviceEventVector,
    dst: *mut PJRT_RawBuffer,
    definition: *mut PJRT_DeviceEventPromise,
    usage: *mut PJRT_DeviceEventPromise,
    on_allocation: Option<unsafe extern "C" fn(*mut PJRT_Error, *mut c_void)>,
    user_data: *mut c_void,
) {
    let user_data = UserData::new(user_data);
    let on_allocation = move |result| {
        if let Some(callback) = on_allocation {
            // SAFETY: the callback is the caller's, and takes over the error.
            unsafe { callback(into_c(result), user_data.get()) };
        }
    };
    let promises = [definition, usage].map(|promise| UserData::new(promise.cast()));
    let on_end = move |result: Result| {
        for promise in promises {
            // SAFETY: the caller gave up its reference, and this runs once.
            if let Err(error) = unsafe { settle(promise.get().cast(), &result) } {
                tracing::error!("cannot settle a promise of schedule_copy_to: {error}");
            }
        }
    };
    // SAFETY: the pointers are the caller's.
    quietly((), || unsafe {
        let ends = RawHandle::borrow(this, "src_buffer")
            .and_then(|src| Ok((src.raw.clone(), destination(dst)?)));
        let after = device_events::take_all(dependencies);
        copy_to(ends, after.as_deref().map_err(Clone::clone), on_allocation, on_end);
    });
}

/// # Safety
/// `dst` is null or a live raw buffer of any runtime.
unsafe fn destination(dst: *mut PJRT_RawBuffer) -> Result<Destination> {
    need(ptr::NonNull::new(dst), "dst_buffer")?;
    // SAFETY: as the caller promised.
    unsafe {
        match RawHandle::recognise(dst) {
            Some(ours) => Ok(Destination::Ours(ours.raw.clone())),
            None => Destination::foreign(ForeignRaw::retain(dst)?),
        }
    }
}

/// # Safety
/// `promise` is null or a reference that the caller gives up.
unsafe fn settle(promise: *mut PJRT_DeviceEventPromise, result: &Result) -> Result {
    // SAFETY: as the caller promised. `set_error` takes over the error.
    unsafe {
        let Some(object) = promise.as_ref() else { return Ok(()) };
        let table = vtable(object.vtable)?;
        match result {
            Ok(()) => function!(table, set_ready)?(promise),
            Err(_) => function!(table, set_error)?(promise, into_c(result.clone())),
        }
        function!(table, dec_ref)?(promise);
    }
    Ok(())
}

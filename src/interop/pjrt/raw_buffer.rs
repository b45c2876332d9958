//! A raw buffer of any runtime, which we reach through its vtable.

use std::ptr;

use super::errors::take_error;
use super::events::{release_event, watch_event};
use super::plugin::Plugin;
use super::vtables::{function, vtable};
use crate::backend;
use crate::error::{Result, ensure};
use crate::event::Event;
use crate::interop::pointers::UserData;
use crate::interop::{Location, Owner};
use crate::memory::Access;
use crate::sys::SizedStruct;
use crate::sys::pjrt::*;

const NO_EVENT: PJRT_DeviceEvent =
    PJRT_DeviceEvent { vtable: ptr::null(), device_event: ptr::null_mut() };

/// One reference to another runtime's raw buffer, whose vtable has been checked.
pub struct ForeignRaw {
    object: *mut PJRT_RawBuffer,
    table: &'static PJRT_RawBuffer_FunctionTable,
    _reference: Owner,
}

// SAFETY: raw buffers are counted atomically, and may be used from any thread.
unsafe impl Send for ForeignRaw {}
// SAFETY: as above.
unsafe impl Sync for ForeignRaw {}

impl ForeignRaw {
    /// # Safety
    /// `object` is a live raw buffer.
    pub unsafe fn retain(object: *mut PJRT_RawBuffer) -> Result<ForeignRaw> {
        // SAFETY: the object is live. The vtable's size is checked before any function is read.
        unsafe {
            let table = vtable((*object).vtable)?;
            let dec_ref = function!(table, dec_ref)?;
            function!(table, inc_ref)?(object);
            let held = UserData::new(object.cast());
            let _reference = Owner::new(move || dec_ref(held.get().cast()));
            Ok(ForeignRaw { object, table, _reference })
        }
    }

    /// `None` unless the plugin has the extension, and is new enough for the vtable that we know.
    ///
    /// # Safety
    /// The buffer is live and the plugin's.
    pub unsafe fn of_buffer(plugin: Plugin, buffer: *mut PJRT_Buffer) -> Option<ForeignRaw> {
        let args = PJRT_RawBuffer_CreateRawAliasOfBuffer { buffer, ..SizedStruct::ZEROED };
        // SAFETY: the buffer is live and the plugin's. Our own reference replaces the call's.
        unsafe {
            let (create, destroy) = plugin.raw_buffer_slots()?;
            let object = plugin.call(create, "CreateRawAliasOfBuffer", args).ok()?.raw_buffer;
            let raw = (!object.is_null()).then(|| ForeignRaw::retain(object).ok()).flatten();
            let args = PJRT_RawBuffer_Destroy { buffer: object, ..SizedStruct::ZEROED };
            let _ = plugin.call(destroy, "RawBuffer_Destroy", args);
            raw
        }
    }

    pub fn size(&self) -> Result<usize> {
        let size = function!(self.table, get_on_device_size_in_bytes)?;
        // SAFETY: the table is the live object's.
        Ok(unsafe { size(self.object) })
    }

    pub fn access(&self) -> Result<Access> {
        // SAFETY: the table is the live object's.
        let mutable = unsafe { function!(self.table, is_mutable)?(self.object) };
        Ok(if mutable.into() { Access::ReadWrite } else { Access::ReadOnly })
    }

    /// Stock JAX crashes if it is asked for a pointer before this has settled.
    pub fn allocation_event(&self) -> Result<Event> {
        let mut event = NO_EVENT;
        let get = function!(self.table, get_raw_buffer_async_value)?;
        // SAFETY: the table is the live object's, and this event is only lent.
        unsafe {
            take_error(get(self.object, &mut event))?;
            watch_event(event)
        }
    }

    pub fn location(&self) -> Result<Location> {
        // SAFETY: the table is the live object's, whose memory exists.
        let on_host = unsafe { !function!(self.table, get_host_pointer)?(self.object).is_null() };
        if on_host || self.size()? == 0 {
            Ok(Location::Host)
        } else {
            backend::device_of(self.address()?).map(Location::Cuda)
        }
    }

    /// The first byte's address, once the memory is ready.
    pub fn address(&self) -> Result<usize> {
        let pointer = function!(self.table, opaque_device_memory_data_pointer)?;
        // SAFETY: the table is the live object's, whose memory exists.
        Ok(unsafe { pointer(self.object) } as usize)
    }

    /// Refuses a buffer that [`write`](Self::write) cannot be called on.
    pub fn check_has_write(&self) -> Result {
        function!(self.table, copy_raw_host_to_device_and_return_event).map(drop)
    }

    /// Copies `size` bytes at `src` to the start of the buffer.
    ///
    /// # Safety
    /// The bytes stay readable until the event settles.
    pub unsafe fn write(&self, src: *const u8, size: usize) -> Result<Event> {
        let write = function!(self.table, copy_raw_host_to_device_and_return_event)?;
        // The header leaves this to the caller, and XLA's GPU buffers do not check it.
        if let Ok(room) = self.size() {
            ensure!(
                size <= room,
                InvalidArgument,
                "{size} bytes do not fit a buffer of {room} bytes"
            );
        }
        let (mut event, no_dependencies) = (NO_EVENT, ptr::null_mut());
        // SAFETY: the function is the buffer's own, and gives up its error or its event.
        unsafe {
            let error = write(self.object, src.cast(), 0, size as i64, no_dependencies, &mut event);
            take_error(error)?;
            let written = watch_event(event);
            release_event(event);
            written
        }
    }
}

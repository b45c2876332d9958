//! The built-in factories for another PJRT plugin's buffers, and any runtime's raw buffers.

use std::ffi::c_void;

use super::external_reference::ExternalReference;
use super::plugin::{Plugin, call};
use super::raw_buffer::ForeignRaw;
use crate::backend;
use crate::buffer::{ForeignSource, RawBuffer};
use crate::error::{Result, ensure, error, ignore_panic};
use crate::event::{Event, Promise, callbacks};
use crate::interop::{ForeignBytes, Location, Owner, adopt, space_for, stream_event};
use crate::memory::{Access, MemorySpace};
use crate::sys::pjrt::*;

pub fn buffer_factory(source: &ForeignSource) -> Option<Result<RawBuffer>> {
    let known = source.kind == ForeignSource::PJRT_BUFFER
        && !source.object.is_null()
        && !source.context.is_null();
    // SAFETY: the maker of the source vouches for the buffer and its plugin's table.
    known.then(|| unsafe {
        alias_buffer(source, Plugin::new(source.context)?, source.object.cast())
    })
}

pub fn raw_buffer_factory(source: &ForeignSource) -> Option<Result<RawBuffer>> {
    let known = source.kind == ForeignSource::PJRT_RAW_BUFFER && !source.object.is_null();
    // SAFETY: the maker of the source vouches for the raw buffer.
    known.then(|| alias_raw_buffer(source, unsafe { ForeignRaw::retain(source.object.cast()) }?))
}

/// Wraps the memory now if it is ready, and otherwise as delayed memory that follows `ready`.
///
/// # Safety
/// Once `ready` has succeeded, `address` gives `size` bytes that allow `access`. It owns a hold on
/// them, which ends as it is dropped.
unsafe fn adopt_when(
    source: &ForeignSource,
    space: MemorySpace,
    (size, access): (usize, Access),
    ready: &Event,
    address: impl Fn() -> Result<usize> + Send + 'static,
) -> Result<RawBuffer> {
    let place = space.place();
    let find =
        move || address().and_then(|at| backend::check_address(place, at, size).map(|()| at));
    if let Some(result) = ready.poll() {
        let address = result.and_then(|()| find())?;
        // SAFETY: the hold keeps the bytes, which were found to be in the space.
        return unsafe {
            adopt(source, ForeignBytes { space, address, size, access }, || drop(find))
        };
    }
    let ready = Event::join(&[ready.clone(), stream_event(source, &space)?]);
    let (raw, memory) = RawBuffer::delayed_with(&space, size, source.access.unwrap_or(access))?;
    let release = source.releaser();
    let back = move |result: Result| {
        let address = result.and_then(|()| find());
        let owner = Owner::new(move || {
            drop(find);
            release();
        });
        // SAFETY: as above.
        unsafe { memory.wrap(address, owner) };
    };
    ready.then(|result| callbacks::release(|| back(result)));
    Ok(raw)
}

/// # Safety
/// The buffer is live and the plugin's. Its handle lives until the source's release runs.
unsafe fn alias_buffer(
    source: &ForeignSource,
    plugin: Plugin,
    buffer: *mut PJRT_Buffer,
) -> Result<RawBuffer> {
    // SAFETY: the buffer is live and the plugin's, and each call gets its own arguments.
    unsafe {
        let deleted = call!(plugin.PJRT_Buffer_IsDeleted { buffer })?.is_deleted;
        ensure!(!bool::from(deleted), InvalidArgument, "the buffer has been deleted or donated");
        let space = space_for(source, locate(plugin, buffer)?)?;
        let ready = ready_event(plugin, buffer)?;
        if let Some(raw) = ForeignRaw::of_buffer(plugin, buffer) {
            let extent = (raw.size()?, raw.access()?);
            return adopt_when(source, space, extent, &ready, move || raw.address());
        }
        let sized = call!(plugin.PJRT_Buffer_OnDeviceSizeInBytes { buffer })?;
        let extent = (sized.on_device_size_in_bytes, Access::ReadWrite);
        let reference = ExternalReference::take(plugin, buffer)?;
        adopt_when(source, space, extent, &ready, move || reference.address())
    }
}

/// Any device but a CPU is assumed to be CUDA's. The driver later checks the address.
///
/// # Safety
/// The buffer is live and the plugin's.
unsafe fn locate(plugin: Plugin, buffer: *mut PJRT_Buffer) -> Result<Location> {
    // SAFETY: the buffer is live and the plugin's, and so are its memory and its device.
    unsafe {
        if call!(plugin.PJRT_Buffer_IsOnCpu { buffer })?.is_on_cpu.into() {
            return Ok(Location::Host);
        }
        let memory = call!(plugin.PJRT_Buffer_Memory { buffer })?.memory;
        match &*call!(plugin.PJRT_Memory_Kind { memory })?.kind.string("kind")? {
            "pinned_host" => return Ok(Location::PinnedHost),
            "unpinned_host" => return Ok(Location::Host),
            _ => {}
        }
        let device = call!(plugin.PJRT_Buffer_Device { buffer })?.device;
        if is_cpu(plugin, device)? {
            return Ok(Location::Host);
        }
        let id = call!(plugin.PJRT_Device_LocalHardwareId { device })?.local_hardware_id;
        u32::try_from(id)
            .map(Location::Cuda)
            .map_err(|_| error!(InvalidArgument, "the buffer's device is not in this process"))
    }
}

/// `IsOnCpu` is not enough: a CPU plugin may answer no so that its host copies, as ours does in
/// guard mode.
///
/// # Safety
/// The device is live and the plugin's.
unsafe fn is_cpu(plugin: Plugin, device: *mut PJRT_Device) -> Result<bool> {
    // SAFETY: the device is the plugin's, which keeps its description and that one's text.
    unsafe {
        let device_description =
            call!(plugin.PJRT_Device_GetDescription { device })?.device_description;
        let named = call!(plugin.PJRT_DeviceDescription_Kind { device_description })?;
        Ok(named.device_kind.string("device_kind")? == "cpu")
    }
}

/// # Safety
/// The buffer is live and the plugin's.
unsafe fn ready_event(plugin: Plugin, buffer: *mut PJRT_Buffer) -> Result<Event> {
    unsafe extern "C" fn settle(error: *mut PJRT_Error, waiting: *mut c_void) {
        // SAFETY: the plugin calls this once, with its own error and the box made below.
        ignore_panic(|| unsafe {
            let (plugin, promise) = *Box::from_raw(waiting.cast::<(Plugin, Promise)>());
            promise.set(plugin.take_error(error));
        });
    }
    // SAFETY: the buffer is live and the plugin's. An event may be destroyed before its callback runs.
    unsafe {
        let event = call!(plugin.PJRT_Buffer_ReadyEvent { buffer })?.event;
        let promise = Promise::new();
        let (ready, waiting) = (promise.event(), Box::into_raw(Box::new((plugin, promise))));
        let (callback, user_arg) = (Some(settle as _), waiting.cast());
        let watched = call!(plugin.PJRT_Event_OnReady { event, callback, user_arg });
        let _ = call!(plugin.PJRT_Event_Destroy { event });
        watched.map(|_| ready).inspect_err(|_| drop(Box::from_raw(waiting)))
    }
}

fn alias_raw_buffer(source: &ForeignSource, raw: ForeignRaw) -> Result<RawBuffer> {
    let ready = raw.allocation_event()?;
    let space = match (&source.space, ready.poll()) {
        (Some(space), _) => space.clone(),
        (None, Some(allocated)) => space_for(source, allocated.and_then(|()| raw.location())?)?,
        (None, None) => {
            return Err(error!(
                FailedPrecondition,
                "the raw buffer has no memory yet: wait for it, or name its space"
            ));
        }
    };
    let (size, access) = (raw.size()?, raw.access()?);
    let expected = space.clone();
    let address = move || {
        // A raw buffer tells where it is only once its memory exists.
        if size > 0 {
            raw.location()?.check_fits(&expected)?;
        }
        raw.address()
    };
    // SAFETY: the closure owns our reference, which keeps the memory.
    unsafe { adopt_when(source, space, (size, access), &ready, address) }
}

//! The built-in factories for another PJRT plugin's buffers, and any runtime's raw buffers.

use std::ffi::c_void;

use super::other_plugin::{Plugin, call};
use super::other_raw::TheirRaw;
use super::other_reference::ExternalReference;
use super::values;
use crate::abi::fence::quietly;
use crate::backend;
use crate::buffer::{BuiltInFactory, ForeignSource, RawBuffer};
use crate::error::{Result, ensure, error};
use crate::event::{Event, Promise};
use crate::interop::{Adopted, Location, adopt, space_for, stream_event};
use crate::memory::{Access, MemorySpace};
use crate::sys::pjrt::*;

pub const FACTORIES: &[BuiltInFactory] = &[buffer_factory, raw_buffer_factory];

fn buffer_factory(source: &ForeignSource) -> Option<Result<RawBuffer>> {
    let known = source.kind == ForeignSource::PJRT_BUFFER
        && !source.object.is_null()
        && !source.context.is_null();
    // SAFETY: the maker of the source vouches for the buffer and its plugin's table.
    known.then(|| unsafe {
        alias_buffer(source, Plugin::new(source.context)?, source.object.cast())
    })
}

fn raw_buffer_factory(source: &ForeignSource) -> Option<Result<RawBuffer>> {
    let known = source.kind == ForeignSource::PJRT_RAW_BUFFER && !source.object.is_null();
    // SAFETY: the maker of the source vouches for the raw buffer.
    known.then(|| alias_raw_buffer(source, unsafe { TheirRaw::retain(source.object.cast()) }?))
}

/// Their memory, which may not exist yet, and a hold on it that ends on drop.
trait Held: Send + 'static {
    /// The first byte's address, once the memory is ready.
    fn address(&self) -> Result<usize>;
}

impl Held for TheirRaw {
    fn address(&self) -> Result<usize> {
        TheirRaw::address(self)
    }
}

impl Held for ExternalReference {
    fn address(&self) -> Result<usize> {
        ExternalReference::address(self)
    }
}

/// Wraps `held` now if it is ready, and otherwise as delayed memory that follows `ready`.
///
/// # Safety
/// Once `ready` has succeeded, `held` keeps `size` bytes that allow `access`.
unsafe fn adopt_when(
    source: &ForeignSource,
    space: MemorySpace,
    size: usize,
    access: Access,
    ready: &Event,
    held: impl Held,
) -> Result<RawBuffer> {
    let find = move |held: &dyn Held, space: &MemorySpace| {
        let address = held.address()?;
        backend::check_address(space.place(), address, size).map(|()| address)
    };
    if let Some(result) = ready.poll() {
        let address = result.and_then(|()| find(&held, &space))?;
        // SAFETY: the hold keeps the bytes, which were found to be in the space.
        return unsafe { adopt(source, Adopted { space, address, size, access }, || drop(held)) };
    }
    let ready = Event::join(&[ready.clone(), stream_event(source, &space)?]);
    let (raw, memory) = RawBuffer::delayed_with(&space, size, source.access.unwrap_or(access))?;
    // SAFETY: the maker of the source vouches for its callback.
    let release = unsafe { source.releaser() };
    ready.notify(move |result| {
        let address = result.and_then(|()| find(&held, &space));
        // SAFETY: as above.
        unsafe {
            memory.wrap(address, move || {
                drop(held);
                release();
            });
        }
    });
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
        let deleted =
            call!(plugin, PJRT_Buffer_IsDeleted(PJRT_Buffer_IsDeleted_Args { buffer }))?.is_deleted;
        ensure!(!bool::from(deleted), InvalidArgument, "the buffer has been deleted or donated");
        let space = space_for(source, locate(plugin, buffer)?)?;
        let ready = ready_event(plugin, buffer)?;
        if let Some(raw) = TheirRaw::of_buffer(plugin, buffer) {
            return adopt_when(source, space, raw.size()?, raw.access()?, &ready, raw);
        }
        let size = call!(
            plugin,
            PJRT_Buffer_OnDeviceSizeInBytes(PJRT_Buffer_OnDeviceSizeInBytes_Args { buffer })
        )?
        .on_device_size_in_bytes;
        adopt_when(
            source,
            space,
            size,
            Access::ReadWrite,
            &ready,
            ExternalReference::take(plugin, buffer)?,
        )
    }
}

/// A device that is no CPU is taken for CUDA, and the driver confirms that.
///
/// # Safety
/// The buffer is live and the plugin's.
unsafe fn locate(plugin: Plugin, buffer: *mut PJRT_Buffer) -> Result<Location> {
    // SAFETY: the buffer is live and the plugin's, and so are its memory and its device.
    unsafe {
        if call!(plugin, PJRT_Buffer_IsOnCpu(PJRT_Buffer_IsOnCpu_Args { buffer }))?.is_on_cpu.into()
        {
            return Ok(Location::Host);
        }
        let memory = call!(plugin, PJRT_Buffer_Memory(PJRT_Buffer_Memory_Args { buffer }))?.memory;
        let named = call!(plugin, PJRT_Memory_Kind(PJRT_Memory_Kind_Args { memory }))?;
        match &*values::text(named.kind, named.kind_size, "kind")? {
            "pinned_host" => return Ok(Location::PinnedHost),
            "unpinned_host" => return Ok(Location::Host),
            _ => {}
        }
        let device = call!(plugin, PJRT_Buffer_Device(PJRT_Buffer_Device_Args { buffer }))?.device;
        if is_cpu(plugin, device)? {
            return Ok(Location::Host);
        }
        let id = call!(
            plugin,
            PJRT_Device_LocalHardwareId(PJRT_Device_LocalHardwareId_Args { device })
        )?
        .local_hardware_id;
        u32::try_from(id)
            .map(Location::Cuda)
            .map_err(|_| error!(InvalidArgument, "the buffer's device is not in this process"))
    }
}

/// A CPU's buffer may deny being "on the CPU", as ours do in guard mode, to be read through copies.
///
/// # Safety
/// The device is live and the plugin's.
unsafe fn is_cpu(plugin: Plugin, device: *mut PJRT_Device) -> Result<bool> {
    // SAFETY: the device is the plugin's, which keeps its description and that one's text.
    unsafe {
        let device_description =
            call!(plugin, PJRT_Device_GetDescription(PJRT_Device_GetDescription_Args { device }))?
                .device_description;
        let named = call!(
            plugin,
            PJRT_DeviceDescription_Kind(PJRT_DeviceDescription_Kind_Args { device_description })
        )?;
        Ok(values::text(named.device_kind, named.device_kind_size, "device_kind")? == "cpu")
    }
}

/// # Safety
/// The buffer is live and the plugin's.
unsafe fn ready_event(plugin: Plugin, buffer: *mut PJRT_Buffer) -> Result<Event> {
    unsafe extern "C" fn settle(error: *mut PJRT_Error, waiting: *mut c_void) {
        // SAFETY: the plugin calls this once, with its own error and the box made below.
        quietly((), || unsafe {
            let (plugin, promise) = *Box::from_raw(waiting.cast::<(Plugin, Promise)>());
            promise.set(plugin.take_error(error));
        });
    }
    // SAFETY: the buffer is live and the plugin's. An event may be destroyed before its callback runs.
    unsafe {
        let event =
            call!(plugin, PJRT_Buffer_ReadyEvent(PJRT_Buffer_ReadyEvent_Args { buffer }))?.event;
        let promise = Promise::new();
        let (ready, waiting) = (promise.event(), Box::into_raw(Box::new((plugin, promise))));
        let watched = call!(
            plugin,
            PJRT_Event_OnReady(PJRT_Event_OnReady_Args {
                event,
                callback: Some(settle),
                user_arg: waiting.cast()
            })
        );
        let _ = call!(plugin, PJRT_Event_Destroy(PJRT_Event_Destroy_Args { event }));
        watched.map(|_| ready).inspect_err(|_| drop(Box::from_raw(waiting)))
    }
}

fn alias_raw_buffer(source: &ForeignSource, raw: TheirRaw) -> Result<RawBuffer> {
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
    // SAFETY: the reference keeps the memory.
    unsafe { adopt_when(source, space.clone(), size, access, &ready, ExpectedIn { space, raw }) }
}

/// A raw buffer tells where it is only once its memory exists, so its space is checked then.
struct ExpectedIn {
    space: MemorySpace,
    raw: TheirRaw,
}

impl Held for ExpectedIn {
    fn address(&self) -> Result<usize> {
        if self.raw.size()? > 0 {
            self.raw.location()?.check_fits(&self.space)?;
        }
        self.raw.address()
    }
}

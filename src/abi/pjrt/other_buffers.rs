//! The built-in factories for another PJRT plugin's buffers, and any runtime's raw buffers.

use std::ffi::c_void;

use super::foreign::{self, function};
use super::other_plugin::{Plugin, call};
use super::{device_events, values};
use crate::abi::fence::quietly;
use crate::backend;
use crate::buffer::{BuiltInFactory, ForeignSource, RawBuffer};
use crate::error::{Result, ensure, error};
use crate::event::{Event, Promise};
use crate::interop::{Adopted, Location, adopt, space_for, stream_event};
use crate::memory::{Access, MemorySpace};
use crate::os::fork::PerProcess;
use crate::os::sync::{Condvar, Deadline, Mutex};
use crate::sys::SizedStruct;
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
    known.then(|| unsafe { alias_raw_buffer(source, TheirRaw::retain(source.object.cast())?) })
}

/// Their memory, which may not exist yet, and a hold on it that ends on drop.
trait Held: Send + 'static {
    /// The first byte's address, once the memory is ready.
    fn address(&self) -> Result<usize>;
}

/// Wraps `held` now if it is ready, and otherwise as delayed memory that follows `ready`.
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

/// All that the stock CUDA plugin offers. The caller keeps the buffer's handle until this is dropped.
struct ExternalReference {
    plugin: Plugin,
    buffer: usize,
    /// Asked for at once, because the buffer may be deleted later. `None` if it had no memory yet.
    address: Option<usize>,
}

impl ExternalReference {
    unsafe fn take(plugin: Plugin, buffer: *mut PJRT_Buffer) -> Result<ExternalReference> {
        let turn = Turn::take(buffer as usize);
        // SAFETY: the buffer is live and the plugin's.
        unsafe {
            call!(
                plugin,
                PJRT_Buffer_IncreaseExternalReferenceCount(
                    PJRT_Buffer_IncreaseExternalReferenceCount_Args { buffer }
                )
            )
        }?;
        drop(turn);
        let mut reference = ExternalReference { plugin, buffer: buffer as usize, address: None };
        reference.address = reference.address().ok();
        Ok(reference)
    }
}

impl Held for ExternalReference {
    fn address(&self) -> Result<usize> {
        if let Some(address) = self.address {
            return Ok(address);
        }
        let buffer = self.buffer as *mut PJRT_Buffer;
        // SAFETY: the header asks the caller to keep the handle.
        let found = unsafe {
            call!(
                self.plugin,
                PJRT_Buffer_OpaqueDeviceMemoryDataPointer(
                    PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args { buffer }
                )
            )
        };
        Ok(found?.device_memory_ptr as usize)
    }
}

impl Drop for ExternalReference {
    fn drop(&mut self) {
        let buffer = self.buffer as *mut PJRT_Buffer;
        let _turn = Turn::take(self.buffer);
        // SAFETY: this undoes `take`, and the header asks the caller to keep the handle until now.
        let _ = unsafe {
            call!(
                self.plugin,
                PJRT_Buffer_DecreaseExternalReferenceCount(
                    PJRT_Buffer_DecreaseExternalReferenceCount_Args { buffer }
                )
            )
        };
    }
}

/// The sole right to change one buffer's external references, which XLA keeps in a list with no lock.
/// It is for one buffer, because letting go of that may let go of another on the same thread.
struct Turn(usize);

static TURNS: PerProcess<(Mutex<Vec<usize>>, Condvar)> = PerProcess::new();

impl Turn {
    fn take(buffer: usize) -> Turn {
        let (taken, ended) = TURNS.get();
        let mut buffers = taken.lock();
        while buffers.contains(&buffer) {
            buffers = ended.wait(buffers, Deadline::NEVER);
        }
        buffers.push(buffer);
        Turn(buffer)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let (taken, ended) = TURNS.get();
        taken.lock().retain(|&buffer| buffer != self.0);
        ended.notify_all();
    }
}

unsafe fn alias_raw_buffer(source: &ForeignSource, raw: TheirRaw) -> Result<RawBuffer> {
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

/// One reference to another runtime's raw buffer, whose vtable has been checked.
struct TheirRaw {
    object: *mut PJRT_RawBuffer,
    table: &'static PJRT_RawBuffer_FunctionTable,
}

// SAFETY: raw buffers are counted atomically, and may be used from any thread.
unsafe impl Send for TheirRaw {}

impl TheirRaw {
    unsafe fn retain(object: *mut PJRT_RawBuffer) -> Result<TheirRaw> {
        // SAFETY: the object is live. The vtable's size is checked before any function is read.
        unsafe {
            let table = foreign::vtable((*object).vtable)?;
            function(table.dec_ref, "dec_ref")?;
            function(table.inc_ref, "inc_ref")?(object);
            Ok(TheirRaw { object, table })
        }
    }

    /// `None` unless the plugin has the extension, and is new enough for the vtable that we know.
    unsafe fn of_buffer(plugin: Plugin, buffer: *mut PJRT_Buffer) -> Option<TheirRaw> {
        let args = PJRT_RawBuffer_CreateRawAliasOfBuffer_Args { buffer, ..SizedStruct::ZEROED };
        // SAFETY: the buffer is live and the plugin's. Our own reference replaces the call's.
        unsafe {
            let (create, destroy) = plugin.raw_buffer_slots()?;
            let object = plugin.call(create, "CreateRawAliasOfBuffer", args).ok()?.raw_buffer;
            let raw = (!object.is_null()).then(|| TheirRaw::retain(object).ok()).flatten();
            let _ = plugin.call(
                destroy,
                "RawBuffer_Destroy",
                PJRT_RawBuffer_Destroy_Args { buffer: object, ..SizedStruct::ZEROED },
            );
            raw
        }
    }

    fn size(&self) -> Result<usize> {
        // SAFETY: the table is the live object's.
        Ok(unsafe {
            function(self.table.get_on_device_size_in_bytes, "get_on_device_size_in_bytes")?(
                self.object,
            )
        })
    }

    fn access(&self) -> Result<Access> {
        // SAFETY: the table is the live object's.
        let mutable = unsafe { function(self.table.is_mutable, "is_mutable")?(self.object) };
        Ok(if mutable.into() { Access::ReadWrite } else { Access::ReadOnly })
    }

    /// Stock JAX crashes if it is asked for a pointer before this has settled.
    fn allocation_event(&self) -> Result<Event> {
        let mut event =
            PJRT_DeviceEvent { vtable: std::ptr::null(), device_event: std::ptr::null_mut() };
        // SAFETY: the table is the live object's, and this event is only lent.
        unsafe {
            foreign::take_error(function(
                self.table.get_raw_buffer_async_value,
                "get_raw_buffer_async_value",
            )?(self.object, &mut event))?;
            device_events::import(event)
        }
    }

    fn location(&self) -> Result<Location> {
        // SAFETY: the table is the live object's, whose memory exists.
        let on_host = unsafe {
            !function(self.table.get_host_pointer, "get_host_pointer")?(self.object).is_null()
        };
        if on_host || self.size()? == 0 {
            Ok(Location::Host)
        } else {
            backend::device_of(self.address()?).map(Location::Cuda)
        }
    }
}

impl Held for TheirRaw {
    fn address(&self) -> Result<usize> {
        let pointer = function(
            self.table.opaque_device_memory_data_pointer,
            "opaque_device_memory_data_pointer",
        )?;
        // SAFETY: the table is the live object's, whose memory exists.
        Ok(unsafe { pointer(self.object) } as usize)
    }
}

impl Drop for TheirRaw {
    fn drop(&mut self) {
        // SAFETY: this is our reference.
        self.table.dec_ref.into_iter().for_each(|dec_ref| unsafe { dec_ref(self.object) });
    }
}

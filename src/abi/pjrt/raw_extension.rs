//! Slots of the RawBuffer extension.

use super::events::EventHandle;
use super::raw_vtable::RawHandle;
use super::slot::{destructor, getters};
use crate::buffer::{ForeignSource, RawBuffer, SourceFields};
use crate::error::Result;
use crate::sys::pjrt::*;

pub unsafe fn create(args: &mut PJRT_RawBuffer_CreateRawAliasOfBuffer) -> Result {
    // SAFETY: the buffer is null or live. Its plugin is not known, so there is no context.
    let source = unsafe {
        ForeignSource::new(SourceFields::new(ForeignSource::PJRT_BUFFER, args.buffer.cast()))
    };
    args.raw_buffer = RawHandle::export(source.lend(RawBuffer::alias)?)?;
    Ok(())
}

destructor! { destroy: PJRT_RawBuffer_Destroy { buffer: RawHandle } }

getters! {
    buffer: RawHandle;
    size: PJRT_RawBuffer_GetOnDeviceSizeInBytes.on_device_size_in_bytes = buffer.raw.len();
    memory: PJRT_RawBuffer_GetMemorySpace.memory_space = buffer.memory.as_c();
    host_pointer: PJRT_RawBuffer_GetHostPointer.host_pointer = buffer.host_pointer();
}

pub unsafe fn write(args: &mut PJRT_RawBuffer_CopyRawHostToDevice, dst: &RawHandle) -> Result {
    let (offset, size) = (args.offset as usize, args.transfer_size as usize);
    // SAFETY: the caller keeps `src` until the event.
    let copied = unsafe { dst.raw.write_from(offset, args.src.cast(), size, &[]) }?;
    args.event = EventHandle::export(copied);
    Ok(())
}

pub unsafe fn read(args: &mut PJRT_RawBuffer_CopyRawDeviceToHost, src: &RawHandle) -> Result {
    let (offset, size) = (args.offset as usize, args.transfer_size as usize);
    // SAFETY: the caller keeps `dst` until the event.
    let copied = unsafe { src.raw.read_to(offset, args.dst.cast(), size, &[]) }?;
    args.event = EventHandle::export(copied);
    Ok(())
}

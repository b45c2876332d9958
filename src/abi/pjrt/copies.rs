//! Slots that copy a buffer to the host or to another memory.

use super::buffers::BufferHandle;
use super::client_objects::DeviceHandle;
use super::events::EventHandle;
use super::handle::Handle;
use super::memories::MemoryHandle;
use super::shapes::with_host_layout;
use super::slot::without_error;
use super::values;
use crate::abi::fence::need;
use crate::buffer::LateDestination;
use crate::error::Result;
use crate::event::Event;
use crate::shape::{Layout, Shape};
use crate::sys::pjrt::*;
use crate::transfer::HostArray;

pub unsafe fn to_host(args: &mut PJRT_Buffer_ToHostBuffer, src: &BufferHandle) -> Result {
    let dense = src.buffer.shape().map_arrays(&mut |array| {
        array.clone().with_layout(Layout::new(&array.layout.minor_to_major))
    });
    // SAFETY: the layout is the caller's.
    let (shape, strides) = unsafe { with_host_layout(dense, args.host_layout) }?;
    if args.dst.is_null() {
        args.dst_size = reach(src, strides)?.1;
        // JAX passes null for an empty array too, and then waits for the event.
        args.event = EventHandle::export(Event::ready());
        return Ok(());
    }
    let host = match strides {
        // SAFETY: the caller keeps `dst_size` bytes until the event.
        None => unsafe { HostArray::new(args.dst.cast(), args.dst_size) },
        Some(strides) => {
            // `dst` is the first element, so negative strides reach below it.
            let below = reach(src, Some(strides))?.0;
            // SAFETY: as above.
            unsafe { HostArray::new(args.dst.cast::<u8>().wrapping_sub(below), args.dst_size) }
                .with_offset(below)
                .with_strides(strides)
        }
    };
    let arrays = Some(host).filter(|_| shape != Shape::Token);
    args.event = EventHandle::export(src.buffer.read_literal(&shape, arrays.as_slice(), &[])?);
    Ok(())
}

/// The host bytes below the first element, and the host bytes in all.
fn reach(src: &BufferHandle, strides: Option<&[i64]>) -> Result<(usize, usize)> {
    match (src.current_shape()?, strides) {
        (Shape::Array(array), Some(strides)) => HostArray::reach(&array, strides),
        (Shape::Array(array), None) => Ok((0, array.host_size()?)),
        _ => Ok((0, 0)),
    }
}

pub unsafe fn raw_to_host(args: &mut PJRT_Buffer_CopyRawToHost, src: &BufferHandle) -> Result {
    let (offset, size) = (args.offset as usize, args.transfer_size as usize);
    // SAFETY: the caller keeps `dst` until the event.
    let copied = unsafe { src.buffer.read_raw_to(offset, args.dst.cast(), size, &[]) }?;
    args.event = EventHandle::export(copied);
    Ok(())
}

pub fn raw_to_host_later(args: &mut PJRT_Buffer_CopyRawToHostFuture, src: &BufferHandle) -> Result {
    let (copied, destination) =
        src.buffer.read_raw_later(args.offset as usize, args.transfer_size as usize)?;
    args.event = EventHandle::export(copied);
    args.callback_data = Box::into_raw(Box::new(destination)).cast();
    args.future_ready_callback = Some(destination_ready);
    Ok(())
}

unsafe extern "C" fn destination_ready(args: *mut PJRT_Buffer_CopyRawToHostFuture_Callback_Args) {
    // SAFETY: the caller hands back, once, the box that `raw_to_host_later` made, and keeps `dst`
    // until the event.
    unsafe {
        without_error(args, |args| {
            let destination = args.callback_data.cast::<LateDestination>().as_mut();
            let destination = Box::from_raw(need(destination, "callback_data")?);
            let status = values::status(args.error_code, args.error_message);
            destination.set(status.map(|()| args.dst.cast()));
            Ok(())
        });
    }
}

pub unsafe fn to_device(args: &mut PJRT_Buffer_CopyToDevice, src: &BufferHandle) -> Result {
    // SAFETY: the device is the caller's.
    let device = unsafe { DeviceHandle::borrow(args.dst_device, "dst_device") }?;
    args.dst_buffer = copy(src, device.default_memory()?)?;
    Ok(())
}

pub unsafe fn to_memory(args: &mut PJRT_Buffer_CopyToMemory, src: &BufferHandle) -> Result {
    // SAFETY: the memory is the caller's.
    args.dst_buffer = copy(src, unsafe { MemoryHandle::borrow(args.dst_memory, "dst_memory") }?)?;
    Ok(())
}

/// The buffer's own memory is allowed too: that is how JAX copies an array in place.
fn copy(src: &BufferHandle, memory: &MemoryHandle) -> Result<*mut PJRT_Buffer> {
    BufferHandle::export(src.buffer.copy_to_space(&memory.space()?)?)
}

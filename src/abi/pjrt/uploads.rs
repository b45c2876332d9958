//! Slots of the asynchronous host-to-device transfer manager.

use std::ffi::c_int;
use std::ptr;

use arc_swap::ArcSwapOption;

use super::buffers::BufferHandle;
use super::client_objects::ClientObjects;
use super::clients::ClientHandle;
use super::events::EventHandle;
use super::handle::{Handle, handle};
use super::shapes::{ShapeArgs, shape_args};
use super::slot::destructor;
use super::values;
use crate::abi::fence;
use crate::buffer::Buffer;
use crate::error::{Result, ensure, error};
use crate::memory::MemorySpace;
use crate::os::lists;
use crate::shape::Shape;
use crate::sys::pjrt::*;
use crate::transfer::{HostArray, Upload};

pub struct ManagerHandle {
    space: MemorySpace,
    entries: Vec<Entry>,
}

struct Entry {
    upload: Upload,
    /// Until the caller retrieves it.
    buffer: ArcSwapOption<Buffer>,
}

handle!(ManagerHandle => PJRT_AsyncHostToDeviceTransferManager);

impl ManagerHandle {
    fn entry(&self, index: c_int) -> Result<&Entry> {
        let found = usize::try_from(index).ok().and_then(|index| self.entries.get(index));
        found.ok_or_else(|| {
            error!(InvalidArgument, "there is no buffer {index} among {}", self.entries.len())
        })
    }
}

pub unsafe fn create(
    args: &mut PJRT_Client_CreateBuffersForAsyncHostToDevice_Args,
    client: &ClientHandle,
) -> Result {
    // SAFETY: the pointers are the caller's.
    let (space, shapes) = unsafe { (client.space(args.memory)?, shapes(args)?) };
    let entry = |shape| {
        let (buffer, upload) = Buffer::for_upload(&space, shape)?;
        Ok(Entry { upload, buffer: ArcSwapOption::from_pointee(buffer) })
    };
    let entries = lists::collect(shapes.iter().map(entry))?;
    args.transfer_manager = ManagerHandle { space, entries }.into_c();
    Ok(())
}

/// # Safety
/// `args` are filled as upstream's header says.
unsafe fn shapes(args: &PJRT_Client_CreateBuffersForAsyncHostToDevice_Args) -> Result<Vec<Shape>> {
    let (count, layout_count) = (args.num_shape_specs, args.num_device_layouts);
    ensure!(
        layout_count == 0 || layout_count == count,
        InvalidArgument,
        "{layout_count} device layouts were given for {count} shapes"
    );
    // SAFETY: the lists, and all that they point to, are the caller's.
    unsafe {
        let layouts = fence::slice(args.device_layouts, layout_count, "device_layouts")?;
        let shape = |(index, spec): (usize, &PJRT_ShapeSpec)| {
            let layout = layouts.get(index).map_or(ptr::null(), |layout| layout.cast_const());
            let dims = (spec.dims, spec.num_dims);
            ShapeArgs { element_type: spec.element_type, dims, layout }.on_device()
        };
        lists::collect(
            fence::slice(args.shape_specs, count, "shape_specs")?.iter().enumerate().map(shape),
        )
    }
}

destructor! {
    destroy: PJRT_AsyncHostToDeviceTransferManager_Destroy_Args { transfer_manager: ManagerHandle }
}

pub fn retrieve(
    args: &mut PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer_Args,
    manager: &ManagerHandle,
) -> Result {
    let index = args.buffer_index;
    let buffer = manager.entry(index)?.buffer.swap(None);
    let retrieved = || error!(FailedPrecondition, "buffer {index} has been retrieved already");
    args.buffer_out = BufferHandle::export(buffer.ok_or_else(retrieved)?)?;
    Ok(())
}

pub fn device(
    args: &mut PJRT_AsyncHostToDeviceTransferManager_Device_Args,
    manager: &ManagerHandle,
) -> Result {
    args.device_out = ClientObjects::memory_of(&manager.space)?.device();
    Ok(())
}

pub fn count(
    args: &mut PJRT_AsyncHostToDeviceTransferManager_BufferCount_Args,
    manager: &ManagerHandle,
) -> Result {
    args.buffer_count = manager.entries.len();
    Ok(())
}

pub fn size(
    args: &mut PJRT_AsyncHostToDeviceTransferManager_BufferSize_Args,
    manager: &ManagerHandle,
) -> Result {
    args.buffer_size = manager.entry(args.buffer_index)?.upload.device_size();
    Ok(())
}

pub unsafe fn write_chunk(
    args: &mut PJRT_AsyncHostToDeviceTransferManager_TransferData_Args,
    manager: &ManagerHandle,
) -> Result {
    let upload = &manager.entry(args.buffer_index)?.upload;
    let (offset, size) = (args.offset as usize, args.transfer_size as usize);
    // SAFETY: the caller keeps the data until the event.
    let copied = unsafe {
        upload.write_chunk(offset, args.data.cast(), size, args.is_last_transfer.into())
    }?;
    args.done_with_h2d_transfer = EventHandle::export(copied);
    Ok(())
}

pub unsafe fn write_literal(
    args: &mut PJRT_AsyncHostToDeviceTransferManager_TransferLiteral_Args,
    manager: &ManagerHandle,
) -> Result {
    let upload = &manager.entry(args.buffer_index)?.upload;
    // SAFETY: the pointers are the caller's, who keeps the data until the event.
    let (shape, host) = unsafe {
        let (shape, strides) = shape_args!(args).on_host()?;
        (shape, HostArray::unbounded(args.data.cast_mut().cast(), strides))
    };
    let arrays = Some(host).filter(|_| shape != Shape::Token);
    let copied = upload.write_literal(&shape, arrays.as_slice())?;
    args.done_with_h2d_transfer = EventHandle::export(copied);
    Ok(())
}

pub unsafe fn fail(
    args: &mut PJRT_AsyncHostToDeviceTransferManager_SetBufferError_Args,
    manager: &ManagerHandle,
) -> Result {
    // SAFETY: the message is the caller's.
    let error =
        unsafe { values::failure(args.error_code, args.error_message, args.error_message_size) }?;
    manager.entry(args.buffer_index)?.upload.fail(error)
}

/// Metadata only describes a transfer for whoever debugs it, so it goes to the log.
pub unsafe fn add_metadata(
    args: &mut PJRT_AsyncHostToDeviceTransferManager_AddMetadata_Args,
    manager: &ManagerHandle,
) -> Result {
    // SAFETY: the list is the caller's.
    let metadata =
        unsafe { values::named(args.transfer_metadata, args.num_metadata, "transfer_metadata") }?;
    for entry in metadata {
        tracing::debug!("upload to {}: {} = {}", manager.space, entry.name, entry.value());
    }
    Ok(())
}

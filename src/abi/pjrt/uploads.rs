//! Slots of the asynchronous host-to-device transfer manager.

use std::ffi::c_int;
use std::ptr;

use arc_swap::ArcSwapOption;

use super::buffers::BufferHandle;
use super::client_objects::ClientObjects;
use super::clients::ClientHandle;
use super::events::EventHandle;
use super::handle::{Handle, handle};
use super::shapes::{on_device, row_major, with_host_layout};
use super::slot::{destructor, getters};
use super::values;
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
    args: &mut PJRT_Client_CreateBuffersForAsyncHostToDevice,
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
unsafe fn shapes(args: &PJRT_Client_CreateBuffersForAsyncHostToDevice) -> Result<Vec<Shape>> {
    let (count, layout_count) = (args.shape_specs.count, args.device_layouts.count);
    ensure!(
        layout_count == 0 || layout_count == count,
        InvalidArgument,
        "{layout_count} device layouts were given for {count} shapes"
    );
    // SAFETY: the lists, and all that they point to, are the caller's.
    unsafe {
        let layouts = args.device_layouts.read("device_layouts")?;
        let shape = |(index, spec): (usize, &PJRT_ShapeSpec)| {
            let layout = layouts.get(index).map_or(ptr::null(), |layout| layout.cast_const());
            on_device(spec.element_type, spec.dims, layout)
        };
        lists::collect(args.shape_specs.read("shape_specs")?.iter().enumerate().map(shape))
    }
}

destructor! {
    destroy: PJRT_AsyncHostToDeviceTransferManager_Destroy { transfer_manager: ManagerHandle }
}

pub fn retrieve(
    args: &mut PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer,
    manager: &ManagerHandle,
) -> Result {
    let index = args.buffer_index;
    let buffer = manager.entry(index)?.buffer.swap(None);
    let retrieved = || error!(FailedPrecondition, "buffer {index} has been retrieved already");
    args.buffer_out = BufferHandle::export(buffer.ok_or_else(retrieved)?)?;
    Ok(())
}

getters! {
    manager: ManagerHandle;
    device: PJRT_AsyncHostToDeviceTransferManager_Device.device_out =
        ClientObjects::memory_of(&manager.space)?.device();
    count: PJRT_AsyncHostToDeviceTransferManager_BufferCount.buffer_count = manager.entries.len();
}

pub fn size(
    args: &mut PJRT_AsyncHostToDeviceTransferManager_BufferSize,
    manager: &ManagerHandle,
) -> Result {
    args.buffer_size = manager.entry(args.buffer_index)?.upload.device_size();
    Ok(())
}

pub unsafe fn write_chunk(
    args: &mut PJRT_AsyncHostToDeviceTransferManager_TransferData,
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
    args: &mut PJRT_AsyncHostToDeviceTransferManager_TransferLiteral,
    manager: &ManagerHandle,
) -> Result {
    let upload = &manager.entry(args.buffer_index)?.upload;
    // SAFETY: the pointers are the caller's, who keeps the data until the event.
    let (shape, host) = unsafe {
        let dense = row_major(args.shape_element_type, args.shape_dims)?;
        let (shape, strides) = with_host_layout(dense, args.shape_layout)?;
        (shape, HostArray::unbounded(args.data.cast_mut().cast(), strides))
    };
    let arrays = Some(host).filter(|_| shape != Shape::Token);
    let copied = upload.write_literal(&shape, arrays.as_slice())?;
    args.done_with_h2d_transfer = EventHandle::export(copied);
    Ok(())
}

pub unsafe fn fail(
    args: &mut PJRT_AsyncHostToDeviceTransferManager_SetBufferError,
    manager: &ManagerHandle,
) -> Result {
    // SAFETY: the message is the caller's.
    let error = unsafe { values::failure(args.error_code, args.error_message) }?;
    manager.entry(args.buffer_index)?.upload.fail(error)
}

/// Metadata only describes a transfer for whoever debugs it, so it goes to the log.
pub unsafe fn add_metadata(
    args: &mut PJRT_AsyncHostToDeviceTransferManager_AddMetadata,
    manager: &ManagerHandle,
) -> Result {
    // SAFETY: the list is the caller's.
    let metadata = unsafe { values::named(args.transfer_metadata, "transfer_metadata") }?;
    for entry in metadata {
        tracing::debug!("upload to {}: {} = {}", manager.space, entry.name, entry.value());
    }
    Ok(())
}

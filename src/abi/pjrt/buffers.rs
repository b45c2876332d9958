//! Slots that describe a buffer, point into it, or end it.

use std::sync::Arc;

use once_cell::race::OnceBox;

use super::client_objects::ClientObjects;
use super::events::EventHandle;
use super::handle::{Handle, Owned, handle};
use super::memories::MemoryHandle;
use super::slot::{destructor, getters};
use crate::buffer::{Buffer, Hold, RawBuffer};
use crate::error::{Result, ensure, error};
use crate::os::sync::Mutex;
use crate::shape::{ArrayShape, Layout, Shape};
use crate::sys::SizedStruct;
use crate::sys::pjrt::*;

pub struct BufferHandle {
    pub buffer: Arc<Buffer>,
    memory: Owned<MemoryHandle>,
    /// Each also holds a reference to this handle, so that it can be ended after Destroy.
    external_references: Mutex<Vec<Hold>>,
    // The lists that slots lend out for the life of the handle.
    dynamic_dims: Vec<usize>,
    logical_shape: OnceBox<Shape>,
    tiles: (Vec<i64>, Vec<usize>),
}

handle!(BufferHandle => PJRT_Buffer);

impl BufferHandle {
    /// A handle that the caller owns.
    pub fn export(buffer: impl Into<Arc<Buffer>>) -> Result<*mut PJRT_Buffer> {
        let buffer = buffer.into();
        let shape = buffer.shape();
        ensure!(
            matches!(shape, Shape::Array(_) | Shape::Token),
            InvalidArgument,
            "a PJRT buffer holds an array or a token, not {shape}"
        );
        let is_dynamic = |dim: &usize| shape.arrays().any(|array| array.is_dynamic_dim(*dim));
        let tiles = || shape.as_array().into_iter().flat_map(|array| &array.layout.tiles);
        let handle = BufferHandle {
            memory: ClientObjects::memory_of(buffer.space())?,
            external_references: Mutex::default(),
            dynamic_dims: (0..dims(shape).len()).filter(is_dynamic).collect(),
            logical_shape: OnceBox::new(),
            tiles: (tiles().flatten().copied().collect(), tiles().map(|tile| tile.len()).collect()),
            buffer,
        };
        Ok(handle.into_c())
    }

    /// `None` for a token.
    fn array(&self) -> Option<&ArrayShape> {
        self.buffer.shape().as_array()
    }

    pub(super) fn layout(&self) -> Option<&Layout> {
        self.array().map(|array| &array.layout)
    }

    /// The shape with its run-time sizes. For a dynamic buffer this waits for the contents.
    pub(super) fn current_shape(&self) -> Result<Shape> {
        match self.dynamic_dims.is_empty() {
            true => Ok(self.buffer.shape().clone()),
            false => self.buffer.logical_shape()?.wait(None).cloned(),
        }
    }

    /// The address, which an external reference keeps valid even for a deleted buffer.
    fn address(&self) -> Result<*mut u8> {
        self.buffer.space().check_usable()?;
        let held = self.external_references.lock().last().map(|held| held.raw().clone());
        let raw: RawBuffer = held.map_or_else(|| self.buffer.raw_alias(&[]), Ok)?;
        raw.allocation_event().poll().transpose()?;
        raw.device_pointer()
            .ok_or_else(|| error!(FailedPrecondition, "the buffer's memory does not exist yet"))
    }
}

fn dims(shape: &Shape) -> &[i64] {
    shape.as_array().map_or(&[], |array| &array.dims)
}

destructor! { destroy: PJRT_Buffer_Destroy { buffer: BufferHandle } }

pub fn delete(_: &mut PJRT_Buffer_Delete, buffer: &BufferHandle) -> Result {
    buffer.buffer.delete();
    Ok(())
}

getters! {
    buffer: BufferHandle;
    is_deleted: PJRT_Buffer_IsDeleted.is_deleted = buffer.buffer.is_deleted().into();
    element_type: PJRT_Buffer_ElementType.r#type =
        buffer.array().map_or(PJRT_Buffer_Type_TOKEN, |array| array.element_type as i32);
    dimensions: PJRT_Buffer_Dimensions.dims = List::of(dims(buffer.buffer.shape()));
    dynamic_dims: PJRT_Buffer_DynamicDimensionIndices.dynamic_dim_indices =
        List::of(&buffer.dynamic_dims);
    size: PJRT_Buffer_OnDeviceSizeInBytes.on_device_size_in_bytes = buffer.buffer.device_size();
    device: PJRT_Buffer_Device.device = buffer.memory.device();
    memory: PJRT_Buffer_Memory.memory = buffer.memory.as_c();
    is_on_cpu: PJRT_Buffer_IsOnCpu.is_on_cpu = buffer.memory.is_on_cpu.into();
    ready_event: PJRT_Buffer_ReadyEvent.event = EventHandle::export(buffer.buffer.ready_event());
    unsafe_pointer: PJRT_Buffer_UnsafePointer.buffer_pointer = buffer.address()? as usize;
    device_pointer: PJRT_Buffer_OpaqueDeviceMemoryDataPointer.device_memory_ptr =
        buffer.address()?.cast();
}

/// The caller may keep the list as long as the handle, so it is computed only once.
pub fn unpadded(args: &mut PJRT_Buffer_UnpaddedDimensions, buffer: &BufferHandle) -> Result {
    let shape = buffer.logical_shape.get_or_try_init(|| buffer.current_shape().map(Box::new))?;
    args.unpadded_dims = List::of(dims(shape));
    Ok(())
}

pub fn layout(args: &mut PJRT_Buffer_GetMemoryLayout, buffer: &BufferHandle) -> Result {
    let mut tiled = PJRT_Buffer_MemoryLayout_Tiled::ZEROED;
    tiled.minor_to_major = List::of(buffer.layout().map_or(&[], |layout| &layout.minor_to_major));
    tiled.tile_dims = buffer.tiles.0.as_ptr();
    tiled.tile_dim_sizes = List::of(&buffer.tiles.1);
    args.layout = PJRT_Buffer_MemoryLayout {
        value: PJRT_Buffer_MemoryLayout_Value { tiled },
        r#type: PJRT_Buffer_MemoryLayout_Type_Tiled,
        ..PJRT_Buffer_MemoryLayout::ZEROED
    };
    Ok(())
}

pub unsafe fn add_reference(
    args: &mut PJRT_Buffer_IncreaseExternalReferenceCount,
    buffer: &BufferHandle,
) -> Result {
    let reference = buffer.buffer.hold_external_reference()?;
    // SAFETY: it is the pointer that `buffer` came from.
    unsafe { BufferHandle::retain(args.buffer) };
    buffer.external_references.lock().push(reference);
    Ok(())
}

pub unsafe fn drop_reference(args: &mut PJRT_Buffer_DecreaseExternalReferenceCount) -> Result {
    // SAFETY: the caller's handle, or the external reference, keeps it alive.
    let buffer = unsafe { BufferHandle::borrow(args.buffer, "buffer") }?;
    // JAX aborts on an error here, and a forked child releases nothing.
    if buffer.buffer.space().is_inherited() {
        return Ok(());
    }
    let reference = buffer.external_references.lock().pop();
    ensure!(reference.is_some(), InvalidArgument, "the buffer has no external reference");
    drop(reference);
    // SAFETY: `add_reference` took this one.
    unsafe { BufferHandle::release(args.buffer, "buffer") }
}

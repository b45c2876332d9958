//! Slots of the Layouts extension.

use std::ptr;

use super::buffers::BufferHandle;
use super::clients::ClientHandle;
use super::descriptions::TopologyHandle;
use super::handle::{Handle, handle};
use super::shapes;
use super::slot::{destructor, getters};
use crate::error::Result;
use crate::shape::Layout;
use crate::sys::pjrt::*;

/// A layout as XLA's text. One more reference to it serves as its serialized form.
pub struct LayoutHandle(String);

handle!(LayoutHandle => PJRT_Layouts_MemoryLayout);

/// A token has no layout, and gets that of a scalar.
fn export(layout: Option<&Layout>) -> *mut PJRT_Layouts_MemoryLayout {
    LayoutHandle(layout.unwrap_or(&Layout::row_major(0)).to_string()).into_c()
}

destructor! { destroy: PJRT_Layouts_MemoryLayout_Destroy { layout: LayoutHandle } }

pub unsafe fn serialize(
    args: &mut PJRT_Layouts_MemoryLayout_Serialize,
    layout: &LayoutHandle,
) -> Result {
    // SAFETY: it is the pointer that `layout` came from.
    unsafe { LayoutHandle::retain(args.layout) };
    args.serialized_bytes = Text::new(&layout.0);
    args.serialized_layout = args.layout.cast();
    args.serialized_layout_deleter = Some(delete_serialized);
    Ok(())
}

unsafe extern "C" fn delete_serialized(serialized: *mut PJRT_Layouts_SerializedLayout) {
    // SAFETY: the caller gives up the reference that `serialize` took.
    let _ = unsafe { LayoutHandle::release(serialized.cast(), "serialized_layout") };
}

pub unsafe fn default(
    args: &mut PJRT_Layouts_PJRT_Client_GetDefaultLayout,
    _: &ClientHandle,
) -> Result {
    // SAFETY: the dimensions are the caller's.
    args.layout = unsafe { default_for(args.r#type, args.dims) }?;
    Ok(())
}

pub unsafe fn topology_default(
    args: &mut PJRT_Layouts_PJRT_Topology_GetDefaultLayout,
    _: &TopologyHandle,
) -> Result {
    // SAFETY: the dimensions are the caller's.
    args.layout = unsafe { default_for(args.r#type, args.dims) }?;
    Ok(())
}

/// # Safety
/// `dims` is a list and its length.
unsafe fn default_for(
    element_type: PJRT_Buffer_Type,
    dims: List<i64>,
) -> Result<*mut PJRT_Layouts_MemoryLayout> {
    // SAFETY: as the caller promised.
    let shape = unsafe { shapes::on_device(element_type, dims, ptr::null()) }?;
    Ok(export(shape.as_array().map(|array| &array.layout)))
}

getters! {
    buffer: BufferHandle;
    of_buffer: PJRT_Layouts_PJRT_Buffer_MemoryLayout.layout = export(buffer.layout());
}

//! Slots for devices and their descriptions.

use std::ptr;

use super::descriptions::DescriptionHandle;
use super::handle::{Handle, Owned, handle};
use super::tree::DeviceHandle;
use super::values::sized;
use crate::abi::fence;
use crate::error::Result;
use crate::sys::CBool;
use crate::sys::pjrt::*;

pub fn id(args: &mut PJRT_DeviceDescription_Id_Args, description: &DescriptionHandle) -> Result {
    args.id = description.id;
    Ok(())
}

pub fn process_index(
    args: &mut PJRT_DeviceDescription_ProcessIndex_Args,
    description: &DescriptionHandle,
) -> Result {
    args.process_index = description.process_index;
    Ok(())
}

pub fn description_attributes(
    args: &mut PJRT_DeviceDescription_Attributes_Args,
    description: &DescriptionHandle,
) -> Result {
    (args.attributes, args.num_attributes) = description.attributes.list();
    Ok(())
}

pub fn kind(
    args: &mut PJRT_DeviceDescription_Kind_Args,
    description: &DescriptionHandle,
) -> Result {
    (args.device_kind, args.device_kind_size) = sized(&description.kind);
    Ok(())
}

pub fn debug_string(
    args: &mut PJRT_DeviceDescription_DebugString_Args,
    description: &DescriptionHandle,
) -> Result {
    (args.debug_string, args.debug_string_size) = sized(&description.debug_text);
    Ok(())
}

pub fn to_string(
    args: &mut PJRT_DeviceDescription_ToString_Args,
    description: &DescriptionHandle,
) -> Result {
    (args.to_string, args.to_string_size) = sized(&description.text);
    Ok(())
}

pub fn description(args: &mut PJRT_Device_GetDescription_Args, device: &DeviceHandle) -> Result {
    args.device_description = device.description.as_c();
    Ok(())
}

pub fn attributes(args: &mut PJRT_Device_GetAttributes_Args, device: &DeviceHandle) -> Result {
    // JAX aborts without a deleter, even for a list that the device keeps.
    extern "C" fn delete_nothing(_: *mut PJRT_Device_Attributes) {}
    (args.attributes, args.num_attributes) = device.description.attributes.list();
    args.device_attributes = ptr::null_mut();
    args.attributes_deleter = Some(delete_nothing);
    Ok(())
}

pub fn is_addressable(args: &mut PJRT_Device_IsAddressable_Args, device: &DeviceHandle) -> Result {
    args.is_addressable = device.is_addressable().into();
    Ok(())
}

pub fn hardware_id(args: &mut PJRT_Device_LocalHardwareId_Args, device: &DeviceHandle) -> Result {
    args.local_hardware_id = device.hardware_id;
    Ok(())
}

pub fn memories(args: &mut PJRT_Device_AddressableMemories_Args, device: &DeviceHandle) -> Result {
    (args.memories, args.num_memories) = Owned::list(&device.memories);
    Ok(())
}

pub fn default_memory(args: &mut PJRT_Device_DefaultMemory_Args, device: &DeviceHandle) -> Result {
    args.memory = device.default_memory()?.as_c();
    Ok(())
}

pub fn memory_stats(args: &mut PJRT_Device_MemoryStats_Args, device: &DeviceHandle) -> Result {
    let stats = device.default_memory()?.space()?.stats();
    let known = |value: usize| (value as i64, CBool::from(true));
    let unknown = (0, CBool::from(false));
    args.bytes_in_use = stats.bytes_in_use as i64;
    (args.peak_bytes_in_use, args.peak_bytes_in_use_is_set) = known(stats.peak_bytes_in_use);
    (args.num_allocs, args.num_allocs_is_set) = known(stats.allocation_count);
    (args.largest_alloc_size, args.largest_alloc_size_is_set) = known(stats.largest_allocation);
    (args.bytes_limit, args.bytes_limit_is_set) = known(stats.limit.unwrap_or(device.memory_bytes));
    // XLA counts here what running programs have set aside, and we run none.
    (args.bytes_reserved, args.bytes_reserved_is_set) = known(0);
    (args.peak_bytes_reserved, args.peak_bytes_reserved_is_set) = known(0);
    (args.bytes_reservable_limit, args.bytes_reservable_limit_is_set) = known(0);
    (args.largest_free_block_bytes, args.largest_free_block_bytes_is_set) =
        stats.pool.map_or(unknown, |pool| known(pool.largest_free_block));
    (args.pool_bytes, args.pool_bytes_is_set) =
        stats.pool.map_or(unknown, |pool| known(pool.reserved_bytes));
    (args.peak_pool_bytes, args.peak_pool_bytes_is_set) =
        stats.pool.map_or(unknown, |pool| known(pool.peak_reserved_bytes));
    (args.peak_allocated_bytes, args.peak_allocated_bytes_is_set) = known(stats.peak_bytes_in_use);
    Ok(())
}

pub fn clear_stats(_: &mut PJRT_Device_ClearMemoryStats_Args, device: &DeviceHandle) -> Result {
    device.default_memory()?.space()?.clear_stats();
    Ok(())
}

/// A span round some work of the host's, which a Rust program's own `tracing` subscriber sees.
pub struct TrackingHandle {
    _span: tracing::Span,
}

handle!(TrackingHandle => PJRT_AsyncTrackingEvent);

pub unsafe fn start_tracking(
    args: &mut PJRT_Device_CreateAsyncTrackingEvent_Args,
    device: &DeviceHandle,
) -> Result {
    // SAFETY: the string is the caller's.
    let work =
        unsafe { fence::sized_text(args.description, args.description_size, "description") }?;
    let _span = tracing::debug_span!("tracked", device = device.description.id, %work);
    args.event = TrackingHandle { _span }.into_c();
    Ok(())
}

pub unsafe fn end_tracking(args: &mut PJRT_AsyncTrackingEvent_Destroy_Args) -> Result {
    // SAFETY: the caller gives up the handle.
    unsafe { TrackingHandle::release(args.event, "event") }
}
